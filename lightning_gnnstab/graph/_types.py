"""Heterogeneous graphs as one list of nodes and one of edges, and the way back to ``HeteroData``.

Each type's attributes become attributes of all nodes or edges, under a name with the type in it. The rows of the other
types repeat the first one and are never read, so cutting and stacking need not know of types.
"""

import copy
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from .._compat import empty_batch, record_typed_collation
from ..numerics import pointers
from ._batches import (
    TRIPLET_KEYS,
    Layout,
    adjacency_layout,
    adjacency_of,
    adjacency_values,
    asking_store,
    count_graphs,
    device_of_batch,
    edges_of,
    without,
)
from .collation import REBUILT
from .lazy import detached, take_rows

NODE_TYPE, EDGE_TYPE = "type of node", "type of edge"
_SEED_TIME = "time of seed"
EdgeType = tuple[str, str, str]


@dataclass(frozen=True, eq=False)
class Types:
    node_types: tuple[str, ...]
    edge_types: tuple[EdgeType, ...]
    relations: tuple[int, ...]
    """For each edge type, a number that it shares with its reverse."""
    names: dict[tuple[Any, str], str]
    """By type and key, the name of the attribute of all nodes or edges."""
    constants: dict[Any, dict[str, Any]]
    """By type, what has no row for each of its nodes or edges."""
    timed: tuple[str, ...]
    """The node types that have a sampler's ``seed_time``, with a row for each subgraph."""
    data_class: type[HeteroData]

    def merged(self, rows: dict[str, Tensor], key: str) -> Tensor:
        """One flag for each of the nodes or edges whose attributes ``rows`` holds; false in types without the key."""
        numbers, kinds = (rows[NODE_TYPE], self.node_types) if NODE_TYPE in rows else (rows[EDGE_TYPE], self.edge_types)
        named = {number: self.names[kind, key] for number, kind in enumerate(kinds) if (kind, key) in self.names}
        for name in (name for name in named.values() if rows[name].numel() != len(numbers)):
            raise ValueError(f"{name} must have one flag in each row; it has {list(rows[name].shape[1:])}.")
        return torch.stack([(numbers == number) & (rows[name].flatten() > 0) for number, name in named.items()]).any(0)

    def numbers_within(self, node_type: Tensor) -> Tensor:
        """``[nodes]``: each node's number among those of its type."""
        order, starts = node_type.argsort(stable=True), pointers(node_type.bincount(minlength=len(self.node_types)))
        return order.argsort() - starts[node_type]

    def collate(
        self, edge_index: Tensor, batch: Tensor, num_graphs: int, rows: dict[str, Tensor], shared: dict[str, Any]
    ) -> Batch:
        """``rows`` are the attributes of nodes and edges, and ``shared`` those of the graphs or of none."""
        data = copy.copy(empty_batch(self.data_class))  # type: ignore[arg-type]
        local, bounds = self.numbers_within(rows[NODE_TYPE]), torch.arange(num_graphs + 1, device=batch.device)
        members: dict[Any, Tensor] = {}
        ptrs: dict[Any, Tensor] = {}
        for number, node_type in enumerate(self.node_types):
            members[node_type] = nodes = (rows[NODE_TYPE] == number).nonzero().flatten()
            store = data[node_type]
            store.batch, store.num_nodes = batch[nodes], len(nodes)
            store.ptr = ptrs[node_type] = torch.searchsorted(store.batch, bounds)
        for number, edge_type in enumerate(self.edge_types):
            members[edge_type] = edges = (rows[EDGE_TYPE] == number).nonzero().flatten()
            data[edge_type].edge_index = local[edge_index[:, edges]]
            ptrs[edge_type] = torch.searchsorted(batch[edge_index[0, edges]], bounds)
        slices: dict[Any, Any] = {kind: {"edge_index": ptrs[kind]} for kind in self.edge_types}
        slices |= {kind: {} for kind in self.node_types}
        for (kind, key), name in self.names.items():
            data[kind][key], slices[kind][key] = take_rows(rows[name], members[kind]), ptrs[kind]
        for kind, values in self.constants.items():
            data[kind].update(values)
        for node_type in self.timed:
            data[node_type].seed_time = shared[_SEED_TIME]
        for key, value in (entry for entry in shared.items() if entry[0] != _SEED_TIME):
            data[key] = value
            if isinstance(value, Tensor) and value.shape[:1] == (num_graphs,):
                slices[key] = bounds
        record_typed_collation(data, slices, ptrs)
        return data


