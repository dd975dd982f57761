"""Training inside a study: one progress bar, and no banners."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule
from lightning.pytorch.callbacks import LambdaCallback
from tqdm.auto import tqdm

from ..numerics import forked_rng
from ..training import DATA_SEED, build_trainer, overrides, quiet_lightning


# A data module may split at random, when it is built or set up. With one seed around each of these steps,
# every one of them sees the same split, so no test item has been trained on.
def _same_split() -> AbstractContextManager[None]:
    return forked_rng(torch.device("cpu"), DATA_SEED)


def seeded_data(build: Callable[..., LightningDataModule], **arguments: Any) -> LightningDataModule:
    with _same_split():
        return build(**arguments)


def set_up(data: LightningDataModule, stage: str) -> None:
    with _same_split():
        data.prepare_data()
        data.setup(stage)


def fit_quietly(
    module: LightningModule, data: LightningDataModule, bar: str | None, *first: Callback, **trainer_options: Any
) -> None:
    with (
        _same_split(),
        quiet_lightning(),
        tqdm(desc=bar, total=trainer_options.get("max_epochs"), unit="epoch", disable=not bar) as epochs,
    ):
        counting = LambdaCallback(on_train_epoch_end=lambda *_: epochs.update())
        build_trainer(trainer_options, counting, *first).fit(module, datamodule=data)


def held_out(data: LightningDataModule) -> tuple[Any, Any]:
    """The test loader and its stage, or the validation loader where there is none."""
    testing = overrides(data, "test_dataloader")
    if not testing and not overrides(data, "val_dataloader"):
        raise ValueError(f"{type(data).__name__} has neither a `test_dataloader` nor a `val_dataloader`.")
    set_up(data, "test" if testing else "validate")
    return (data.test_dataloader(), "test") if testing else (data.val_dataloader(), "val")
