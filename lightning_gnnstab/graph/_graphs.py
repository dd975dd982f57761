"""A batch of graphs as plain tensors, with the algebra that cuts and stacks it."""

import copy
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from .._compat import empty_batch, record_collation
from ..numerics import pointers, ranges
from ._attributes import Owner, owner_of
from ._batches import check_homogeneous, count_graphs, detached, edges_of
from ._lazy import gather_rows

_REBUILT = ("edge_index", "adj_t", "batch", "ptr", "num_nodes", "batch_size", "input_id")
_ADJ_VALUES = "adj_t"


def _is_pointer(key: str, value: Tensor) -> bool:
    """Whether PyG's collation added node offsets to this graph attribute."""
    return "index" in key and value.dtype == torch.long


@dataclass(frozen=True)
class Graphs:
    """Graphs whose nodes, and whose edges, lie side by side in the order of the graphs.

    ``node``, ``edge`` and ``graph`` hold the attributes with one row for each; ``other`` is passed on as it is.
    """

    edge_index: Tensor
    batch: Tensor
    ptr: Tensor
    node: dict[str, Tensor]
    edge: dict[str, Tensor]
    graph: dict[str, Tensor]
    other: dict[str, Any]
    data_class: type[Data] = Data
    adjacency: torch.layout | None = None
    """The layout of ``adj_t``, if the model expects one."""
    edge_ids: Tensor | None = None
    """The position of each edge in the user's batch, while it has one."""
    edge_keys: tuple[str, ...] = ()
    """The edge attributes that the user named as such."""

    @classmethod
    def from_data(cls, data: Data, edge_keys: tuple[str, ...] | None = None, label_key: str | None = None) -> Self:
        check_homogeneous(data)
        edge_index = detached(edges_of(data))
        num_graphs, num_nodes, num_edges = count_graphs(data), data.num_nodes, edge_index.size(1)
        batch = detached(data.batch) if "batch" in data else edge_index.new_zeros(num_nodes)
        if num_edges and not 0 <= int(edge_index.min()) <= int(edge_index.max()) < num_nodes:
            raise ValueError(f"`edge_index` names nodes outside 0 to {num_nodes - 1}.")
        owner = batch[edge_index[0]]
        if num_graphs > 1 and bool((batch.diff() < 0).any() | (owner != batch[edge_index[1]]).any()):
            raise ValueError("`batch.batch` must be sorted, and no edge may join two graphs.")
        ptr = pointers(torch.bincount(batch, minlength=num_graphs))
        for key in edge_keys or ():
            if key not in data:
                raise ValueError(f"`edge_keys` names {key!r}, but the batch has only {sorted(data.keys())}.")

        sizes: dict[Owner, int] = {"node": num_nodes, "edge": num_edges, "graph": num_graphs}
        groups: dict[Owner | None, dict[str, Any]] = {"node": {}, "edge": {}, "graph": {}, None: {}}
        for key, value in data.items():
            if key not in _REBUILT and not isinstance(value, list):
                group = owner_of(data, key, sizes, edge_keys, label_key or "y")
                value = detached(value) if isinstance(value, Tensor) else value
                if group == "graph" and _is_pointer(key, value):
                    value = value - ptr[:-1].view(-1, *[1] * (value.dim() - 1))
                groups[group][key] = value
        adjacency = None if "edge_index" in data else data.adj_t.layout
        if adjacency is not None:
            groups["edge"][_ADJ_VALUES] = detached(data.adj_t).to_sparse_coo().coalesce().values()
        data_class = next(c for c in type(data).__mro__ if not issubclass(c, Batch) and issubclass(c, Data))
        node, edge, graph, other = groups.values()
        edge_ids = torch.arange(num_edges, device=batch.device)
        graphs = cls(edge_index, batch, ptr, node, edge, graph, other, data_class, adjacency, edge_ids, edge_keys or ())
        if num_graphs > 1 and bool((owner.diff() < 0).any()):
            return graphs.with_edges(owner.argsort(stable=True))
        return graphs

    def concat(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        sizes = torch.cat([part.ptr.diff() for part in parts])
        offsets = pointers(torch.tensor([part.num_nodes for part in parts])).tolist()[:-1]
        edges = [part.edge_index + offset for part, offset in zip(parts, offsets, strict=True)]
        return replace(
            self,
            edge_ids=None,
            edge_index=torch.cat(edges, 1),
            batch=torch.repeat_interleave(sizes),
            ptr=pointers(sizes),
            node={key: torch.cat([part.node[key] for part in parts]) for key in self.node},
            edge={key: torch.cat([part.edge[key] for part in parts]) for key in self.edge},
            graph={key: torch.cat([part.graph[key] for part in parts]) for key in self.graph},
        )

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
    def names(self) -> set[str]:
        return {*self.node, *self.edge, *self.graph, *self.other}

    def keeping(self, names: Container[str]) -> Self:
        """With these attributes alone, so that no other is copied."""
        groups = (self.node, self.edge, self.graph)
        node, edge, graph = ({key: value for key, value in group.items() if key in names} for group in groups)
        return replace(self, node=node, edge=edge, graph=graph, edge_ids=None)

    @property
    def sizes(self) -> Tensor:
        """Nodes plus edges of each graph: what it costs in a chunk."""
        return self.ptr.diff() + self.edge_ptr.diff()

    def with_edges(self, edges: Tensor) -> Self:
        """Only these edges, in this order; they must stay grouped by graph."""
        return replace(self, edge_index=self.edge_index.gather(1, edges.expand(2, -1)), **self._of_edges(edges))

    def _of_edges(self, edges: Tensor) -> dict[str, Any]:
        edge_ids = None if self.edge_ids is None else self.edge_ids.index_select(0, edges)
        return {"edge": {key: gather_rows(value, edges) for key, value in self.edge.items()}, "edge_ids": edge_ids}

    def by_destination(self) -> Self:
        """With the edges sorted by destination and then by source, as the entries of ``adj_t`` are."""
        keys = torch.add(self.edge_index[0], self.edge_index[1], alpha=self.num_nodes)
        return self.with_edges(keys.argsort(stable=True)) if bool((keys[1:] < keys[:-1]).any()) else self

    def gather(self, graphs: Tensor, nodes: Tensor, batch: Tensor, edges: Tensor, ends: Tensor) -> Self:
        """New graphs made of the given graphs, nodes and edges; ``batch`` and ``ends`` are theirs."""
        return replace(
            self,
            edge_index=ends,
            batch=batch,
            ptr=torch.searchsorted(batch, torch.arange(len(graphs) + 1, device=self.device)),
            node={key: gather_rows(value, nodes) for key, value in self.node.items()},
            graph={key: value.index_select(0, graphs) for key, value in self.graph.items()},
            **self._of_edges(edges),
        )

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
        selected = self.gather(graphs, nodes, batch, kept, ends)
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
        """The batch as the user's model expects it."""
        graphs = self if self.adjacency is None else self.by_destination()
        node, edge, graph = graphs.node, dict(graphs.edge), dict(graphs.graph)
        pointing = [key for key, value in graph.items() if _is_pointer(key, value)]
        for key in pointing:
            graph[key] = graph[key] + self.ptr[:-1].view(-1, *[1] * (graph[key].dim() - 1))
        if self.adjacency is None:
            edge["edge_index"] = graphs.edge_index
        else:
            entries, size = (graphs.edge_index.flip(0), edge[_ADJ_VALUES]), (self.num_nodes, self.num_nodes)
            adj_t = torch.sparse_coo_tensor(*entries, size, is_coalesced=True, check_invariants=False)
            edge[_ADJ_VALUES] = adj_t.to_sparse(layout=self.adjacency)

        data = copy.copy(empty_batch(self.data_class))  # type: ignore[arg-type]
        for key, value in (self.other | graph | node | edge | {"batch": self.batch, "ptr": self.ptr}).items():
            data[key] = value
        data.num_nodes = self.num_nodes
        ptr, edge_ptr, each = self.ptr, self.edge_ptr, torch.arange(len(self) + 1, device=self.device)
        slices = dict.fromkeys(node, ptr) | dict.fromkeys(edge, edge_ptr) | dict.fromkeys(graph, each)
        record_collation(data, slices, {key: ptr[:-1] if key in (*pointing, "edge_index") else None for key in slices})
        return data
