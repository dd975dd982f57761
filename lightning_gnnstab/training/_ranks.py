"""Working across the processes of a run: the strategies that are tested, gathering, and logging a mean."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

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


def count_ranks() -> int:
    """It needs no Trainer."""
    running = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if running else 1


def log_mean(module: LightningModule, name: str, mean: Tensor, count: int) -> None:
    """Log, for the epoch, a batch's mean over ``count`` items.

    Lightning averages the ranks' counts as integers, and rounds down. A multiple of the ranks leaves no remainder.
    """
    module.log(name, mean, on_step=False, on_epoch=True, batch_size=count * count_ranks(), sync_dist=True)
