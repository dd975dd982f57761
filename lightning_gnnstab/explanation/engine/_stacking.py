"""Whether a model answers for a graph in a stack what it answers for that graph alone.

The test graphs are parts of the user's, with smaller values. Larger ones could overrun an embedding table. So a
graph that is small in every respect runs alone, and then beside the batch's largest.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from ..._checks import warn
from ...graph import AnyGraphs, Graphs, dense, is_plain
from ..masks import AnchoredGraphs, EdgeUnits
from ._attempts import attempt, describe
from ._caller import JitteredRankings, ModelCaller

_WITNESS_UNITS = 16


def _half(value: Tensor) -> Tensor:
    """Whole numbers may be codes, and stay in their range."""
    if value.is_floating_point() and bool((value != value.round()).any()):
        return value / 2
    lowest = value.amin(0)
    return lowest + ((value - lowest) / 2).to(value.dtype)


def _halved(graphs: Graphs, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Numbers at half their size; flags, and attributes that number something, as they are."""
    plain = {name: v for name, v in values.items() if is_plain(graphs, name) and name not in graphs.irregular.rules}
    scalable = {name: v for name, v in plain.items() if v.dtype != torch.bool and len(v)}
    return values | {name: _half(dense(value)) for name, value in scalable.items()}


def _without_edges(graphs: AnyGraphs) -> AnyGraphs:
    return graphs.with_edges(graphs.batch[:0])


