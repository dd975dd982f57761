"""How a stack of copies meets the model: in chunks, as ordinary tensors, on any device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...graph import Graphs
from ...numerics import Chunker, split_by_cost
from ..masks import AnchoredGraphs
from ._batch import ExplainedBatch
from ._caller import ModelCaller


@dataclass(frozen=True)
class OODLoss:
    """How unrealistic each perturbed graph is."""

    compute: Callable[[Graphs], Tensor]
    reads: set[str] | None = None
    """The attributes that it needs; by default all."""
    chunks: int = 1
    """How many chunks it takes in one call."""


def _what_changed(drops_nodes: bool, inserts: bool) -> str:
    changes = ["deleted edges", *["inserted edges"] * inserts, *["nodes that `drop_isolated` removed"] * drops_nodes]
    return (
        f"The model raised this on perturbed graphs, with {' and '.join(changes)}. Counts and other attributes that "
        "were computed from the intact graph are not updated: let the model compute them."
    )


class Executor:
    def __init__(self, caller: ModelCaller, ood: OODLoss | None, drop_isolated: bool) -> None:
        self.caller, self.ood, self.drop_isolated = caller, ood, drop_isolated
        self.chunker = Chunker(caller.chunk_size)

    def run(self, batch: ExplainedBatch, keep: Tensor, graph: Tensor, sample: Tensor) -> Tensor:
        """``[copies, 4]``, the fields of ``Outcomes``. Copy i is ``graph[i]`` with the units in ``keep[sample[i]]``."""
        needed, task = self.caller.needs(batch.graphs), self.caller.task
        if self.ood is not None:
            needed |= self.ood.reads or batch.graphs.names
        graphs = self._prepare(replace(batch.graphs.keeping(needed), edge_ids=None), graph)

        def measure(chunk: slice) -> Tensor:
            stack = batch.units.copies(graphs, keep, graph[chunk], sample[chunk])
            stack = stack.without_isolated() if self.drop_isolated else stack
            try:
                outputs, decisions = self._outputs(stack), batch.decisions[graph[chunk]]
            except Exception as error:
                error.add_note(_what_changed(self.drop_isolated, bool(batch.absent.any())))
                raise
            values = [read(outputs, decisions) for read in (task.followed, task.loss, task.margin)]
            ood_loss = torch.ones_like(values[0]) if self.ood is None else self._ood_loss(self.ood, stack)
            return torch.stack([*values, ood_loss.to(outputs.dtype)], 1)

        return torch.cat([batch.outputs.new_empty(0, 4), *self.chunker.map(measure, graphs.sizes[graph])])

    def _ood_loss(self, ood: OODLoss, stack: AnchoredGraphs) -> Tensor:
        stack = stack.fields_alone()
        runs = split_by_cost(stack.sizes, self.chunker.size * ood.chunks)
        return torch.cat([ood.compute(self._ordinary(stack.part(run))) for run in runs])

    def _prepare(self, graphs: AnchoredGraphs, copied: Tensor) -> AnchoredGraphs:
        """The graphs in the form that the listed copies are cut from. :meth:`_ordinary` undoes it."""
        return graphs

    def _ordinary(self, stack: AnchoredGraphs) -> AnchoredGraphs:
        return stack

    def _outputs(self, stack: AnchoredGraphs) -> Tensor:
        return self.caller.outputs(stack)
