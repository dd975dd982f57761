"""An attribute of nodes or graphs as one text for each."""

from typing import Any

from torch import Tensor


def as_texts(value: Any) -> list[str]:
    """Of a list, nested lists or a tensor. A row of several numbers stands for its highest column."""
    if isinstance(value, Tensor):
        value = value.unsqueeze(-1).flatten(1) if value.dim() else value.view(1, 1)
        return [f"{each:.6g}" if isinstance(each, float) else str(each) for each in _single(value).tolist()]
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return [str(value)]
    return [text for part in value for text in as_texts(part)]


def _single(rows: Tensor) -> Tensor:
    return rows[:, 0] if rows.size(1) == 1 else rows.max(1).indices


def node_texts(data: Any, key: str) -> list[str]:
    """One type after the other. The nodes of a type without the attribute have empty texts."""
    if not any(key in store for store in data.node_stores):
        known = sorted({name for store in data.node_stores for name in store})
        raise ValueError(f"`node_label_key` names {key!r}, but the nodes have only {known}.")
    found = []
    for store in data.node_stores:
        own = as_texts(store[key]) if key in store else [""] * store.num_nodes
        if len(own) != store.num_nodes:
            raise ValueError(
                f"`node_label_key` names {key!r}, which has {len(own)} values for {store.num_nodes} nodes."
            )
        found += own
    return found
