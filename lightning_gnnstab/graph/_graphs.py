"""A batch of graphs as plain tensors, with the algebra that cuts and stacks it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from ..numerics import pointers, ranges
from ._batches import (
    TRIPLET_KEYS,
    Layout,
    adjacency_layout,
    adjacency_of,
    adjacency_values,
    asking_store,
    check_explainable,
    edges_of,
    graph_of_nodes,
    without,
)
from ._types import Flattening, Types, with_matrices
from .collation import Collation, Irregular, Owner, Renumbering, Separation, ptr_key, renumber_ragged
from .lazy import LazyMatrix, detached, take_rows

_ADJ_VALUES = "adj_t"


def _rows(group: dict[str, Tensor], index: Tensor) -> dict[str, Tensor]:
    return {key: take_rows(value, index) for key, value in group.items()}


@dataclass(frozen=True)
class Graphs:
    """Graphs whose nodes, and whose edges, lie side by side in the order of the graphs.

    ``node``, ``edge`` and ``graph`` hold the attributes with one row for each; ``other`` is passed on as it is.
    Whatever else PyG batches is ``irregular``.
    """

    edge_index: Tensor
    batch: Tensor
    ptr: Tensor
    node: dict[str, Tensor]
    edge: dict[str, Tensor]
    graph: dict[str, Tensor]
    other: dict[str, Any]
    data_class: type[Data] = Data
    adjacency: Layout | None = None
    """The layout of ``adj_t``, if the model expects one."""
    edge_ids: Tensor | None = None
    """The position of each edge in the user's batch, while it has one."""
    edge_keys: tuple[str, ...] = ()
    """The edge attributes that the user named as such."""
    irregular: Irregular = field(default_factory=Irregular)
    has_edge_index: bool = True
    """Whether the model gets one, in place of ``adj_t`` or beside it."""
    node_ids: Tensor | None = None
    """As ``edge_ids``. In a heterogeneous batch both count through one type after the other."""
    types: Types | None = None
    """Of a heterogeneous batch, whose nodes and edges have the attributes ``NODE_TYPE`` and ``EDGE_TYPE``."""

    @classmethod
    def from_data(cls, data: Data, edge_keys: tuple[str, ...] | None = None, label_key: str | None = None) -> Self:
        """The subgraphs of a sampler's ``disjoint=True``, whose nodes are interleaved, are put side by side."""
        check_explainable(data)
        if isinstance(data, HeteroData):
            return cls._from_typed(data)
        edge_index, (batch, num_graphs) = detached(edges_of(data)), graph_of_nodes(data)
        is_asked = asking_store(data) is not None
        data = without(data, TRIPLET_KEYS) if is_asked else data
        num_nodes, num_edges = len(batch), edge_index.size(1)
        if num_edges and not 0 <= int(edge_index.min()) <= int(edge_index.max()) < num_nodes:
            raise ValueError(f"`edge_index` names nodes outside 0 to {num_nodes - 1}.")
        owner, interleaved = batch[edge_index[0]], num_graphs > 1 and is_asked
        unsorted = (batch.diff() < 0).any() & (not interleaved)
        if num_graphs > 1 and bool(unsorted | (owner != batch[edge_index[1]]).any()):
            raise ValueError("`batch.batch` must be sorted, and no edge may join two graphs.")
        for key in edge_keys or ():
            if key not in data:
                raise ValueError(f"`edge_keys` names {key!r}, but the batch has only {sorted(data.keys())}.")

        counts: dict[Owner, Tensor] = {"node": batch.bincount(minlength=num_graphs)}
        counts |= {"edge": owner.bincount(minlength=num_graphs), "graph": batch.new_ones(num_graphs)}
        parts = Separation(data, batch, counts, owner, label_key or "y")
        parts.read(edge_keys)
        adjacency = adjacency_values(data, edge_index)
        graphs = cls(
            edge_index,
            batch,
            pointers(counts["node"]),
            parts.rows["node"],
            parts.rows["edge"] | ({} if adjacency is None else {_ADJ_VALUES: adjacency}),
            parts.rows["graph"],
            parts.other,
            next(c for c in type(data).__mro__ if not issubclass(c, Batch) and issubclass(c, Data)),
            None if adjacency is None else adjacency_layout(data),
            torch.arange(num_edges, device=batch.device),
            edge_keys or (),
            parts.irregular,
            "edge_index" in data,
            torch.arange(num_nodes, device=batch.device),
        )
        return graphs._sorted_by_graph(owner, interleaved)

    @classmethod
    def _from_typed(cls, data: HeteroData) -> Self:
        flat = Flattening(data)
        ptr, owner = pointers(flat.batch.bincount(minlength=flat.num_graphs)), flat.batch[flat.edge_index[0]]
        if bool((owner != flat.batch[flat.edge_index[1]]).any()):
            raise ValueError("No edge may join two graphs of the batch.")
        graphs = cls(
            *(flat.edge_index, flat.batch, ptr, flat.node, flat.edge, flat.graph, flat.other),
            adjacency=flat.adjacency,
            has_edge_index=flat.adjacency is None,
            edge_ids=torch.arange(len(owner), device=ptr.device),
            node_ids=torch.arange(len(flat.batch), device=ptr.device),
            irregular=Irregular(listed=flat.listed),
            types=flat.types,
        )
        return graphs._sorted_by_graph(owner, interleaved=flat.num_graphs > 1)

    def _sorted_by_graph(self, graph_of_edge: Tensor, interleaved: bool) -> Self:
        graphs = self
        if interleaved:
            order = self.batch.argsort(stable=True)
            edge_index, node = order.argsort()[self.edge_index], _rows(self.node, order)
            graphs = replace(self, edge_index=edge_index, batch=self.batch[order], node=node, node_ids=order)
        if len(self) > 1 and bool((graph_of_edge.diff() < 0).any()):
            return graphs._with_edges(graph_of_edge.argsort(stable=True))
        return graphs

    @property
    def origins(self) -> list[Tensor | None]:
        """What says which part of the user's batch these graphs are."""
        return [self.node_ids, self.edge_ids, *self.graph.values()]

    def afresh(self) -> Self:
        """For graphs that are cached: dense values that are built of these lazy features do not stay with them."""
        lazy = {name: value.clone() for name, value in self.node.items() if isinstance(value, LazyMatrix)}
        return self.with_attributes("node", **lazy) if lazy else self

    def anonymous(self) -> Self:
        """Without the positions in the user's batch, which copies have no use for."""
        return replace(self, edge_ids=None, node_ids=None)

    def concat(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        sizes = torch.cat([part.ptr.diff() for part in parts])
        offsets = pointers(torch.tensor([part.num_nodes for part in parts], device="cpu")).tolist()[:-1]
        edges = [part.edge_index + offset for part, offset in zip(parts, offsets, strict=True)]
        return replace(
            self.anonymous(),
            edge_index=torch.cat(edges, 1),
            batch=torch.repeat_interleave(sizes),
            ptr=pointers(sizes),
            node={key: torch.cat([part.node[key] for part in parts]) for key in self.node},
            edge={key: torch.cat([part.edge[key] for part in parts]) for key in self.edge},
            graph={key: torch.cat([part.graph[key] for part in parts]) for key in self.graph},
            irregular=self.irregular.concat([part.irregular for part in others]),
        )

    def is_like(self, other: Self) -> bool:
        """Whether both have the same attributes with the same owners, as :meth:`concat` needs."""
        same_keys = all(mine.keys() == theirs.keys() for mine, theirs in zip(self._groups, other._groups, strict=True))
        return same_keys and self.irregular.rules == other.irregular.rules

    def __len__(self) -> int:
        return len(self.ptr) - 1

    @property
    def num_nodes(self) -> int:
        return len(self.batch)

    @property
    def num_edges(self) -> int:
        return self.edge_index.size(1)

    @property
    def device(self) -> torch.device:
        return self.batch.device

    @cached_property
    def edge_batch(self) -> Tensor:
        """The graph of each edge."""
        return self.batch.index_select(0, self.edge_index[0])

    @cached_property
    def edge_ptr(self) -> Tensor:
        return torch.searchsorted(self.edge_batch, torch.arange(len(self) + 1, device=self.device))

    def with_attributes(self, owner: Owner, **values: Tensor) -> Self:
        """With attributes added or replaced."""
        return replace(self, **{owner: getattr(self, owner) | values})

    @property
    def _groups(self) -> tuple[dict[str, Any], ...]:
        return self.node, self.edge, self.graph, self.irregular.ragged, self.irregular.listed, self.other

    @property
    def names(self) -> set[str]:
        """The keys of the batch."""
        ptrs = {ptr_key(name) for name, rule in self.irregular.rules.items() if rule.has_ptr}
        return ptrs | {self.irregular.key_of(name) for group in self._groups for name in group}

    def keeping(self, names: Container[str]) -> Self:
        """With these attributes alone, so that no other is copied."""
        node, edge, graph, other = (
            self.irregular.among(g, names) for g in (self.node, self.edge, self.graph, self.other)
        )
        return replace(self, node=node, edge=edge, graph=graph, other=other, irregular=self.irregular.keeping(names))

    @property
    def sizes(self) -> Tensor:
        """Nodes plus edges of each graph: what it costs in a chunk."""
        return self.ptr.diff() + self.edge_ptr.diff()

    def with_edges(self, edges: Tensor) -> Self:
        """Only these edges, in this order; they must stay grouped by graph."""
        return self._with_edges(edges)._renumbered("edge", self, edges)

    def _with_edges(self, edges: Tensor) -> Self:
        return replace(self, edge_index=self.edge_index.gather(1, edges.expand(2, -1)), **self._of_edges(edges))

    def _of_edges(self, edges: Tensor) -> dict[str, Any]:
        edge_ids = None if self.edge_ids is None else self.edge_ids.index_select(0, edges)
        return {"edge": _rows(self.edge, edges), "edge_ids": edge_ids}

    def graph_of(self, owner: str) -> Tensor:
        if owner == "graph":
            return torch.arange(len(self), device=self.device)
        return self.batch if owner == "node" else self.edge_batch

    def _ptr_of(self, owner: str) -> Tensor:
        return self.ptr if owner == "node" else self.edge_ptr

    def _renumbered(self, what: Literal["node", "edge"], source: "Graphs", kept: Tensor) -> Self:
        """Follow the nodes or edges that attributes name. These graphs were made of ``source``'s ``kept`` ones."""
        names = self.irregular.numbering(what)
        if not names:
            return self
        old = kept - source._ptr_of(what)[source.graph_of(what)[kept]]
        renumber = Renumbering(self.graph_of(what), self._ptr_of(what), old)
        groups: dict[str, Any] = {owner: dict(getattr(self, owner)) for owner in ("node", "edge", "graph")}
        for owner, group in groups.items():
            for name in group.keys() & names:
                group[name], intact = renumber(group[name], self.graph_of(owner))
                if what == "edge" and not bool(intact.all()):
                    raise ValueError(
                        f"`{name}` names an edge that a perturbation deletes, and nothing can take its place. Let "
                        "the model compute it from `edge_index`, or leave `ModelAdapter(directed=...)` off."
                    )
        return replace(self, irregular=renumber_ragged(self.irregular, names, renumber), **groups)

    def by_destination(self) -> Self:
        """With the edges sorted by destination and then by source, as the entries of ``adj_t`` are."""
        keys = torch.add(self.edge_index[0], self.edge_index[1], alpha=self.num_nodes)
        return self.with_edges(keys.argsort(stable=True)) if bool((keys[1:] < keys[:-1]).any()) else self

    def gather(self, graphs: Tensor, nodes: Tensor, batch: Tensor, edges: Tensor, ends: Tensor) -> Self:
        """New graphs made of the given graphs, nodes and edges; ``batch`` and ``ends`` are theirs."""
        return self._gathered(graphs, nodes, batch, edges, ends)._renumbered("node", self, nodes)

    def _gathered(self, graphs: Tensor, nodes: Tensor, batch: Tensor, edges: Tensor, ends: Tensor) -> Self:
        gathered = replace(
            self,
            edge_index=ends,
            batch=batch,
            ptr=torch.searchsorted(batch, torch.arange(len(graphs) + 1, device=self.device)),
            node=_rows(self.node, nodes),
            node_ids=None if self.node_ids is None else self.node_ids.index_select(0, nodes),
            graph={key: value.index_select(0, graphs) for key, value in self.graph.items()},
            irregular=self.irregular.select(graphs),
            **self._of_edges(edges),
        )
        return gathered._renumbered("edge", self, edges)

    def edges_in(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """The edges of the listed graphs, and for each the position of its graph in the list."""
        return ranges(self.edge_ptr[graphs], self.edge_ptr.diff()[graphs])

    def select(self, graphs: Tensor, edges: tuple[Tensor, Tensor] | None = None) -> Self:
        """The listed graphs, repeats allowed, with all their edges or a part of :meth:`edges_in`."""
        sizes = self.ptr.diff().index_select(0, graphs)
        starts = self.ptr.index_select(0, graphs)
        nodes, batch = ranges(starts, sizes)
        kept, owner = self.edges_in(graphs) if edges is None else edges
        shift = (pointers(sizes)[:-1] - starts).index_select(0, owner)
        ends = kept.new_empty(2, len(kept))
        for side, out in zip(self.edge_index, ends, strict=True):
            torch.index_select(side, 0, kept, out=out).add_(shift)
        selected = self._gathered(graphs, nodes, batch, kept, ends)
        vars(selected)["edge_batch"] = owner  # known already
        return selected

    def part(self, run: slice) -> Self:
        """Consecutive graphs."""
        whole = run.stop - run.start == len(self)
        return self if whole else self.select(torch.arange(run.start, run.stop, device=self.device))

    def with_nodes(self, keep: Tensor) -> Self:
        """Only these nodes, and the edges among them."""
        nodes = keep.nonzero().flatten()
        edges = keep[self.edge_index].all(0).nonzero().flatten()
        ends = (keep.cumsum(0) - 1)[self.edge_index[:, edges]]
        return self.gather(torch.arange(len(self), device=self.device), nodes, self.batch[nodes], edges, ends)

    def to_data(self) -> Batch:
        """The batch as the user's model expects it, and as PyG would collate these graphs."""
        graphs = self if self.adjacency is None else self.by_destination()
        if self.types is not None:
            rows, shared = self.node | graphs.edge, self.graph | self.irregular.listed | self.other
            data = self.types.collate(graphs.edge_index, self.batch, len(self), rows, shared)
            return data if self.adjacency is None else with_matrices(data, self.adjacency)
        ptrs = {"node": self.ptr, "edge": self.edge_ptr, "graph": torch.arange(len(self) + 1, device=self.device)}
        collation = Collation(graphs.irregular, ptrs)
        for owner, ptr in ptrs.items():
            for name, rows in getattr(graphs, owner).items():
                collation.add(name, rows, ptr)
        if self.has_edge_index or self.adjacency is None:
            collation.add("edge_index", graphs.edge_index, self.edge_ptr)
            collation.offsets["edge_index"] = self.ptr[:-1]
        if self.adjacency is not None:
            values = graphs.edge[_ADJ_VALUES]
            collation.values["adj_t"] = adjacency_of(graphs.edge_index, values, (self.num_nodes,) * 2, self.adjacency)
        collation.values |= self.other | {"batch": self.batch, "ptr": self.ptr}
        return collation.finish(self.data_class, self.num_nodes)


AnyGraphs = TypeVar("AnyGraphs", bound=Graphs)
