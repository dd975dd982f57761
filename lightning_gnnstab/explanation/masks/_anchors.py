"""What an explanation is anchored on: a whole graph, or one node of a crop."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor

from ...graph import Graphs, named_nodes


@dataclass(frozen=True)
class AnchoredGraphs(Graphs):
    """One graph for each explanation. Here the prediction is that of the whole graph."""

    @classmethod
    def of(cls, graphs: Graphs, **anchors: Any) -> Self:
        return cls(**{field.name: getattr(graphs, field.name) for field in fields(Graphs)}, **anchors)

    @property
    def anchor_nodes(self) -> Tensor | None:
        """``[graphs]``: the node whose prediction is explained, if it is a node's."""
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
        nodes = self.anchor_nodes
        if len(raw) != (len(self) if nodes is None else self.num_nodes):
            raise ValueError(
                f"The model returned {len(raw)} rows for a batch of {len(self)} graphs with {self.num_nodes} "
                "nodes. A graph classifier must pool by `batch`, and a node classifier return every node."
            )
        return raw if nodes is None else raw[nodes]

    def without_isolated(self) -> Self:
        """An anchor node always stays, as do named nodes and those of a whole graph that has no edge left."""
        keep = named_nodes(self).index_fill_(0, self.edge_index.flatten(), True)
        if self.anchor_nodes is None:
            return self.with_nodes(keep | (self.edge_ptr.diff() == 0)[self.batch])
        return self.with_nodes(keep.index_fill_(0, self.anchor_nodes, True))


@dataclass(frozen=True, kw_only=True)
class NodeCrops(AnchoredGraphs):
    """Each graph is the crop around one node. G is its receptive field; the rim beyond keeps degrees exact."""

    centre: Tensor
    """``[graphs]``: that node, numbered inside its crop."""
    in_field: Tensor

    @property
    def anchor_nodes(self) -> Tensor:
        return self.centre + self.ptr[:-1]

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
        return replace(smaller, centre=(keep.cumsum(0) - 1)[self.anchor_nodes] - smaller.ptr[:-1])

    def concat(self, others: Sequence[Self]) -> Self:
        centre, in_field = zip(*((part.centre, part.in_field) for part in (self, *others)), strict=True)
        return replace(super().concat(others), centre=torch.cat(centre), in_field=torch.cat(in_field))
