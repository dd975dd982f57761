"""The strategies that the callbacks run under, and talking across their processes."""

from typing import Any

import torch
from lightning.pytorch import Trainer

_STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy")  # by name, since `pytorch_lightning` has its own classes


def check_strategy(trainer: Trainer, owner: str) -> None:
    name = type(trainer.strategy).__name__
    if name not in _STRATEGIES:
        raise NotImplementedError(f"{owner} is tested on one device and under DDP, and refuses {name}.")


def gathered(trainer: Trainer, value: Any) -> list[Any]:
    """The value from every rank, in their order."""
    if trainer.world_size == 1:
        return [value]
    values = [None] * trainer.world_size
    with torch.inference_mode(False):
        torch.distributed.all_gather_object(values, value)
    return values
