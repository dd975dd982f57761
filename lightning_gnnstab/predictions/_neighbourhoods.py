"""A number for each node that changes when other nodes point to it than before."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..data import Column, as_array
from ..graph import cut_of, edges_of, numbers_in_whole
from ..model import Rows
from ..numerics import derive, mix
from ._ids import IdKey, node_ids, node_type_of


def _hashed(ids: Column) -> Tensor:
    import pandas as pd

    if isinstance(ids, Tensor):
        return ids
    return torch.from_numpy(pd.util.hash_array(as_array(ids), categorize=False).view("int64"))


def _of_all_nodes(graph: Any, node_type: str | None, id_key: IdKey) -> Tensor | None:
    """``None`` without edges, or if some neighbours have no ids."""
    with suppress(ValueError, TypeError, AttributeError):
        if isinstance(graph, HeteroData):
            kinds = [kind for kind in graph.edge_types if kind[2] == node_type]
            incoming, nodes = [(kind, graph[kind[0]], graph[kind].edge_index) for kind in kinds], graph[node_type]
        else:
            incoming, nodes = [(None, graph.stores[0], edges_of(graph))], graph.stores[0]
        sums = torch.zeros(nodes.num_nodes, dtype=torch.long)
        for kind, sources, edges in incoming:
            ids = _hashed(node_ids(graph, sources, torch.arange(sources.num_nodes), id_key))
            sums.index_add_(0, edges[1].cpu(), mix(ids, derive(kind))[edges[0].cpu()])
        return sums
    return None


def neighbourhoods_of(found: Rows, id_key: IdKey) -> Tensor | None:
    """Of the evaluated nodes, by their neighbours' ids in the whole graph."""
    graph, cut, rows = found.graph, cut_of(found.graph), found.rows.cpu()
    kind = node_type_of(graph, found.store) if found.adapter.level == "node" else None
    if found.adapter.level != "node" or (cut is None and (id_key is None or "batch_size" in found.store)):
        return None
    if cut is None:
        return None if (own := _of_all_nodes(graph, kind, id_key)) is None else own[rows]
    numbers, whole = numbers_in_whole(graph, found.store), cut.origin.graph
    own = cut.origin.kept(("neighbourhoods", kind, str(id_key)), lambda: _of_all_nodes(whole, kind, id_key))
    return None if own is None or numbers is None else own[numbers.cpu()[rows]]
