"""Making several processes count what one process would."""

from typing import Any, TypeVar

from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DistributedSampler

from .._compat import edge_type_of
from ..graph import count_graphs, graph_in
from ..model import Rows

R = TypeVar("R", bound=Rows)


class Padding:
    """Finds the items that ``DistributedSampler`` repeats to even out the ranks: each rank's last."""

    def __init__(self, loader: Any, trainer: Trainer) -> None:
        samplers = (getattr(loader, "sampler", None), getattr(getattr(loader, "batch_sampler", None), "sampler", None))
        sampler = next((s for s in samplers if isinstance(s, DistributedSampler)), None)
        self._left: int | None = None
        if sampler is not None and trainer.world_size > 1:
            self._left = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]

    def advance(self, batch: Any) -> int | None:
        """How many of the batch's items are real, if not all."""
        if self._left is None:
            return None
        seeds = _seeds(batch)
        items = count_graphs(graph_in(batch)) if seeds is None else seeds
        real, self._left = min(self._left, items), max(self._left - items, 0)
        return real if real < items else None


def _seeds(batch: Any) -> int | None:
    return next((len(store["input_id"]) for store in graph_in(batch).stores if "input_id" in store), None)


def _real_rows(batch: Any, found: Rows, real: int) -> Tensor:
    rows, level, seeds = found.rows, found.adapter.level, _seeds(batch)
    if seeds is not None:
        return (rows < real) | (rows >= seeds)  # sampled negative links follow the seeds
    if level == "graph" or not real:
        return rows < real
    store = found.store
    if level == "node":
        return store["batch"][rows] < real
    links = store["edge_label_index"] if "edge_label_index" in store else store["edge_index"]
    edge_type = edge_type_of(store)
    sources = batch[edge_type[0]] if edge_type else store
    return sources["batch"][links[0, rows]] < real


def without_padding(batch: Any, found: R, real: int | None) -> R:
    return found if real is None else found.keeping(_real_rows(graph_in(batch), found, real))
