"""The ids of a batch's evaluated nodes, graphs or links."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._compat import edge_type_of
from ..data import Column, read_column, take
from ..graph import EVENTS, cut_of, num_given_links, numbers_in_whole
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


def _in_whole(graph: Any, store: Any, key: str) -> Any:
    """The whole graph's store of the same type, if it is known and has this attribute."""
    whole = None if (cut := cut_of(graph)) is None else cut.origin.store(edge_type_of(store))
    return whole if whole is not None and key in whole else None


def _whole_column(graph: Any, whole: Any, key: str, option: str) -> Column:
    cut = cut_of(graph)
    assert cut is not None
    return cut.origin.kept((edge_type_of(whole), key), lambda: read_column(whole, key, option))


def _is_of_links(key: str, size: int, num_links: int, store: Any) -> bool:
    """Where a graph has as many nodes as links, the name tells, as it does for PyG."""
    return size == num_links and (
        bool(edge_type_of(store)) or size != store.num_nodes or "edge" in key or "link" in key
    )


def link_values(found: Rows, key: str, option: str) -> Column | None:
    """For the evaluated links, if the attribute is theirs. A drawn negative has the value of a given link."""
    store, rows, cut = found.store, found.rows.cpu(), cut_of(found.graph)
    given, whole = num_given_links(store), _in_whole(found.graph, store, key)
    if cut is not None and cut.origin.num_links and given and whole is not None:
        column = _whole_column(found.graph, whole, key, option)
        is_theirs = _is_of_links(key, len(column), cut.origin.num_links, whole)
        return take(column, store["input_id"].cpu()[rows % given]) if is_theirs else None
    if key not in store:
        return None
    column = read_column(store, key, option)
    if EVENTS in store and given:
        return take(column, rows % given) if len(column) == given else None
    if edge_type_of(store):
        return take(column_of(store, key, found.num_rows, option), rows)
    return take(column, rows) if _is_of_links(key, len(column), found.num_rows, store) else None


def column_of(store: Any, key: str, size: int, option: str) -> Column:
    return _of_size(read_column(store, key, option), key, size, option)


def _of_size(column: Column, key: str, size: int, option: str) -> Column:
    if len(column) != size:
        raise ValueError(f"`{option}` names {key!r}, which has {len(column):,} values for {size:,} items.")
    return column


def has_node_values(graph: Any, store: Any, key: str) -> bool:
    return key in store or _in_whole(graph, store, key) is not None


def node_values(graph: Any, store: Any, key: str, places: Tensor, option: str) -> Column:
    """Of the nodes at these places. What a sampler cannot cut, such as strings, is looked up in the whole graph."""
    whole, numbers = _in_whole(graph, store, key), numbers_in_whole(graph, store)
    if whole is not None and numbers is not None and not isinstance(whole[key], Tensor):
        column = _of_size(_whole_column(graph, whole, key, option), key, whole.num_nodes, option)
        return take(column, numbers.cpu()[places])
    column = read_column(store, key, option)
    is_sampled = "n_id" in store and any("input_id" in each for each in graph.stores)
    if is_sampled and hasattr(store[key], "isna"):  # PyG hands a pandas column on uncut
        return take(column, store["n_id"].cpu()[places])
    is_by_number = EVENTS in store and len(column) >= store.num_nodes
    return take(column if is_by_number else _of_size(column, key, store.num_nodes, option), places)


def _checked_ids(ids: Column, key: str) -> Column:
    if isinstance(ids, Tensor) and (ids.is_floating_point() or ids.dtype == torch.bool):
        raise TypeError(f"`id_key` names {key!r}, which holds {ids.dtype}. Ids are integers, strings or dates.")
    return ids.long() if isinstance(ids, Tensor) else ids


def node_ids(graph: Any, store: Any, places: Tensor, id_key: IdKey, first_number: int = 0) -> Column:
    """Of the nodes at these places. Without ``id_key`` they are ``n_id``, or else the nodes' numbers."""
    node_type = node_type_of(graph, store)
    if isinstance(id_key, Mapping):
        if node_type not in id_key:
            raise ValueError(f"`id_key` has no attribute for the node type {node_type!r}, only for {list(id_key)}.")
        id_key = id_key[str(node_type)]
    if id_key is None and "n_id" not in store:
        return places + first_number
    if id_key is not None and node_type is not None and not has_node_values(graph, store, id_key):
        raise ValueError(
            f"The {node_type!r} nodes have no {id_key!r}, only {sorted(store.keys())}. Give an attribute for each "
            f"node type: `id_key={{{node_type!r}: ..., ...}}`."
        )
    return _checked_ids(node_values(graph, store, id_key or "n_id", places, "id_key"), id_key or "n_id")


def node_type_of(data: Data | HeteroData, store: Any) -> str | None:
    return next((kind for kind in getattr(data, "node_types", ()) if data[kind] is store), None)


def item_ids(found: Rows, id_key: IdKey, first_number: int = 0) -> list[Column]:
    """Of the evaluated rows: one column, or two for a link's ends. Items without ids count from ``first_number``."""
    rows, store = found.rows.cpu(), found.store
    if found.adapter.level == "node":
        return [node_ids(found.graph, store, rows, id_key, first_number)]
    if found.adapter.level == "graph":
        if isinstance(id_key, Mapping):
            raise ValueError("The items are graphs, so `id_key` is one attribute, not one for each node type.")
        if id_key is None:
            return [rows + first_number]
        return [take(_checked_ids(column_of(store, id_key, found.num_rows, "id_key"), id_key), rows)]
    if isinstance(id_key, str) and (own := link_values(found, id_key, "id_key")) is not None:
        return [_checked_ids(own, id_key)]
    ends = link_nodes(found)
    if ends is None:
        raise ValueError(
            "The model chooses its own links, so their ends are unknown. Put them into `edge_label_index`, or name "
            "an attribute with an id for each link as `id_key`."
        )
    return [node_ids(found.graph, nodes, places, id_key, first_number) for nodes, _, places in ends]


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
    return node_ids(found.graph, stores[0], torch.arange(columns), id_key)
