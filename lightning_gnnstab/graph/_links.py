"""The candidate links of a batch, which are questions to the model and no part of the graph."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from .._compat import edge_type_of
from ._graphs import Graphs
from ._types import NODE_TYPE, EdgeType, is_about_links
from .lazy import detached

LINK = "link's "
"""Before the key of an attribute of links, while it is one of the graph around a link."""


@dataclass(frozen=True)
class Links:
    edge_type: EdgeType | None
    attributes: dict[str, Tensor]
    """Those with a row for each link, such as ``edge_label``."""

    @classmethod
    def of(cls, store: Any, graphs: Graphs, num_rows: int) -> Self:
        if "edge_label_index" not in store or store["edge_label_index"].shape != (2, num_rows):
            raise NotImplementedError(
                f"The model returned {num_rows} rows, which are not those of an `edge_label_index`. To explain links "
                "or edges, list them there, and let the model return one row for each."
            )
        of_graph = {*graphs.node, *graphs.edge, *graphs.graph}
        own = {key: value for key, value in store.items() if is_about_links(key, value, store)}
        own = {key: value for key, value in own.items() if key.startswith("edge_label") or key not in of_graph}
        skipped = ("edge_label_index", "batch", "ptr", "edge_index")
        return cls(edge_type_of(store), {key: detached(value) for key, value in own.items() if key not in skipped})

    def taken_from(self, graphs: Graphs) -> Graphs:
        return graphs.keeping(graphs.names - {"edge_label_index", *self.attributes})

    def of_graphs(self, positions: Tensor) -> dict[str, Tensor]:
        """The attributes of these links, as those of one graph around each."""
        return {LINK + key: value[positions] for key, value in self.attributes.items()}


def with_links(data: Any, edge_type: EdgeType | None, ends: Tensor) -> Any:
    """Make ``ends``, numbered as ``data`` has its nodes, its links. A single graph's link attributes serve for all."""
    store = data if edge_type is None else data[edge_type]
    store["edge_label_index"] = ends
    for name in [name for name in data.stores[0] if name.startswith(LINK)]:
        store[name.removeprefix(LINK)] = data[name].expand(ends.size(1), *data[name].shape[1:])
        del data[name]
    return data


def anchors_of(graphs: Graphs, store: Any, level: str | None, rows: Tensor) -> Tensor:
    """Where ``graphs`` has the nodes of these rows of an output: ``[rows]``, or both ends of links as ``[rows, 2]``."""
    assert graphs.node_ids is not None
    nodes = store["edge_label_index"][:, rows].t() if level == "edge" else rows
    if graphs.types is not None:
        kind = edge_type_of(store)
        numbers = [graphs.types.node_types.index(each) for each in (kind[::2] if level == "edge" else [kind])]
        nodes = nodes + torch.stack([(graphs.node[NODE_TYPE] < number).sum() for number in numbers])
    every = torch.arange(graphs.num_nodes, device=graphs.device)
    return torch.empty_like(every).scatter_(0, graphs.node_ids, every)[nodes].contiguous()
