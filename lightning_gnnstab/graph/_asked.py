"""What a loader's batch asks about, in one form: nodes with an ``n_id``, or the links of an ``edge_label_index``."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, TemporalData

from .._compat import edge_type_of
from ._origin import Cut, cut_of, numbers_in_whole, set_cut

ROOT = "is a root"
EVENTS = "are events"
_SCORE_LINKS = (
    "Return one score for each link, and after those one for each negative if you like, if need be through "
    "`ModelAdapter(forward=...)`."
)


def as_asked(graph: Any, shape: tuple[int, int], *, roots_are_nodes: bool) -> Any:
    """For reading an output of this shape. No model gets it."""
    if isinstance(graph, TemporalData):
        return _events_as_links(graph, shape)
    if not hasattr(graph, "node_stores"):
        return graph
    if cut_of(graph) is not None and any("n_id" not in store for store in graph.node_stores):
        graph = copy.copy(graph)
        for store in (store for store in graph.node_stores if "n_id" not in store):
            store["n_id"] = numbers_in_whole(graph, store)
    if any("dst_pos_index" in store for store in graph.node_stores):
        return _triplets_as_links(graph, shape)
    is_shadow = isinstance(graph, Data) and "root_n_id" in graph and "ptr" in graph
    return _roots_as_nodes(graph, shape[0]) if is_shadow and roots_are_nodes else graph


def _add_links(store: Any, links: Tensor, negatives: Tensor, times: Tensor | None, shape: tuple[int, int]) -> None:
    """The negatives too, if the output has rows for them."""
    given, drawn = links.size(1), negatives.size(1)
    has_column_for_each = drawn > 0 and shape[0] == given and shape[1] * given == given + drawn
    if shape[0] not in (given, given + drawn) or (has_column_for_each and "y" not in store):
        raise ValueError(
            f"The batch asks about {given:,} links, with {drawn:,} drawn negatives, and the model returned "
            f"{list(shape)}. {_SCORE_LINKS}"
        )
    store["edge_label_index"] = torch.cat([links, negatives], 1)[:, : shape[0]]
    if shape[0] > given:
        store["edge_label"] = (torch.arange(shape[0], device=links.device) < given).float()
    store["edge_label_time"] = None if times is None else times[torch.arange(shape[0]) % given]


def _events_as_links(events: TemporalData, shape: tuple[int, int]) -> Data:
    graph = Data.from_dict({key: value for key, value in events.to_dict().items() if key != "n_id"})
    links = torch.stack([events.src, events.dst])
    others = graph.get("neg_dst", links[1, :0]).flatten()
    sources = events.src[torch.arange(len(others)) % len(events.src)]
    _add_links(graph.stores[0], links, torch.stack([sources, others]), graph.get("t"), shape)
    graph.num_nodes, graph[EVENTS] = int(graph.edge_label_index.max()) + 1, True
    graph.input_id = torch.arange(links.size(1), device=links.device)
    set_cut(graph, cut_of(events))
    return graph


def _triplets_as_links(graph: Any, shape: tuple[int, int]) -> Any:
    graph = copy.copy(graph)
    store = next((store for store in graph.edge_stores if "input_id" in store), None)
    if store is None:  # no link loader made it
        return graph
    kind = edge_type_of(store)
    sources, destinations = (graph[kind[0]], graph[kind[2]]) if kind else (store, store)
    first, others = sources["src_index"], destinations["dst_neg_index"]
    others = others.reshape(len(first), -1)
    negatives = torch.stack([first.unsqueeze(1).expand_as(others), others]).flatten(1)
    if kind is None:  # the nodes' labels and the graph's own are none of these links'
        store.pop("y", None)
    store.pop("edge_label", None)
    _add_links(store, torch.stack([first, destinations["dst_pos_index"]]), negatives, sources.get("seed_time"), shape)
    return graph


def _roots_as_nodes(graph: Data, rows: int) -> Data:
    """``ShaDowKHopSampler`` gives each root a subgraph, and a label. The output is of the roots, or of all nodes."""
    roots, nodes = graph.root_n_id, torch.arange(graph.num_nodes, device=graph.root_n_id.device)
    nodes = roots if rows == len(roots) else nodes
    view = Data(num_nodes=len(nodes))
    for key, value in graph.items():
        if isinstance(value, Tensor) and value.shape[:1] == (graph.num_nodes,) and key not in ("batch", "ptr", "y"):
            view[key] = value[nodes]
    view.y, view[ROOT] = graph.y[graph.batch[nodes]] if "y" in graph else None, torch.isin(nodes, roots)
    if (cut := cut_of(graph)) is not None:
        set_cut(view, Cut(cut.origin, {kind: numbers[nodes] for kind, numbers in cut.numbers.items()}))
    return view


def asks_about_links(graph: Any) -> bool:
    """Whether a link sampler made this batch, or it holds events."""
    is_of_nodes = any("batch_size" in store for store in graph.node_stores)
    return not is_of_nodes and any("input_id" in store and "edge_label_index" in store for store in graph.edge_stores)


def num_given_links(store: Any) -> int | None:
    """How many of its links a loader was given. Those after them are negatives that it drew."""
    is_sampled = "input_id" in store and "edge_label_index" in store and "batch_size" not in store
    return len(store["input_id"]) if is_sampled else None
