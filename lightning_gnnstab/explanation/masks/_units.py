"""Edges as they are counted, ranked, protected and deleted: both directions together."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...graph import Graphs
from ...numerics import mix, pointers, ranges, ranks, segment_mean, segment_sum, shuffled
from ._anchors import AnchoredGraphs


@dataclass(frozen=True)
class EdgeUnits:
    """One unit for all the edges between two nodes. Units are sorted by graph and then by their ends."""

    of_edge: Tensor
    ends: Tensor
    graph: Tensor
    key: Tensor
    """A hash of the ends as numbered inside their graph, so the same in any batch."""
    num_graphs: int
    directed: bool

    @classmethod
    def of(cls, graphs: Graphs, directed: bool) -> "EdgeUnits":
        first, second = graphs.edge_index if directed else graphs.edge_index.aminmax(dim=0)
        size = max(graphs.num_nodes, 1)
        pairs, of_edge = (first * size + second).unique(return_inverse=True)
        ends = torch.stack([pairs // size, pairs % size])
        graph = graphs.batch[ends[0]]
        local = ends - graphs.ptr[graph]
        return cls(of_edge, ends, graph, mix((local[0] << 32) + local[1] + 1, 1), len(graphs), directed)

    def __len__(self) -> int:
        return len(self.graph)

    def any(self, edge_flags: Tensor) -> Tensor:
        return segment_sum(edge_flags, self.of_edge, len(self)) > 0

    def mean(self, edge_values: Tensor) -> Tensor:
        return segment_mean(edge_values, self.of_edge, len(self))

    def count(self, flags: Tensor) -> Tensor:
        """How many flagged units each graph has."""
        return segment_sum(flags, self.graph, self.num_graphs)

    def top(self, values: Tensor, ties: Tensor, among: Tensor, k: Tensor) -> Tensor:
        """Flag the ``k[graph]`` highest of the units in ``among``; the hashes ``ties`` break ties."""
        order = shuffled(ties, self.graph)
        order = order[values[order].argsort(descending=True, stable=True)]
        order = order[(2 * self.graph + ~among)[order].argsort(stable=True)]
        return (ranks(order, self.graph, self.num_graphs) < k[self.graph]) & among

    def of_graphs(self, graphs: Tensor) -> Tensor:
        """The units of the listed graphs, in the order that they have in a selection of those."""
        counts = self.graph.bincount(minlength=self.num_graphs)
        return ranges(pointers(counts)[graphs], counts[graphs])[0]

    def copies(self, graphs: AnchoredGraphs, keep: Tensor, graph: Tensor, sample: Tensor) -> AnchoredGraphs:
        """Apply changes: copy i is ``graph[i]`` with the units that ``keep[sample[i]]`` flags."""
        edges, copy = graphs.edges_in(graph)
        cell = (sample * len(self)).index_select(0, copy).add_(self.of_edge.index_select(0, edges))
        kept = keep.flatten().index_select(0, cell).nonzero().flatten()
        return graphs.select(graph, (edges.index_select(0, kept), copy.index_select(0, kept)))
