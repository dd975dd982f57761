"""Finding graphs to train the VGAE and the explainers on, without touching the training loader's state."""

import warnings
from typing import Any

from lightning.pytorch import Trainer
from torch_geometric.data import Data

from ..explanation import MAX_GRAPHS
from ..graph import count_graphs, has_order, private_copy
from ._base import listed_loaders

_MAX_BATCHES = 64


def _readable(loader: Any) -> Any:
    """The loader if its data set can be read on the side, the whole graph of a node sampler, or ``None``."""
    whole = getattr(loader, "data", None) if not has_order(loader) else None
    return loader if has_order(loader) else whole if isinstance(whole, Data) else None


class TrainingData:
    """A loader that cannot be read on the side is never run a second time: its batches are kept as they pass."""

    def __init__(self) -> None:
        self._seen: list[Any] = []

    def observe(self, trainer: Trainer, batch: Any, evaluating: bool) -> None:
        if evaluating and trainer.state.fn == "fit":
            return
        room = len(self._seen) < _MAX_BATCHES and sum(map(count_graphs, self._seen)) < MAX_GRAPHS
        if room and isinstance(batch, Data) and _readable(self._loader(trainer)) is None:
            self._seen.append(private_copy(batch).cpu())

    @staticmethod
    def _loader(trainer: Trainer) -> Any:
        loaders = (trainer.train_dataloader, trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
        return listed_loaders(next(each for each in loaders if each is not None))[0]

    def get(self, trainer: Trainer, purpose: str) -> Any:
        if trainer.train_dataloader is None:
            warnings.warn(
                f"OARCallback has no training data outside `fit`, so {purpose} learns from the evaluated graphs. "
                "Pass `train_graphs=` to avoid this.",
                stacklevel=2,
            )
        readable = _readable(self._loader(trainer))
        return self._seen if readable is None else readable
