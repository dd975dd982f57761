"""The ids of a batch's evaluated nodes, graphs or links."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._compat import edge_type_of
from ..data import Column, read_column, take
from ..model import Rows, task_of

IdKey = str | Mapping[str, str] | None
"""The attribute with the ids, or one for each node type."""


def link_nodes(found: Rows) -> list[tuple[Any, str | None, Tensor]] | None:
    """For each end of the evaluated links: its nodes' store, their type, and their places in it."""
    store, edge_type = found.store, edge_type_of(found.store)
    links = store["edge_label_index"] if "edge_label_index" in store else store.get("edge_index")
    if links is None or links.size(1) != found.num_rows:
        return None
    types = (edge_type[0], edge_type[2]) if edge_type else (None, None)
    ends = links[:, found.rows].cpu()
    return [(store if kind is None else found.graph[kind], kind, own) for kind, own in zip(types, ends, strict=True)]


def belongs_to_links(found: Rows, key: str) -> bool:
    """Where a graph has as many nodes as links, the name tells, as it does for PyG."""
    if key not in found.store or edge_type_of(found.store):
        return key in found.store
    size = len(read_column(found.store, key, "id_key"))
    return size == found.num_rows and (size != found.store.num_nodes or "edge" in key or "link" in key)


def column_of(store: Any, key: str, size: int, option: str) -> Column:
    column = read_column(store, key, option)
    if len(column) != size:
        raise ValueError(f"`{option}` names {key!r}, which has {len(column):,} values for {size:,} items.")
    return column


def _checked_ids(store: Any, key: str, size: int) -> Column:
    ids = column_of(store, key, size, "id_key")
    if isinstance(ids, Tensor) and (ids.is_floating_point() or ids.dtype == torch.bool):
        raise TypeError(f"`id_key` names {key!r}, which holds {ids.dtype}. Ids are integers, strings or dates.")
    return ids.long() if isinstance(ids, Tensor) else ids


def node_ids(store: Any, node_type: str | None, id_key: IdKey, first_number: int = 0) -> Column:
    """Of all nodes in the store. Without ``id_key`` they are ``n_id``, or else the nodes' numbers."""
    if isinstance(id_key, Mapping):
        if node_type not in id_key:
            raise ValueError(f"`id_key` has no attribute for the node type {node_type!r}, only for {list(id_key)}.")
        id_key = id_key[str(node_type)]
    if id_key is None and "n_id" not in store:
        return torch.arange(store.num_nodes) + first_number
    if id_key is not None and node_type is not None and id_key not in store:
        raise ValueError(
            f"The {node_type!r} nodes have no {id_key!r}, only {sorted(store.keys())}. Give an attribute for each "
            f"node type: `id_key={{{node_type!r}: ..., ...}}`."
        )
    return _checked_ids(store, id_key or "n_id", store.num_nodes)


def node_type_of(data: Data | HeteroData, store: Any) -> str | None:
    return next((kind for kind in getattr(data, "node_types", ()) if data[kind] is store), None)


def item_ids(found: Rows, id_key: IdKey, first_number: int = 0) -> list[Column]:
    """Of the evaluated rows: one column, or two for a link's ends. Items without ids count from ``first_number``."""
    rows, store = found.rows.cpu(), found.store
    if found.adapter.level == "node":
        return [take(node_ids(store, node_type_of(found.graph, store), id_key, first_number), rows)]
    if found.adapter.level == "graph":
        if isinstance(id_key, Mapping):
            raise ValueError("The items are graphs, so `id_key` is one attribute, not one for each node type.")
        return [rows + first_number if id_key is None else take(_checked_ids(store, id_key, found.num_rows), rows)]
    if isinstance(id_key, str) and belongs_to_links(found, id_key):
        return [take(_checked_ids(store, id_key, found.num_rows), rows)]
    ends = link_nodes(found)
    if ends is None:
        raise ValueError(
            "The model chooses its own links, so their ends are unknown. Put them into `edge_label_index`, or name "
            "an attribute with an id for each link as `id_key`."
        )
    return [take(node_ids(nodes, kind, id_key, first_number), places) for nodes, kind, places in ends]


def candidate_ids(found: Rows, columns: int, id_key: IdKey) -> Column | None:
    """What the columns of a ranking's ``[queries, candidates]`` output stand for, if they are nodes."""
    if not task_of(found.adapter).has_queries or columns == 1:
        return None
    stores = [store for store in found.graph.node_stores if store.num_nodes == columns]
    if not stores:
        return None
    stores = [store for store in stores if store is not found.store] or stores
    if len(stores) > 1:
        raise ValueError(
            f"Several node types have {columns} nodes, so it is unknown which the output's columns are. Score the "
            "links of an `edge_label_index` instead."
        )
    return node_ids(stores[0], node_type_of(found.graph, stores[0]), id_key)