def _witnesses(graph: AnchoredGraphs, units: EdgeUnits) -> Iterator[AnchoredGraphs]:
    """Some edges, of lower degree: with halved values and no other nodes, and then with what a model may need."""
    keep = torch.arange(len(units), device=graph.device) < min(_WITNESS_UNITS, max(1, 2 * len(units) // 3))
    degree = units.ends.flatten().bincount(minlength=graph.num_nodes)
    # Each node of the highest degree loses its first edge.
    first = torch.full_like(degree, len(units)).scatter_reduce(
        0, units.ends.flatten(), torch.arange(len(units), device=graph.device).repeat(2), "amin"
    )
    kept_degree = units.ends[:, keep].flatten().bincount(minlength=graph.num_nodes)
    keep[first[(kept_degree == degree.max()) & (degree > 1)]] = False
    sparse = graph.with_edges(keep[units.of_edge].nonzero().flatten())
    cut = attempt(sparse.without_isolated, graph.device)
    for each in [sparse] if isinstance(cut, Exception) else [cut, sparse]:
        yield replace(each, node=_halved(each, each.node), edge=_halved(each, each.edge))
    yield sparse


class StackingCheck:
    """``graphs`` hold only what the model needs, and ``outputs`` are its answers in the user's batch."""

    def __init__(self, caller: ModelCaller, graphs: AnchoredGraphs, outputs: Tensor) -> None:
        self._caller, self._graphs, self._outputs = caller, graphs, outputs
        self.ranks = False
        """Whether the check has seen the model sort floats."""

    def _rows(self, graphs: AnchoredGraphs) -> Tensor | Exception:
        """The outputs of every graph, or of every node."""

        def call() -> Tensor:
            raw = self._caller.raw(graphs)
            graphs.anchor_rows(raw)  # it checks their number
            return self._caller.task.read(raw)

        return attempt(call, graphs.device)

    def _extremes(self) -> Tensor:
        """The graphs with the most edges and with the fewest but some. The user's batch had all other extremes."""
        edges = self._graphs.edge_ptr.diff()
        return torch.stack([edges.argmax(), edges.masked_fill(edges == 0, self._graphs.num_edges + 1).argmin()])

    @cached_property
    def fails_on_one(self) -> bool:
        return isinstance(self._rows(self._graphs.part(slice(0, 1))), Exception)

    def _alone(self, graph: AnchoredGraphs) -> Tensor | Exception:
        """A model that squeezes its rows may fail on one graph, and then gets two."""
        with JitteredRankings(sign=0) as rankings:
            found = self._rows(graph)
        self.ranks |= rankings.has_ranked
        if isinstance(found, Exception) and self.fails_on_one:
            twice = self._rows(graph.concat([graph]))
            return found if isinstance(twice, Exception) else twice[: len(twice) // 2]
        return found

    def _witness(self, graph: AnchoredGraphs, candidates: Iterable[AnchoredGraphs]) -> tuple[AnchoredGraphs, Tensor]:
        """The first of these parts of the graph that the model takes, and its answer."""
        for witness in candidates:
            if not isinstance(alone := self._alone(witness), Exception):
                return witness, alone
            error = alone
        if isinstance(intact := self._alone(graph), Exception):
            raise unstackable(graph, intact) from intact
        raise ValueError(
            f"The model fails ({describe(error)}) once edges are deleted, which is how explanations are scored. These "
            f"attributes were cut with the edges: {sorted(graph.edge)}. List all that have a row for each edge in "
            "`ModelAdapter(edge_keys=...)`, and let the model compute whatever else depends on the edges."
        ) from error

    def holds(self) -> bool:
        chosen, agree = self._extremes(), self._caller.agree
        real = self._graphs.select(chosen)
        smallest = real.part(slice(1, 2))
        units = EdgeUnits.of(smallest, directed=False)
        perturbed = smallest.with_edges(units.of_edge.nonzero().flatten())
        witness, alone = self._witness(smallest, _witnesses(smallest, units))
        if self.ranks and self._hangs_on_ties():
            return False
        # The last graph has no edges, which a model need not take.
        for mates in ([perturbed, witness, _without_edges(witness)], [perturbed, witness]):
            stack = real.concat(mates)
            if isinstance(rows := self._rows(stack), Tensor):
                break
        else:  # it pools all that it gets into one row, say
            self._witness(smallest, [perturbed])
            return False
        start = real.num_nodes + perturbed.num_nodes if stack.rows_are_nodes else len(real) + 1
        among_others, without_edges = rows[start : start + len(alone)], rows[start + len(alone) :]
        if witness.num_edges and len(without_edges) and self._caller.is_unmoved(among_others, without_edges):
            warn_if_edges_do_nothing(self._caller, self._graphs, self._outputs)
        return agree(among_others, alone) and agree(stack.anchor_rows(rows)[: len(real)], self._outputs[chosen])

    def _hangs_on_ties(self) -> bool:
        """As top-k pooling does, if equal nodes straddle its cut."""
        unsure = attempt(lambda: self._caller.hangs_on_ties(self._graphs, self._outputs), self._graphs.device)
        return isinstance(unsure, Exception) or bool(unsure.any())


def warn_if_edges_do_nothing(caller: ModelCaller, graphs: AnchoredGraphs, outputs: Tensor) -> None:
    found = attempt(lambda: caller.outputs(_without_edges(graphs)), graphs.device)
    if isinstance(found, Tensor) and caller.is_unmoved(found, outputs):
        warn_that_edges_do_nothing()


def warn_that_edges_do_nothing() -> None:
    warn(
        "The model's output is the same without any edge, so every explanation scores as if it were perfect. Has "
        "the model collapsed, or does it read a stored or precomputed adjacency in place of the batch's `edge_index`?"
    )


def unstackable(graphs: Graphs, error: Exception | None = None) -> ValueError:
    what = "gives another output" if error is None else f"fails ({describe(error)})"
    return ValueError(
        f"The model {what} once the batch has been taken apart and rebuilt. These attributes were cut with the edges: "
        f"{sorted(graphs.edge)}; `ModelAdapter(edge_keys=...)` corrects that. These belong to no graph, and were "
        f"passed on whole: {sorted(graphs.other)}; set them on each graph before batching."
    )


def outputs_one_by_one(caller: ModelCaller, graphs: AnchoredGraphs) -> Tensor:
    """For a model that fails the check. ``caller`` runs each graph alone."""
    if len(graphs) > 1:  # a tensor that belongs to no graph may have a part for each, and cannot go to all of them
        unowned = {key for key, value in graphs.other.items() if isinstance(value, Tensor) and value.numel() > 1}
        bare = graphs.keeping(graphs.names - unowned).part(slice(0, 1))
        if unowned and isinstance(error := attempt(lambda: caller.outputs(bare), bare.device), Exception):
            raise unstackable(graphs, error) from error
    outputs = attempt(lambda: caller.outputs(graphs), graphs.device)
    if isinstance(outputs, Exception):
        raise unstackable(graphs, outputs) from outputs
    check_repeatable(caller, caller.outputs(graphs), outputs)
    return outputs


def check_repeatable(caller: ModelCaller, first: Tensor, second: Tensor) -> None:
    if not caller.agree(first, second):
        raise ValueError(
            "The model gives different outputs for the same graph in evaluation mode. Is a dropout missing "
            "`training=self.training`?"
        )


def check_nodes_can_go(caller: ModelCaller, graphs: AnchoredGraphs) -> None:
    """Deleting a node renumbers the later ones, which must make no difference."""
    graph = graphs.keeping(caller.needs(graphs)).part(slice(0, 1))
    found = attempt(lambda: caller.outputs(graph.reversed()), graph.device)
    if isinstance(found, Exception) or not caller.agree(found, caller.outputs(graph)):
        raise ValueError(
            "The model's output depends on the order of the nodes, as with an embedding by position, so no node can be "
            "deleted. Use perturb='edges' or 'features', or let the model look its nodes up by an attribute."
        )
