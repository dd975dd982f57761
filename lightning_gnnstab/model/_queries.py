"""What names a link, and which rows compete with each other in a ranking."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._compat import edge_type_of
from ..graph import device_of_batch
from ._rows import Level


def _links(store: Any) -> Any:
    return store["edge_label_index"] if "edge_label_index" in store else store.get("edge_index")


def link_ends(data: Data | HeteroData, store: Any, rows: int, id_key: str = "n_id") -> Tensor | None:
    """``[rows, 2]``: both nodes of each link, by ``id_key`` where they have one. ``None`` if the model chose them."""
    links = _links(store)
    if links is None or links.size(1) != rows:
        return None
    edge_type = edge_type_of(store)
    sides = (data[edge_type[0]], data[edge_type[2]]) if edge_type else (store, store)
    return torch.stack(
        [side[id_key][ends] if id_key in side else ends for side, ends in zip(sides, links, strict=True)], 1
    )


def queries_of(
    data: Data | HeteroData, store: Any, level: Level, shape: tuple[int, int], key: str | None
) -> tuple[Tensor, bool]:
    """Each row's query, and whether those numbers mean the same in other batches."""
    (rows, columns), device = shape, device_of_batch(data)
    if key is not None:
        return _named_queries(store, key, rows), True
    if columns > 1:
        return torch.arange(rows, device=device), False
    is_collated = any("ptr" in each for each in data.node_stores)
    if level == "edge":
        ends = link_ends(data, store, rows)
        if ends is None:
            raise ValueError(
                "The model chooses its own links, so their queries are unknown. Name an attribute with one query for "
                "each row: `ModelAdapter(query=...)`."
            )
        if is_collated:  # a graph's own `n_id` may recur in its batch mates
            return _links(store)[0], False
        return ends[:, 0], True
    if level == "node" and is_collated:
        return store["batch"][:rows], False
    return torch.zeros(rows, dtype=torch.long, device=device), True


def _named_queries(store: Any, key: str, rows: int) -> Tensor:
    if key not in store:
        raise ValueError(f"`query` names {key!r}, but the batch has only {sorted(store.keys())}.")
    queries = store[key]
    if not isinstance(queries, Tensor) or queries.is_floating_point():
        raise TypeError(f"`query` names {key!r}, which must hold integers. Number the queries.")
    if "index" in key and "ptr" in store:
        raise ValueError(f"PyG adds node offsets to {key!r} in a batch, since its name holds 'index'. Rename it.")
    queries = queries.flatten()[:rows] if "batch_size" in store else queries.flatten()
    if len(queries) != rows:
        raise ValueError(f"`query` names {key!r}, which has {len(queries)} values for {rows} rows of the output.")
    return queries.long()


class QueryNumbers:
    """Gives the queries that are numbered inside their batch numbers of their own, in every batch and on every rank."""

    def __init__(self, rank: int = 0, ranks: int = 1) -> None:
        self._rank, self._ranks, self._seen = rank, ranks, 0

    def of(self, queries: Tensor, are_shared: bool) -> Tensor:
        if are_shared or not len(queries):
            return queries
        numbers, self._seen = queries + self._seen, self._seen + int(queries.max()) + 1
        return numbers * self._ranks + self._rank
