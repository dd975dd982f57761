"""Which attributes of a batch belong to nodes, edges or graphs.

PyG guesses from sizes and is wrong when two sizes coincide, so this rule also reads names and the slices
that collation recorded, and asks where neither tells.
"""

from collections.abc import Iterable
from typing import Literal

Owner = Literal["node", "edge", "graph"]
_NODE_KEYS = ("x", "pos", "z", "n_id", "train_mask", "val_mask", "test_mask")
_LINK_KEYS = ("edge_label", "edge_label_index")


def named_as_edges(key: str) -> bool:
    return "edge" in key or key in ("e_id", "adj_t")


def _of_other_edges(key: str, others: Iterable[str]) -> bool:
    """Whether it is named after a second set of edges, as ``far_edge_attr`` is after ``far_edge_index``."""
    affixes = (other.split("edge_index", 1) for other in others)
    return any(key.startswith(f"{prefix}edge") and key.endswith(suffix) for prefix, suffix in affixes)


def owner_of(
    key: str, fits: list[Owner], edge_keys: tuple[str, ...] | None, label: str, other_edges: Iterable[str]
) -> Owner | None:
    """Choose among the owners whose sizes the attribute ``fits``. ``None`` stands for a length of its own."""
    if key in _LINK_KEYS or _of_other_edges(key, other_edges):
        return None
    if "edge" in fits and named_as_edges(key):
        return "edge"
    if key in (*_NODE_KEYS, label) or "node" in key or edge_keys is not None:
        fits = [owner for owner in fits if owner != "edge"]
    if "node" in fits and "edge" in fits:
        raise ValueError(
            f"The batch has as many nodes as edges, so {key!r} could belong to either. List the edge attributes: "
            f"`ModelAdapter(edge_keys=[{key!r}])`, or `edge_keys=[]` if there are none."
        )
    if "node" in fits and "graph" in fits:  # graphs of one node
        return "graph" if key == label else "node"
    return "graph" if "graph" in fits else fits[0] if fits else None
