"""What is counted, ranked, protected and changed as one: edges, nodes, feature columns, or a node's feature."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from ...graph import EDGE_TYPE, Features, Graphs
from ...numerics import mix, pointers, positions, ranges, ranks, segment_sum, shuffled
from ._anchors import AnchoredGraphs

On = Literal["edges", "nodes", "features", "columns"]
"""What a mask has a value for. ``"features"`` is each feature of each node."""


@dataclass(frozen=True)
class Units:
    """Sorted by graph. A mask's *elements* are its values in their order; but for edges, each is a unit."""

    graph: Tensor
    key: Tensor
    """A hash of the unit as numbered inside its graph, so the same in any batch."""
    num_graphs: int
    shape: tuple[int, ...]
    """Of a mask."""

    on: ClassVar[On]

    @classmethod
    def of(cls, graphs: Graphs, directed: bool, features: Features) -> Self:
        raise NotImplementedError

    def among(self, nodes: Tensor, graphs: Graphs, features: Features) -> Tensor:
        """``[units]``: belongs to the flagged nodes."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.graph)

    def by_element(self, values: Tensor) -> Tensor:
        """One value for each unit, as a mask."""
        return values.view(self.shape)

    def any(self, mask: Tensor) -> Tensor:
        return mask.flatten()

    def mean(self, mask: Tensor) -> Tensor:
        """NaN marks an element without a value, and a unit that has none."""
        return mask.flatten()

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


@dataclass(frozen=True)
class EdgeUnits(Units):
    """One unit for all the edges between two nodes; with types, for those of one type and of its reverse."""

    of_edge: Tensor
    ends: Tensor

    on: ClassVar[On] = "edges"

    @classmethod
    def of(cls, graphs: Graphs, directed: bool, features: Features | None = None) -> Self:
        first, second = graphs.edge_index if directed else graphs.edge_index.aminmax(dim=0)
        size = max(graphs.num_nodes, 1)
        if graphs.types is None:
            pairs, of_edge = (first * size + second).unique(return_inverse=True)
        else:
            relations = first.new_tensor(graphs.types.relations)
            typed = (first * size + second) * len(relations) + relations[graphs.edge[EDGE_TYPE]]
            typed, of_edge = typed.unique(return_inverse=True)
            pairs = typed // len(relations)
        ends = torch.stack([pairs // size, pairs % size])
        graph = graphs.batch[ends[0]]
        local = ends - graphs.ptr[graph]
        key = mix((local[0] << 32) + local[1] + 1, 1)
        if graphs.types is not None:  # several relations may join one pair
            distinct, pair = pairs.unique_consecutive(return_inverse=True)
            key = mix(key, positions(pair, len(distinct)))
        return cls(graph, key, len(graphs), (graphs.num_edges,), of_edge, ends)

    def among(self, nodes: Tensor, graphs: Graphs, features: Features) -> Tensor:
        return nodes[self.ends].all(0)

    def by_element(self, values: Tensor) -> Tensor:
        return values[self.of_edge]

    def any(self, mask: Tensor) -> Tensor:
        return segment_sum(mask, self.of_edge, len(self)) > 0

    def mean(self, mask: Tensor) -> Tensor:
        given = ~mask.isnan()
        return segment_sum(mask.where(given, 0), self.of_edge, len(self)) / segment_sum(given, self.of_edge, len(self))

    def copies(self, graphs: AnchoredGraphs, keep: Tensor, graph: Tensor, sample: Tensor) -> AnchoredGraphs:
        """Apply changes: copy i is ``graph[i]`` with the units that ``keep[sample[i]]`` flags."""
        edges, copy = graphs.edges_in(graph)
        cell = (sample * len(self)).index_select(0, copy).add_(self.of_edge.index_select(0, edges))
        kept = keep.flatten().index_select(0, cell).nonzero().flatten()
        return graphs.select(graph, (edges.index_select(0, kept), copy.index_select(0, kept)))


class NodeUnits(Units):
    on: ClassVar[On] = "nodes"

    @classmethod
    def of(cls, graphs: Graphs, directed: bool, features: Features) -> Self:
        return cls(graphs.batch, mix(positions(graphs.batch, len(graphs)) + 1, 2), len(graphs), (graphs.num_nodes,))

    def among(self, nodes: Tensor, graphs: Graphs, features: Features) -> Tensor:
        return nodes


class FeatureUnits(Units):
    """Each feature of each node."""

    on: ClassVar[On] = "features"

    @classmethod
    def of(cls, graphs: Graphs, directed: bool, features: Features) -> Self:
        width, node = features.required().width, positions(graphs.batch, len(graphs))
        key = mix(node.unsqueeze(1) * width + torch.arange(width, device=graphs.device) + 1, 3)
        return cls(graphs.batch.repeat_interleave(width), key.flatten(), len(graphs), (graphs.num_nodes, width))

    def among(self, nodes: Tensor, graphs: Graphs, features: Features) -> Tensor:
        return (features.owned(graphs) & nodes.unsqueeze(1)).flatten()


class ColumnUnits(Units):
    """One feature of all nodes of a graph."""

    on: ClassVar[On] = "columns"

    @classmethod
    def of(cls, graphs: Graphs, directed: bool, features: Features) -> Self:
        width, count = features.required().width, len(graphs)
        key = mix(torch.arange(width, device=graphs.device) + 1, 4).repeat(count)
        return cls(torch.arange(count, device=graphs.device).repeat_interleave(width), key, count, (count, width))

    def among(self, nodes: Tensor, graphs: Graphs, features: Features) -> Tensor:
        present = [segment_sum(nodes & block.owned(graphs), graphs.batch, len(graphs)) > 0 for block in features]
        columns = [flags.unsqueeze(1).expand(-1, block.width) for flags, block in zip(present, features, strict=True)]
        return torch.cat(columns, 1).flatten()


UNITS: dict[On, type[Units]] = {units.on: units for units in (EdgeUnits, NodeUnits, FeatureUnits, ColumnUnits)}
