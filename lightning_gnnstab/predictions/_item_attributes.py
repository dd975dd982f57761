"""What a batch says about each evaluated item beside its id: its place in the graph, and the user's groups."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..data import Column, take
from ..graph import EVENTS, cut_of, edges_of, numbers_in_whole
from ..model import Rows
from ._ids import column_of, has_node_values, link_nodes, link_values, node_type_of, node_values


def _in_degrees(data: Data | HeteroData, nodes: Any, node_type: str | None) -> Tensor | None:
    if isinstance(data, HeteroData):
        edges = [data[kind].get("edge_index") for kind in data.edge_types if kind[2] == node_type]
    else:
        edges = [edges_of(data)] if "edge_index" in data or "adj_t" in data else []
    destinations = [own[1].cpu() for own in edges if own is not None]
    return torch.cat(destinations).bincount(minlength=nodes.num_nodes) if destinations else None


def _in_degrees_at(data: Data | HeteroData, nodes: Any, node_type: str | None, places: Tensor) -> Tensor | None:
    """In the whole graph. A sampler's batch lacks edges, so without that graph it has none."""
    cut, numbers = cut_of(data), numbers_in_whole(data, nodes)
    if cut is None:
        is_cut = any("input_id" in store or "batch_size" in store for store in data.stores)
        degrees = None if is_cut else _in_degrees(data, nodes, node_type)
        return None if degrees is None else degrees[places]
    if numbers is None or (whole := cut.origin.store(node_type)) is None:
        return None
    degrees = cut.origin.kept(("in-degrees", node_type), lambda: _in_degrees(cut.origin.graph, whole, node_type))
    return None if degrees is None else degrees[numbers.cpu()[places]]


def structure_of(found: Rows) -> dict[str, Tensor]:
    """Statistics that cost one pass over the edges."""
    data, rows = found.graph, found.rows.cpu()
    if found.adapter.level == "graph":
        stores = data.node_stores
        sizes = [s["ptr"].diff().cpu() if "ptr" in s else torch.tensor([s.num_nodes or 0]) for s in stores]
        return {"nodes": torch.stack(sizes).sum(0)[rows]} if len(sizes[0]) == found.num_rows else {}
    if EVENTS in found.store:
        return {}
    if found.adapter.level == "node":
        ends = {"in_degree": (found.store, node_type_of(data, found.store), rows)}
    else:
        ends = dict(zip(("source_in_degree", "destination_in_degree"), link_nodes(found) or (), strict=False))
    degrees = {name: _in_degrees_at(data, *end) for name, end in ends.items()}
    return {name: degree for name, degree in degrees.items() if degree is not None}


def group_of(found: Rows, key: str) -> Column:
    """A link that lacks the attribute takes its source's, or else its destination's."""
    graph, store, rows = found.graph, found.store, found.rows.cpu()
    if found.adapter.level == "node":
        return node_values(graph, store, key, rows, "groups")
    if found.adapter.level == "edge":
        if (own := link_values(found, key, "groups")) is not None:
            return own
        for nodes, _, places in link_nodes(found) or ():
            if has_node_values(graph, nodes, key):
                return node_values(graph, nodes, key, places, "groups")
    return take(column_of(store, key, found.num_rows, "groups"), rows)
