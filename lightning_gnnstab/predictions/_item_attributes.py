"""What a batch says about each evaluated item beside its id: its place in the graph, and the user's groups."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..data import Column, take
from ..graph import edges_of
from ..model import Rows
from ._ids import belongs_to_links, column_of, link_nodes, node_type_of


def _in_degrees(data: Data | HeteroData, nodes: Any, node_type: str | None) -> Tensor | None:
    if isinstance(data, HeteroData):
        edges = [data[kind].get("edge_index") for kind in data.edge_types if kind[2] == node_type]
    else:
        edges = [edges_of(data)] if "edge_index" in data or isinstance(data.get("adj_t"), Tensor) else []
    destinations = [own[1].cpu() for own in edges if own is not None]
    return torch.cat(destinations).bincount(minlength=nodes.num_nodes) if destinations else None


def structure_of(found: Rows) -> dict[str, Tensor]:
    """Statistics that cost one pass over the edges. A sampler's batch has none, as it lacks edges."""
    data, rows = found.graph, found.rows.cpu()
    if found.adapter.level == "graph":
        stores = data.node_stores
        sizes = [s["ptr"].diff().cpu() if "ptr" in s else torch.tensor([s.num_nodes or 0]) for s in stores]
        return {"nodes": torch.stack(sizes).sum(0)[rows]} if len(sizes[0]) == found.num_rows else {}
    if any("input_id" in store or "batch_size" in store for store in data.stores):
        return {}
    if found.adapter.level == "node":
        ends = {"in_degree": (found.store, node_type_of(data, found.store), rows)}
    else:
        ends = dict(zip(("source_in_degree", "destination_in_degree"), link_nodes(found) or (), strict=False))
    degrees = {name: (_in_degrees(data, nodes, kind), places) for name, (nodes, kind, places) in ends.items()}
    return {name: degree[places] for name, (degree, places) in degrees.items() if degree is not None}


def group_of(found: Rows, key: str) -> Column:
    """A link that lacks the attribute takes its source's, or else its destination's."""
    store, level = found.store, found.adapter.level
    if level == "edge" and not belongs_to_links(found, key):
        for nodes, _, places in link_nodes(found) or ():
            if key in nodes:
                return take(column_of(nodes, key, nodes.num_nodes, "groups"), places)
    size = store.num_nodes if level == "node" else found.num_rows
    return take(column_of(store, key, size, "groups"), found.rows.cpu())
