"""What an explanation is anchored on: a whole graph, or one node or link of a crop."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch

from ...graph import EDGE_TYPE, NODE_TYPE, EdgeType, Graphs, SamplerLayout, by_row, named_nodes, with_links


@dataclass(frozen=True)
class AnchoredGraphs(Graphs):
    """One graph for each explanation. Here the prediction is that of the whole graph."""

    @classmethod
    def of(cls, graphs: Graphs, **anchors: Any) -> Self:
        return cls(**{field.name: getattr(graphs, field.name) for field in fields(Graphs)}, **anchors)

    @property
    def anchor_nodes(self) -> Tensor | None:
        """``[graphs]``: the node whose prediction is explained; ``[graphs, 2]`` for the ends of a link."""
        return None

    @property
    def rows_are_nodes(self) -> bool:
        """Whether the model returns a row for each node, and not one for each graph."""
        return False

    @property
    def candidate_edges(self) -> Tensor | None:
        """``[edges]``: the explained link itself, where the graph has it."""
        return None

    @property
    def anchor_keys(self) -> Tensor | int:
        """What tells two anchors in equal graphs apart."""
        return -1

    @property
    def field_nodes(self) -> Tensor:
        """``[nodes]``: part of G, the graph that the scores are defined on."""
        return torch.ones_like(self.batch, dtype=torch.bool)

    def fields_alone(self) -> Self:
        return self

    def anchor_rows(self, raw: Tensor) -> Tensor:
        """``[graphs, columns]``: the rows of a model's output that are explained."""
        if len(raw) != (self.num_nodes if self.rows_are_nodes else len(self)):
            raise ValueError(
                f"The model returned {len(raw)} rows for a batch of {len(self)} graphs with {self.num_nodes} "
                "nodes. A model of graphs must pool by `batch`, one of nodes return every node, and one of links "
                "a row for each column of `edge_label_index`."
            )
        return raw[self.anchor_nodes] if self.rows_are_nodes else raw

    def reversed(self) -> Self:
        """A single graph, with its nodes in the opposite order."""
        nodes, edges = (torch.arange(size, device=self.device) for size in (self.num_nodes, self.num_edges))
        return self.gather(self.batch[:1], nodes.flip(0), self.batch, edges, self.num_nodes - 1 - self.edge_index)

    def without_isolated(self) -> Self:
        """An anchor node always stays, as do named nodes and those of a whole graph that has no edge left."""
        keep = named_nodes(self).index_fill_(0, self.edge_index.flatten(), True)
        if self.anchor_nodes is None:
            return self.with_nodes(keep | (self.edge_ptr.diff() == 0)[self.batch])
        return self.with_nodes(keep.index_fill_(0, self.anchor_nodes.flatten(), True))


@dataclass(frozen=True, kw_only=True)
class NodeCrops(AnchoredGraphs):
    """Each graph is the crop around one node. G is its receptive field; the rim beyond keeps degrees exact."""

    centre: Tensor
    """``[graphs]``: that node, numbered inside its crop."""
    in_field: Tensor

    @property
    def anchor_nodes(self) -> Tensor:
        return self.centre + by_row(self.ptr[:-1], self.centre)

    @property
    def rows_are_nodes(self) -> bool:
        return True

    @property
    def anchor_keys(self) -> Tensor:
        return self.centre

    @property
    def field_nodes(self) -> Tensor:
        return self.in_field

    def fields_alone(self) -> Self:
        return self.with_nodes(self.in_field)

    def _gathered(self, graphs: Tensor, nodes: Tensor, batch: Tensor, edges: Tensor, ends: Tensor) -> Self:
        gathered = super()._gathered(graphs, nodes, batch, edges, ends)
        return replace(gathered, centre=self.centre[graphs], in_field=self.in_field.index_select(0, nodes))

    def with_nodes(self, keep: Tensor) -> Self:
        smaller = super().with_nodes(keep)
        return replace(smaller, centre=(keep.cumsum(0) - 1)[self.anchor_nodes] - by_row(smaller.ptr[:-1], self.centre))

    def by_hop(self, sampler: SamplerLayout) -> tuple[Self, Tensor]:
        """As :meth:`SamplerLayout.by_hop`. The crops are then fit for ``to_data`` alone."""
        ordered, place = sampler.by_hop(self)
        return replace(ordered, centre=place[self.anchor_nodes] - by_row(ordered.ptr[:-1], self.centre)), place

    def reversed(self) -> Self:
        return replace(super().reversed(), centre=self.num_nodes - 1 - self.centre)

    def concat(self, others: Sequence[Self]) -> Self:
        centre, in_field = zip(*((part.centre, part.in_field) for part in (self, *others)), strict=True)
        return replace(super().concat(others), centre=torch.cat(centre), in_field=torch.cat(in_field))


@dataclass(frozen=True, kw_only=True)
class LinkCrops(NodeCrops):
    """Each graph is the crop around both ends of one link, which ``centre`` has as ``[graphs, 2]``."""

    link_type: EdgeType | None
    directed: bool

    @property
    def rows_are_nodes(self) -> bool:
        return False

    @property
    def anchor_keys(self) -> Tensor:
        return (self.centre[:, 0] << 32) + self.centre[:, 1]

    @property
    def candidate_edges(self) -> Tensor | None:
        ends = self.anchor_nodes[self.edge_batch].t()
        along, against = (self.edge_index == ends).all(0), (self.edge_index == ends.flip(0)).all(0)
        if self.types is None:
            return along if self.directed else along | against
        if self.link_type not in self.types.edge_types:
            return None
        own, kinds = self.types.edge_types.index(self.link_type), self.edge[EDGE_TYPE]
        related = kinds.new_tensor(self.types.relations)[kinds] == self.types.relations[own]
        return related & (along.where(kinds == own, against) if self.directed else along | against)

    def to_data(self) -> Batch:
        ends = self.anchor_nodes.t().contiguous()
        ends = ends if self.types is None else self.types.numbers_within(self.node[NODE_TYPE])[ends]
        return with_links(super().to_data(), self.link_type, ends)