def is_about_links(key: str, value: Any, store: Any) -> bool:
    """Whether an attribute has a row for each link in ``edge_label_index``, and not for each edge or node."""
    if "edge_label_index" not in store or key == "edge_index" or not isinstance(value, Tensor) or not value.dim():
        return False
    fits = len(value) == store["edge_label_index"].size(-1)
    edges = store["edge_index"].size(1) if "edge_index" in store else None
    return key == "edge_label_index" or (fits and (key.startswith("edge_label") or len(value) != edges))


def _are_reverses(data: HeteroData, first: EdgeType, second: EdgeType, is_only_pair: bool) -> bool:
    """By their names, as ``ToUndirected`` gives them, or else by their edges."""
    if (first[0], first[2]) != (second[2], second[0]):
        return False
    if second[1] in (first[1], f"rev_{first[1]}") or first[1] == f"rev_{second[1]}":
        return True
    if is_only_pair and any("n_id" in store for store in data.node_stores):  # a sampler breaks the symmetry
        return True
    there, back = data[first].edge_index, data[second].edge_index.flip(0)
    if there.shape != back.shape or not there.numel():
        return False
    return torch.equal(*(((ends[0] << 32) + ends[1]).sort().values for ends in (there, back)))


def _relations(data: HeteroData, edge_types: list[EdgeType]) -> tuple[int, ...]:
    relations, paired = list(range(len(edge_types))), set[int]()
    pairs = list(combinations(enumerate(edge_types), 2))
    for (i, first), (j, second) in sorted(pairs, key=lambda pair: "rev_" not in pair[0][1][1] + pair[1][1][1]):
        between = sum({kind[0], kind[2]} == {first[0], first[2]} for kind in edge_types)
        if not paired & {i, j} and _are_reverses(data, first, second, between == 2 and first[0] != first[2]):
            relations[j], paired = i, paired | {i, j}
    return tuple(relations)


def _with_edge_lists(data: HeteroData) -> tuple[HeteroData, Layout | None]:
    """Each ``adj_t`` as an ``edge_index`` and a value for each edge, and the layout that they had."""
    stores = [store for store in data.edge_stores if "adj_t" in store or "edge_index" in store]
    if not any("adj_t" in store for store in stores):
        return data, None
    layout, *others = {None if "edge_index" in store else adjacency_layout(store) for store in stores}
    if layout is None or others:
        raise NotImplementedError(
            "Heterogeneous explanations need an `edge_index` in every edge type, or in every one a sparse `adj_t` of "
            "the same kind."
        )
    data = copy.copy(data)
    for store in (store for store in data.edge_stores if "adj_t" in store):
        edges = edges_of(store)
        store.adj_t, store.edge_index = adjacency_values(store, edges), edges
    return data, layout


def with_matrices(data: HeteroData, layout: Layout) -> HeteroData:
    """The way back, in place."""
    for (source, _, destination), store in data.edge_items():
        if "adj_t" in store:
            shape = data[destination].num_nodes, data[source].num_nodes
            store.adj_t = adjacency_of(store.pop("edge_index"), store.adj_t, shape, layout)
    return data


