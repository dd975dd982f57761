"""The user's own names for nodes, graphs and links: reading them from a batch, and finding them again."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._compat import edge_type_of
from ..model import Rows

if TYPE_CHECKING:
    import pandas as pd

Column = Tensor | list[str]
"""A number or a text for each item."""
IdKey = str | Mapping[str, str] | None
"""The attribute with the ids, or one for each node type."""


def read_column(store: Any, key: str, option: str) -> Column:
    """An attribute as one flat column. A batch holds a list or an array for each of its graphs."""
    if key not in store:
        raise ValueError(f"`{option}` names {key!r}, but these items have only {sorted(store.keys())}.")
    values = store[key]
    if isinstance(values, Tensor):
        if ("index" in key or "batch" in key) and "ptr" in store:
            raise ValueError(f"PyG adds offsets to {key!r} in a batch, because of its name. Rename it.")
        return values.detach().cpu().flatten()
    values = [values] if isinstance(values, str | int) else values
    if isinstance(values, list | tuple) and values and not isinstance(values[0], str) and np.ndim(values[0]):
        values = list(chain.from_iterable(values))
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufb":
        return torch.tensor(values).flatten()
    values = values.flatten().tolist() if isinstance(values, np.ndarray) else list(values)
    if all(isinstance(value, str) for value in values):
        return [str(value) for value in values]
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "iufb":
        kinds = sorted({type(value).__name__ for value in values})
        raise TypeError(f"`{option}` names {key!r}, which must hold only 64-bit numbers or only strings; got {kinds}.")
    return torch.tensor(numbers)


def take(column: Column, rows: Tensor) -> Column:
    return column[rows] if isinstance(column, Tensor) else [column[row] for row in rows.tolist()]


def concatenated(parts: Sequence[Column]) -> Column:
    parts = [part for part in parts if len(part)] or parts[:1]
    tensors = [part for part in parts if isinstance(part, Tensor)]
    if 0 < len(tensors) < len(parts):
        raise TypeError("An attribute holds numbers in some batches and strings in others. Use one kind.")
    return torch.cat(tensors) if tensors else [text for part in parts if isinstance(part, list) for text in part]


def as_array(column: Column) -> np.ndarray:
    return column.numpy(force=True) if isinstance(column, Tensor) else np.array(column, dtype=object)


def link_nodes(data: Data | HeteroData, found: Rows) -> list[tuple[Any, str | None, Tensor]] | None:
    """For each end of the evaluated links: its nodes' store, their type, and their places in it."""
    store, edge_type = found.store, edge_type_of(found.store)
    links = store["edge_label_index"] if "edge_label_index" in store else store.get("edge_index")
    if links is None or links.size(1) != found.num_rows:
        return None
    types = (edge_type[0], edge_type[2]) if edge_type else (None, None)
    ends = links[:, found.rows].cpu()
    return [(store if kind is None else data[kind], kind, own) for kind, own in zip(types, ends, strict=True)]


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
        raise TypeError(f"`id_key` names {key!r}, which holds {ids.dtype}. Ids are integers or strings.")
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


def item_ids(data: Data | HeteroData, found: Rows, id_key: IdKey, first_number: int = 0) -> list[Column]:
    """Of the evaluated rows: one column, or two for a link's ends. Items without ids count from ``first_number``."""
    rows, store = found.rows.cpu(), found.store
    if found.adapter.level == "node":
        return [take(node_ids(store, node_type_of(data, store), id_key, first_number), rows)]
    if found.adapter.level == "graph":
        if isinstance(id_key, Mapping):
            raise ValueError("The items are graphs, so `id_key` is one attribute, not one for each node type.")
        return [rows + first_number if id_key is None else take(_checked_ids(store, id_key, found.num_rows), rows)]
    if isinstance(id_key, str) and belongs_to_links(found, id_key):
        return [take(_checked_ids(store, id_key, found.num_rows), rows)]
    ends = link_nodes(data, found)
    if ends is None:
        raise ValueError(
            "The model chooses its own links, so their ends are unknown. Put them into `edge_label_index`, or name "
            "an attribute with an id for each link as `id_key`."
        )
    return [take(node_ids(nodes, kind, id_key, first_number), places) for nodes, kind, places in ends]


def candidate_ids(data: Data | HeteroData, found: Rows, columns: int, id_key: IdKey) -> Column | None:
    """What the columns of a ranking's ``[queries, candidates]`` output stand for, if they are nodes."""
    stores = [store for store in data.node_stores if store.num_nodes == columns]
    if found.adapter.task != "ranking" or columns == 1 or not stores:
        return None
    stores = [store for store in stores if store is not found.store] or stores
    if len(stores) > 1:
        raise ValueError(
            f"Several node types have {columns} nodes, so it is unknown which the output's columns are. Score the "
            "links of an `edge_label_index` instead."
        )
    return node_ids(stores[0], node_type_of(data, stores[0]), id_key)


def _kinds(ids: Sequence[Column]) -> str:
    kinds = ["integers" if isinstance(column, Tensor) else "strings" for column in ids]
    return kinds[0] if len(ids) == 1 else f"links from {kinds[0]} to {kinds[1]}"


def _as_index(ids: Sequence[Column]) -> "pd.Index":
    import pandas as pd

    arrays = [as_array(column) for column in ids]
    return pd.Index(arrays[0], dtype=arrays[0].dtype) if len(ids) == 1 else pd.MultiIndex.from_arrays(arrays)


class IdIndex:
    """Finds items by their ids, through a hash table. Duplicates are refused."""

    def __init__(self, ids: Sequence[Column]) -> None:
        self._index, self._kinds = _as_index(ids), _kinds(ids)
        if not self._index.is_unique:
            repeated = self._index[self._index.duplicated()].unique()
            raise ValueError(
                f"{len(repeated):,} id(s) occur more than once, such as {repeated[:1].tolist()[0]!r}, so those items "
                "cannot be told apart. Give each item an id of its own, and evaluate it once."
            )

    def find(self, ids: Sequence[Column]) -> Tensor:
        """The place of each of these ids, or -1."""
        if not len(ids[0]):
            return torch.zeros(0, dtype=torch.long)
        if _kinds(ids) != self._kinds:
            raise ValueError(f"The recorded ids are {self._kinds}, and these are {_kinds(ids)}. Use the same kind.")
        return torch.tensor(self._index.get_indexer(_as_index(ids)), dtype=torch.long)
