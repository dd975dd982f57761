"""Occlusion: what the prediction loses without each unit."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...numerics import segment_sum
from ..engine import ExplainedBatch, check_nodes_can_go
from ._base import BatchedExplainer
from ._features import FeatureInputs
from ._probes import in_chunks

Without = Callable[[ExplainedBatch, Tensor], Tensor]
"""The outputs for one copy of a graph for each of the listed units, without that unit."""


class Occlusion(BatchedExplainer):
    """How far the log-odds of the class, or a regression's output, fall without a unit (Zeiler and Fergus 2014).

    Edges and nodes are deleted. A node that must stay, such as the explained one, loses its edges. Features become 0,
    and integer features lose their embedding. It needs no gradient, and one copy of the graph for each unit.
    """

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return _falls(batch, batch.changeable(batch.in_field), _without_edge)

    def attribute_nodes(self, batch: ExplainedBatch, seed: int) -> Tensor:
        if batch.caller.one_by_one:
            check_nodes_can_go(batch.caller, batch.graphs)
        stays = batch.perturbed_by("nodes").fixed
        assert stays is not None
        return _falls(batch, batch.in_field, partial(_without_node, stays))

    def attribute_features(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return _falls(batch, batch.in_field & FeatureInputs(batch).are_set().flatten(), _without_feature)

    def attribute_columns(self, batch: ExplainedBatch, seed: int) -> Tensor:
        is_set = segment_sum(FeatureInputs(batch).are_set(), batch.graphs.batch, len(batch)) > 0
        return _falls(batch, batch.in_field & is_set.flatten(), _without_column)


@torch.no_grad()
def _falls(batch: ExplainedBatch, tried: Tensor, without: Without) -> Tensor:
    units, strength = tried.nonzero().flatten(), batch.caller.task.strength
    graph, falls = batch.units.graph[units], batch.outputs.new_zeros(len(tried))
    intact = strength(batch.outputs, batch.decisions)

    def measure(run: slice) -> None:
        falls[units[run]] = intact[graph[run]] - strength(without(batch, units[run]), batch.decisions[graph[run]])

    in_chunks(batch, graph, measure, of_features=batch.on in ("features", "columns"))
    return batch.units.by_element(falls)


def _without_edge(batch: ExplainedBatch, units: Tensor) -> Tensor:
    graphs, graph = batch.graphs.keeping(batch.caller.needs(batch.graphs)), batch.units.graph[units]
    edges, copy = graphs.edges_in(graph)
    kept = batch.edges.of_edge[edges] != units[copy]
    return batch.caller.checked(graphs.select(graph, (edges[kept], copy[kept])))


def _in_copies(batch: ExplainedBatch, nodes: Tensor, copies_ptr: Tensor) -> Tensor:
    """Where each node lies in its own copy."""
    return nodes - batch.graphs.ptr[batch.graphs.batch[nodes]] + copies_ptr[:-1]


def _without_node(stays: Tensor, batch: ExplainedBatch, nodes: Tensor) -> Tensor:
    copies = batch.graphs.keeping(batch.caller.needs(batch.graphs)).select(batch.units.graph[nodes])
    places = _in_copies(batch, nodes, copies.ptr)
    keep = torch.ones_like(copies.batch, dtype=torch.bool).index_fill_(0, places, False)
    copies = copies.with_edges(keep[copies.edge_index].all(0).nonzero().flatten())
    keep[places] = stays[nodes] | (copies.ptr.diff() == 1)
    return batch.caller.checked(copies.with_nodes(keep))


def _without_feature(batch: ExplainedBatch, units: Tensor) -> Tensor:
    copies, width = batch.select(batch.units.graph[units]), batch.features.width
    batch.caller.check(copies.graphs)
    inputs = FeatureInputs(copies)
    scale = inputs.full(1)
    scale[_in_copies(batch, units // width, copies.graphs.ptr), units % width] = 0
    return batch.caller.outputs(copies.graphs, inputs.scaled(scale))


def _without_column(batch: ExplainedBatch, units: Tensor) -> Tensor:
    copies = batch.select(batch.units.graph[units])
    batch.caller.check(copies.graphs)
    inputs, column = FeatureInputs(copies), (units % batch.features.width)[copies.graphs.batch]
    return batch.caller.outputs(copies.graphs, inputs.scaled(inputs.full(1).scatter_(1, column.unsqueeze(1), 0)))
