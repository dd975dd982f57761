"""Finding graphs for the VGAE, the explainers and the donors, without touching the training loader's state."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch_geometric.data import Data, HeteroData

from .._checks import warn
from ..data import Loaders, Sampler, has_order
from ..explanation import MAX_GRAPHS
from ..graph import asking_store, count_graphs, graph_in, on_device, private_copy

_MAX_BATCHES = 64


@dataclass(frozen=True)
class _Served:
    """A sampler's batches, which must not be collated as the graphs of a list are."""

    batches: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)


def _readable(loader: Any) -> Any:
    """The loader if it can be read on the side, the whole graph of a user's own sampler, or ``None``."""
    if has_order(loader) or Sampler.of(loader) is not None:
        return loader
    return loader.data if isinstance(getattr(loader, "data", None), Data | HeteroData) else None


class TrainingData:
    """That of the first training loader; where there is none, that of the first evaluated one.

    A loader that cannot be read on the side is never run a second time: its batches are kept as they pass.
    """

    def __init__(self) -> None:
        self._seen: list[Any] = []
        self._is_readable: bool | None = None

    def observe_training(self, trainer: Trainer, batch: Any, batch_idx: int) -> None:
        if self._wants_batches(trainer):
            self._keep(Loaders(trainer).split(batch, batch_idx, 0).get(0))

    def observe_evaluation(self, trainer: Trainer, batch: Any) -> None:
        if trainer.state.fn != "fit" and self._wants_batches(trainer):
            self._keep(batch)

    def _wants_batches(self, trainer: Trainer) -> bool:
        if self._is_readable is None:  # telling a sampler takes time
            self._is_readable = _readable(self._loader(trainer)) is not None
        room = len(self._seen) < _MAX_BATCHES and sum(count_graphs(graph_in(each)) for each in self._seen) < MAX_GRAPHS
        return room and not self._is_readable

    def _keep(self, batch: Any) -> None:
        if isinstance(graph_in(batch), Data | HeteroData):
            self._seen.append(on_device(private_copy(batch), torch.device("cpu")))

    @staticmethod
    def _loader(trainer: Trainer) -> Any:
        training = trainer.train_dataloader
        return Loaders(trainer).each[0] if training is None else CombinedLoader(training).flattened[0]

    def get(self, trainer: Trainer, purpose: str) -> Any:
        readable = _readable(self._loader(trainer))
        if trainer.train_dataloader is None or (readable is None and trainer.state.fn != "fit"):
            warn(
                f"OARCallback has no training data outside `fit`, so {purpose} learns from the evaluated graphs. "
                "Pass `train_graphs=` to avoid this."
            )
        if readable is None and any(asking_store(graph_in(batch)) is not None for batch in self._seen):
            return _Served(self._seen)
        return self._seen if readable is None else readable
