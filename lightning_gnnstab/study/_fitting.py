"""Training inside a study: one progress bar, and no banners."""

from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule
from lightning.pytorch.callbacks import LambdaCallback
from tqdm.auto import tqdm

from ..training import fit_quietly, overrides, same_split


def set_up(data: LightningDataModule, stage: str) -> None:
    with same_split():
        data.prepare_data()
        data.setup(stage)


def fit_with_bar(module: LightningModule, data: Any, bar: str | None, *first: Callback, **trainer_options: Any) -> None:
    """``bar`` is the title of a progress bar over the epochs, or ``None`` for no bar."""
    with same_split(), tqdm(desc=bar, total=trainer_options.get("max_epochs"), unit="epoch", disable=not bar) as epochs:
        counting = LambdaCallback(on_train_epoch_end=lambda *_: epochs.update())
        fit_quietly(module, trainer_options, [counting, *first], datamodule=data)


def held_out_loader(data: LightningDataModule) -> tuple[Any, Any]:
    """The test loader and its stage, or the validation loader where there is none."""
    testing = overrides(data, "test_dataloader")
    if not testing and not overrides(data, "val_dataloader"):
        raise ValueError(f"{type(data).__name__} has neither a `test_dataloader` nor a `val_dataloader`.")
    set_up(data, "test" if testing else "validate")
    return (data.test_dataloader(), "test") if testing else (data.val_dataloader(), "val")
