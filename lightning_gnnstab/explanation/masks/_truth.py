"""Reading which edges, nodes or features truly explain a graph."""

from torch import Tensor

from ...graph import Features, Graphs
from ._units import On

DEFAULT_TRUTH_KEY = "edge_truth"
_OWN_DEFAULTS = {"nodes": "node_truth", "features": "node_truth", "columns": "feature_truth"}
_OWNERS = {"edges": "edge", "nodes": "node", "features": "node", "columns": "graph"}


def truth_key_for(on: On, key: str) -> str:
    """The default stands for each kind of mask's own."""
    return _OWN_DEFAULTS.get(on, key) if key == DEFAULT_TRUTH_KEY else key


def truth_keys(graphs: Graphs, on: On) -> list[str]:
    """The attributes that could hold the truth."""
    rows = getattr(graphs, _OWNERS[on])
    if graphs.types is None or on == "columns":
        return sorted(rows)
    return sorted({key for (_, key), name in graphs.types.names.items() if name in rows})


def has_truth(graphs: Graphs, on: On, key: str) -> bool:
    return truth_key_for(on, key) in truth_keys(graphs, on)


def truth_mask(graphs: Graphs, on: On, key: str, features: Features) -> Tensor:
    """Flags in the shape of a mask. A true node's features are all true, unless they have flags of their own."""
    key, owner = truth_key_for(on, key), _OWNERS[on]
    if not has_truth(graphs, on, key):
        each = "feature, as `[1, features]` for each graph," if on == "columns" else owner
        raise ValueError(
            f"The batch has no true {on} under {key!r}; its {owner} attributes are {truth_keys(graphs, on)}. "
            f"Name one flag for each {each} with `truth_key`."
        )
    rows = getattr(graphs, owner)
    flags = rows[key] > 0 if graphs.types is None or on == "columns" else graphs.types.merged(rows, key)
    flags, width = flags.unsqueeze(-1).flatten(1), features.width if on in ("features", "columns") else 1
    if flags.size(1) != width and (on, flags.size(1)) != ("features", 1):
        raise ValueError(f"`{key}` has {flags.size(1)} flags for each {owner}; a mask of {on} needs {width}.")
    return flags.expand(-1, width).flatten()
