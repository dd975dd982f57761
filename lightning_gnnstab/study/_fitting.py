"""Training inside a study: one progress bar, and no banners."""

from typing import Any

from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import LambdaCallback
from tqdm.auto import tqdm

from ..data import same_split
from ..training import fit_quietly


def fit_with_bar(module: LightningModule, data: Any, bar: str | None, *first: Callback, **trainer_options: Any) -> None:
    """``bar`` is the title of a progress bar over the epochs, or ``None`` for no bar."""
    with same_split(), tqdm(desc=bar, total=trainer_options.get("max_epochs"), unit="epoch", disable=not bar) as epochs:
        counting = LambdaCallback(on_train_epoch_end=lambda *_: epochs.update())
        fit_quietly(module, trainer_options, [counting, *first], datamodule=data)
