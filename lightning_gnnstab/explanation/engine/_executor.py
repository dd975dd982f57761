"""How a stack of copies meets the model: in chunks, as ordinary tensors, on any device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...graph import Graphs
from ...numerics import Chunker
from ..masks import AnchoredGraphs, Copies
from ._attempts import checked_indices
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


_CHANGES = {"edges": "deleted edges", "nodes": "deleted nodes", "features": "the features of donors"}
NUM_RESULTS = 5


def _what_changed(batch: ExplainedBatch, drops_nodes: bool) -> str:
    changes = [_CHANGES[batch.perturb], *["inserted edges"] * bool(batch.absent.any())]
    changes += ["nodes that `drop_isolated` removed"] * drops_nodes
    return (
        f"The model raised this on perturbed graphs, with {' and '.join(changes)}. Counts and other attributes that "
        "were computed from the intact graph are not updated: let the model compute them."
    )


class Stack(NamedTuple):
    copies: AnchoredGraphs
    graph: Tensor
    """Of each copy."""


def _joined(batch: ExplainedBatch, results: list[Tensor]) -> Tensor:
    return torch.cat([batch.outputs.new_empty(0, NUM_RESULTS), *results])


class Executor:
    def __init__(self, caller: ModelCaller, ood: OODLoss | None, drop_isolated: bool) -> None:
        self.caller, self.ood, self.drop_isolated = caller, ood, drop_isolated
        self.chunker = Chunker(caller.chunk_size if caller.stacks else 1)

    def run(self, batch: ExplainedBatch, copies: Copies, stacks: list[Stack] | None = None) -> Tensor:
        """``[copies, NUM_RESULTS]``, the first fields of ``Outcomes``. It adds what it has built to ``stacks``."""
        needed = self.caller.needs(batch.graphs)
        if self.ood is not None:
            needed |= self.ood.reads or batch.graphs.names
        if copies.donors is not None:
            needed |= {block.name for block in batch.features}
        graphs = batch.graphs.keeping(needed).anonymous()
        graphs = self._prepare(graphs, copies.graph) if batch.on in ("edges", "nodes") else graphs

        def measure(run: slice) -> Tensor:
            chunk = copies.part(run)
            built = chunk.build(batch, graphs)
            stack = Stack(built.without_isolated() if self.drop_isolated else built, chunk.graph)
            results = self._measure(batch, stack)
            if stacks is not None:
                stacks.append(stack)
            return results

        return _joined(batch, self.chunker.map(measure, graphs.sizes[copies.graph]))

    def run_again(self, batch: ExplainedBatch, stacks: list[Stack]) -> Tensor:
        """As :meth:`run`, on what that has built for the same graphs."""
        return _joined(batch, [self._measure(batch, Stack(copies.afresh(), graph)) for copies, graph in stacks])

    def _measure(self, batch: ExplainedBatch, stack: Stack) -> Tensor:
        task = self.caller.task
        try:
            outputs, decisions = self._outputs(stack.copies), batch.decisions[stack.graph]
        except Exception as error:
            error.add_note(_what_changed(batch, self.drop_isolated))
            raise
        values = [read(outputs, decisions) for read in (task.followed, task.loss, task.margin)]
        ood_loss = torch.ones_like(values[0]) if self.ood is None else self._ood_loss(self.ood, stack.copies)
        divergence = task.divergence(outputs, batch.outputs[stack.graph])
        return torch.stack([*values, ood_loss.to(outputs.dtype), divergence], 1)

    def _ood_loss(self, ood: OODLoss, stack: AnchoredGraphs) -> Tensor:
        stack, chunker = stack.fields_alone(), Chunker(self.chunker.size * ood.chunks)
        return torch.cat(chunker.map(lambda run: ood.compute(self._ordinary(stack.part(run))), stack.sizes))

    def _prepare(self, graphs: AnchoredGraphs, copied: Tensor) -> AnchoredGraphs:
        """The graphs in the form that the listed copies are cut from. :meth:`_ordinary` undoes it."""
        return graphs

    def _ordinary(self, stack: AnchoredGraphs) -> AnchoredGraphs:
        return stack

    def _outputs(self, stack: AnchoredGraphs) -> Tensor:
        with checked_indices(stack.device):  # an inserted edge may overrun a table of degrees, say
            return self.caller.checked(stack)