class Flattening:
    """A ``HeteroData`` in the order of its types: first all nodes of one type, then those of the next."""

    def __init__(self, data: HeteroData) -> None:
        self._device = device_of_batch(data)
        self._names: dict[tuple[Any, str], str] = {}
        self._constants: dict[Any, dict[str, Any]] = {}
        data, self.adjacency = _with_edge_lists(data)
        self._check(data)
        is_asked = asking_store(data) is not None
        timed = {k: s["seed_time"] for k, s in data.node_items() if is_asked and "seed_time" in s and "batch" in s}
        data = without(data, (*TRIPLET_KEYS, *["seed_time"] * bool(timed))) if is_asked else data
        nodes, edges = dict(data.node_items()), {kind: s for kind, s in data.edge_items() if "edge_index" in s}
        sizes = {kind: store.num_nodes for kind, store in nodes.items()}
        self.node = self._rows(data, sizes, NODE_TYPE)
        self.edge = self._rows(data, {kind: store.edge_index.size(1) for kind, store in edges.items()}, EDGE_TYPE)
        for kind, store in data.edge_items():
            self._constants.setdefault(kind, {}).update(self._without_links(store))
        if all("n_id" in store for store in nodes.values()):  # so that a crop is the same in any sampled batch
            self.node["n_id"] = torch.cat([s.n_id for s in nodes.values()]) * len(nodes) + self.node[NODE_TYPE]

        starts = dict(zip(nodes, pointers(torch.tensor(list(sizes.values()))).tolist(), strict=False))
        self.edge_index = torch.cat([self._shifted(data, kind, starts) for kind in edges], 1)
        alone = torch.zeros(1, dtype=torch.long, device=self._device)
        self.batch = torch.cat([store.get("batch", alone.expand(sizes[kind])) for kind, store in nodes.items()])
        self.num_graphs = max(count_graphs(data), int(self.batch.max()) + 1)
        shared = {key: detached(v) if isinstance(v, Tensor) else v for key, v in data.stores[0].items()}
        self.graph = {k: v for k, v in shared.items() if isinstance(v, Tensor) and v.shape[:1] == (self.num_graphs,)}
        self.graph |= {_SEED_TIME: detached(next(iter(timed.values())))} if timed else {}
        is_collated = isinstance(data, Batch)
        self.listed = {
            k: v for k, v in shared.items() if is_collated and isinstance(v, list) and len(v) == data.num_graphs
        }
        self.other = {key: value for key, value in shared.items() if key not in (*self.graph, *self.listed)}
        self.types = Types(
            tuple(nodes),
            tuple(edges),
            _relations(data, list(edges)),
            self._names,
            self._constants,
            tuple(timed),
            next(c for c in type(data).__mro__ if not issubclass(c, Batch) and issubclass(c, HeteroData)),
        )

    @staticmethod
    def _check(data: HeteroData) -> None:
        if not any("edge_index" in store for store in data.edge_stores):
            raise ValueError("No edge type of the batch has an `edge_index`.")
        ends = {end for kind in data.edge_types for end in (kind[0], kind[2])}
        for kind in {*ends, *data.node_types}:
            if kind not in data.node_types or data[kind].num_nodes is None:
                raise ValueError(f"The number of {kind!r} nodes is unknown. Set `data[{kind!r}].num_nodes`.")

    @staticmethod
    def _shifted(data: HeteroData, kind: EdgeType, starts: dict[str, int]) -> Tensor:
        ends = torch.stack(list(detached(data[kind].edge_index)))  # a plain tensor, also of PyG's `EdgeIndex`
        sizes = ends.new_tensor([[data[kind[0]].num_nodes], [data[kind[2]].num_nodes]])
        if bool(((ends < 0) | (ends >= sizes)).any()):
            raise ValueError(f"The `edge_index` of {kind} names nodes that its types do not have.")
        return ends + ends.new_tensor([[starts[kind[0]]], [starts[kind[2]]]])

    @staticmethod
    def _without_links(store: Any) -> dict[str, Tensor]:
        links = {key: value for key, value in store.items() if is_about_links(key, value, store)}
        return {key: value[:, :0] if key == "edge_label_index" else value[:0] for key, value in links.items()}

    def _rows(self, data: HeteroData, sizes: dict[Any, int], type_key: str) -> dict[str, Tensor]:
        counts = torch.tensor(list(sizes.values()), device=self._device)
        types = torch.repeat_interleave(counts)
        within = torch.arange(len(types), device=self._device) - pointers(counts)[types]
        rows = {type_key: types}
        for number, (kind, size) in enumerate(sizes.items()):
            for key, value in data[kind].items():
                if key in REBUILT or is_about_links(key, value, data[kind]):
                    continue
                if isinstance(value, Tensor) and value.shape[:1] == (size,):
                    self._names[kind, key] = name = f"{kind!r}.{key}"
                    value = detached(value) if size else value.new_zeros(1, *value.shape[1:])
                    rows[name] = take_rows(value, within.where(types == number, 0))
                else:
                    self._constants.setdefault(kind, {})[key] = value
        return rows
