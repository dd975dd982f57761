"""Batches that are tuples, lists or dicts around a graph, as a data set of ``(graph, label)`` gives them."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData

from .._checks import warn
from ._batches import check_explainable

WRAPPER = "wrapped in"
_LABEL_KEYS = ("y", "label", "labels", "target", "targets")


def parts_of(batch: Any) -> dict[Any, Any]:
    """By key or position; empty for a plain graph."""
    if isinstance(batch, Mapping):
        return dict(batch)
    return dict(enumerate(batch)) if isinstance(batch, list | tuple) else {}


def graphs_in(batch: Any) -> list[Data | HeteroData]:
    return [part for part in (batch, *parts_of(batch).values()) if isinstance(part, Data | HeteroData | TemporalData)]


def graph_in(batch: Any) -> Any:
    """The first graph, whose nodes, edges or graphs the output's rows are; or the batch itself if it has none."""
    return next(iter(graphs_in(batch)), batch)


def label_part(batch: Any, target: str | None) -> Any:
    """The key or position of the labels, or ``None`` if they are not beside the graph."""
    tensors = {key: part for key, part in parts_of(batch).items() if isinstance(part, Tensor)}
    if target is not None or isinstance(batch, Mapping):
        return next((key for key in tensors if str(key) in ([target] if target else _LABEL_KEYS)), None)
    if not tensors or any(key in store for store in graph_in(batch).stores for key in ("y", "edge_label")):
        return None
    whole = [key for key, part in tensors.items() if not part.is_floating_point()]
    if len(tensors) > 1 and len(whole) != 1:
        raise ValueError(
            f"The batch has tensors at the positions {list(tensors)}, and its graph has no `y`. Give the position "
            f"of the labels, as in `ModelAdapter(target={max(tensors)})`."
        )
    return (whole or list(tensors))[0]


def _warn_of_two_labels(batch: Any, y: Any) -> None:
    for key, part in parts_of(batch).items():
        alike = isinstance(part, Tensor) and isinstance(y, Tensor) and part.numel() == y.numel()
        if alike and part.is_floating_point() == y.is_floating_point() and bool((part.flatten() != y.flatten()).any()):
            warn(
                f"The labels are read from the graph's `y`, and not from the batch's part {key!r}, which differs. "
                f"Choose with `ModelAdapter(target='y')` or `target={key!r}`."
            )


@dataclass(frozen=True)
class _Wrapper:
    """How to make the user's kind of batch of a graph that carries the tensors which stood beside it."""

    template: Any
    """That batch, with ``None`` for its first graph and its tensors."""
    graph_key: Any
    tensor_keys: dict[Any, str]

    def around(self, graph: Data | HeteroData) -> Any:
        graph = copy.copy(graph)
        parts = parts_of(self.template) | {key: graph[name] for key, name in self.tensor_keys.items()}
        del graph[WRAPPER]
        return _like(self.template, parts | {self.graph_key: graph})


def _like(batch: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(batch, Mapping):
        return parts
    is_plain = type(batch) in (list, tuple)
    return type(batch)(parts.values()) if is_plain else type(batch)(*parts.values())  # a named tuple


def as_one_graph(batch: Any, target: str | None) -> Any:
    """The batch's graph, with the labels and tensors beside it as attributes, so that they are cut and copied too."""
    graph, parts = graph_in(batch), parts_of(batch)
    if graph is batch:
        return batch
    graph_key, label = next(key for key, part in parts.items() if part is graph), label_part(batch, target)
    graph, label_key = copy.copy(graph), target or "y"
    if label is None and target is None and not isinstance(batch, Mapping):
        _warn_of_two_labels(batch, graph.stores[0].get("y"))
    names = {key: f"part {number}" for number, (key, part) in enumerate(parts.items()) if isinstance(part, Tensor)}
    if label is not None:
        names[label] = label_key
    for key, name in names.items():
        graph[name] = parts[key]
    graph[WRAPPER] = _Wrapper(_like(batch, parts | dict.fromkeys([graph_key, *names])), graph_key, names)
    return graph


def explainable(batch: Any, target: str | None = None) -> Data:
    """:func:`as_one_graph` for a batch whose edges can be explained."""
    if len(graphs_in(batch)) > 1:
        raise NotImplementedError(
            f"Explanations of pairs of graphs are not supported, and the batch holds {len(graphs_in(batch))}. Join "
            "each pair into one graph, or measure instability alone."
        )
    check_explainable(graph_in(batch))
    return as_one_graph(batch, target)


def as_given(data: Any) -> Any:
    """Undo :func:`as_one_graph`."""
    wrapper = data.stores[0].get(WRAPPER) if isinstance(data, Data | HeteroData) else None
    return wrapper.around(data) if isinstance(wrapper, _Wrapper) else data
