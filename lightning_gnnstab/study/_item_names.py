"""The user's names for the items that a report shows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ..data import Items, dataset_order
from ..graph import as_one_graph, as_texts, count_graphs, numbers_in_whole
from ..model import ModelAdapter
from ..numerics import forked_rng
from ._result import StudyResult

_LEAST_STABLE = 10


def read_names(data: Any, key: str, level: str, adapter: ModelAdapter) -> dict[int, str]:
    """By the ids that results use: a node's id, or the position of a graph or link."""
    with forked_rng(torch.device("cpu"), 0):
        found = dict(_each_name(data, key, level, adapter))
    order = dataset_order(data) if level == "graph" else None
    return found if order is None else {order[place]: name for place, name in found.items()}


def _each_name(data: Any, key: str, level: str, adapter: ModelAdapter) -> Iterator[tuple[int, str]]:
    items, seen = Items(data, "test"), 0
    # A sampler leaves lists behind, and may not serve the same nodes again.
    wholes = [
        (origin.graph, origin.num_links if level == "edge" else None) for origin in items.origins if level != "graph"
    ]
    is_whole = bool(wholes) and all(any(key in store for store in getattr(graph, "stores", ())) for graph, _ in wholes)
    for batch, num_links in wholes if is_whole else ((batch, None) for batch in items.batches()):
        graph = as_one_graph(batch, adapter.target)
        stores = graph.stores[:1] if level == "graph" else graph.node_stores if level == "node" else graph.edge_stores
        named = [store for store in stores if key in store]
        if not named:
            raise ValueError(f"`name_key` names {key!r}, which is no attribute of the {level}s.")
        labelled = [store for store in named if (adapter.target or "y") in store or "edge_label_index" in store]
        store = (labelled or named)[0]
        names = as_texts(store[key])
        if len(names) != (num_links or _count(graph, store, level)):
            raise ValueError(f"`name_key` must name one value for each {level}; {key!r} has {len(names)} in a batch.")
        ids = store.get("n_id", numbers_in_whole(graph, store)) if level == "node" else None
        yield from zip(range(seen, seen + len(names)) if ids is None else ids.tolist(), names, strict=True)
        seen += len(names) * (level != "node" or not is_whole)


def _count(graph: Any, store: Any, level: str) -> int:
    if level == "edge":
        return store.get("edge_label_index", store.get("edge_index")).size(-1)
    return count_graphs(graph) if level == "graph" else store.num_nodes


def with_names(result: StudyResult, names: dict[int, str]) -> StudyResult:
    shown = [] if result.stability is None else [item.id for item in result.stability.worst(_LEAST_STABLE)]
    if (table := result.explainers) is not None:
        shown += [each.id for row in (*table.drawings.values(), *(table.across_seeds or ())) for each in row]
    return replace(result, item_names={str(item): names[item] for item in shown if item in names})
