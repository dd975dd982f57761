"""The one engine behind every perturbation score: a sampler says which edges change, and it runs them."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..graph import Graphs
from ..numerics import Chunker, segment_sum, split_by_cost
from ._sharing import Sharing, is_shared, unshared
from ._subjects import Caller, Subjects, log_confidence, target_nodes
from ._units import Units

_CELLS_PER_CHUNK = 32  # a sampler's flags are far smaller than a model's activations


@dataclass(frozen=True)
class Draw:
    toggle: Tensor
    """``[samples, units]``: deleted, or inserted if absent."""
    valid: Tensor | None = None
    """``[graphs, samples]``; by default all are."""


Sampler = Callable[[Subjects, range], Draw]


@dataclass(frozen=True)
class Loss:
    """One loss for each perturbed graph."""

    compute: Callable[[Graphs], Tensor]
    reads: set[str] | None = None
    """The attributes that it needs; by default all."""
    chunks: int = 1
    """How many chunks it takes in one call."""

    def needs(self, graphs: Graphs) -> set[str]:
        return {"_field", *(graphs.names - graphs.notes if self.reads is None else self.reads)}


@dataclass(frozen=True)
class Outcomes:
    """Each ``[graphs, samples]``, and NaN where a sample is not valid."""

    confidence: Tensor
    log_confidence: Tensor
    margin: Tensor
    """How far the explained class leads; -inf once another is predicted."""
    loss: Tensor


def run(
    subjects: Subjects, sampler: Sampler, num_samples: int, loss: Loss | None = None, drop_isolated: bool = False
) -> Outcomes:
    """Evaluate the perturbed graphs in chunks. Equal samples of a graph are evaluated once."""
    # Freeing one large block, never touched, makes glibc keep each chunk's memory for the next instead of handing it
    # back to the system. Page faults otherwise take up to half of the time.
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
    evaluator = _Evaluator(subjects.caller, loss, drop_isolated)
    cells = _CELLS_PER_CHUNK * subjects.caller.chunk_size
    rows = []
    for group in subjects.split(subjects.graphs.sizes * num_samples, cells):
        step = max(1, cells // (group.graphs.num_nodes + group.graphs.num_edges))
        windows = (range(start, min(start + step, num_samples)) for start in range(0, num_samples, step))
        rows.append(torch.cat([evaluator.evaluate(group, sampler(group, window)) for window in windows], 1))
    return Outcomes(*torch.cat(rows).unbind(-1))


def _distinct(subjects: Subjects, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
    """The graph and the sample of each distinct copy, and ``[graphs, samples]`` the copy that serves each."""
    units, samples = subjects.units, len(draw.toggle)
    sample, unit = draw.toggle.nonzero().t()
    signature = segment_sum(units.key[unit], units.graph[unit] * samples + sample, len(subjects) * samples)
    signature = signature.view(-1, samples) & -2
    signature, order = (signature if draw.valid is None else signature.where(draw.valid, 1)).sort(1)
    first = (signature.diff(prepend=signature[:, :1] - 1) != 0) & (signature != 1)
    serving = (first.flatten().cumsum(0) - 1).view_as(first).where(signature != 1, -1)
    graph, place = first.nonzero().t()
    return graph, order[graph, place], torch.empty_like(serving).scatter_(1, order, serving)


def _stack(graphs: Graphs, units: Units, keep: Tensor, graph: Tensor, sample: Tensor) -> Graphs:
    """Copies of the listed graphs, each with the units that its sample's row of ``keep`` flags."""
    edges, copy = graphs.edges_in(graph)
    cell = (sample * len(units)).index_select(0, copy).add_(units.of_edge.index_select(0, edges))
    kept = keep.flatten().index_select(0, cell).nonzero().flatten()
    return graphs.select(graph, (edges.index_select(0, kept), copy.index_select(0, kept)))


class _Evaluator:
    def __init__(self, caller: Caller, loss: Loss | None, drop_isolated: bool) -> None:
        self.readers: list[Caller | Loss] = [caller] if loss is None else [caller, loss]
        self.chunker = Chunker(caller.chunk_size)
        self.sharing = Sharing(caller, self.chunker)
        self.loss, self.drop_isolated = loss, drop_isolated

    def evaluate(self, subjects: Subjects, draw: Draw) -> Tensor:
        graph, sample, serving = _distinct(subjects, draw)
        keep = draw.toggle == subjects.absent
        graphs = subjects.graphs.keeping({name for reader in self.readers for name in reader.needs(subjects.graphs)})
        graphs = self.sharing.prepare(graphs, len(graph), int(graphs.sizes[graph].sum()))
        known = subjects.graphs.graph["_logits"][:1] if is_shared(graphs) else None
        if known is not None:  # an intact copy goes first, to check the sharing by
            graph, sample = pad(graph, (1, 0)), pad(sample, (1, 0), value=len(keep))
            keep, serving = torch.cat([keep, ~subjects.absent.unsqueeze(0)]), serving + (serving >= 0)

        def measure(run: slice) -> Tensor:
            stack = _stack(graphs, subjects.units, keep, graph[run], sample[run])
            return self._measure(stack, subjects.classes[graph[run]], None if run.start else known)

        invalid = subjects.confidence.new_full((1, 4), math.nan)  # what `serving` finds at -1
        results = torch.cat([*self.chunker.map(measure, graphs.sizes[graph]), invalid])
        if bool((results[:-1, 0].isnan() & ~subjects.confidence.isnan()[graph]).any()):
            warnings.warn(
                "The model returned NaN for a perturbed graph but not for the intact one. Does it divide by a "
                "degree or a count that can be 0? Such a graph's score is NaN, and tables leave it out.",
                stacklevel=2,
            )
        return results[serving]

    def _losses(self, loss: Loss, stack: Graphs) -> Tensor:
        stack = stack.with_nodes(stack.node["_field"]) if "_field" in stack.node else stack
        runs = split_by_cost(stack.sizes, self.chunker.size * loss.chunks)
        return torch.cat([loss.compute(unshared(stack.part(run))) for run in runs])

    def _measure(self, stack: Graphs, classes: Tensor, known: Tensor | None) -> Tensor:
        stack = _without_isolated(stack, known is not None) if self.drop_isolated else stack
        logits = self.sharing.logits(stack, known)
        logs = log_confidence(logits, classes)
        lead = logits.gather(-1, classes.unsqueeze(-1)).squeeze(-1)
        lead = lead - logits.scatter(-1, classes.unsqueeze(-1), -math.inf).amax(-1)
        margin = lead.masked_fill((logits.argmax(-1) != classes) & ~lead.isnan(), -math.inf).amin(1)
        loss = torch.ones_like(margin) if self.loss is None else self._losses(self.loss, stack)
        return torch.stack([logs.exp().mean(1), logs.mean(1), margin, loss.to(margin.dtype)], 1)


def _without_isolated(graphs: Graphs, first_is_intact: bool) -> Graphs:
    """A target node always stays, and so do the nodes of a graph that has no edge left."""
    keep = torch.zeros_like(graphs.batch, dtype=torch.bool).index_fill_(0, graphs.edge_index.flatten(), True)
    keep |= (graphs.batch == 0) & first_is_intact
    targets = target_nodes(graphs)
    if targets is None:
        return graphs.with_nodes(keep | (graphs.edge_ptr.diff() == 0)[graphs.batch])
    smaller = graphs.with_nodes(keep.index_fill_(0, targets, True))
    return smaller.noting("graph", _target=(keep.cumsum(0) - 1)[targets] - smaller.ptr[:-1])
