"""What the rows of a model's output are, and which of them count."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._checks import warn
from .._compat import collated_slices_of
from ..data import Stage
from ..graph import ROOT, asks_about_links, count_graphs, is_dense, is_sampled

Level = Literal["node", "edge", "graph"]


def _places(data: Data | HeteroData) -> list[tuple[Level, Any, int]]:
    places: list[tuple[Level, Any, int]] = [("graph", data.stores[0], count_graphs(data))]
    if is_dense(data):
        return places
    for store in data.node_stores:
        # A bipartite `Data` has no one number of nodes, and PyG would warn and guess.
        sides = [len(store[key]) for key in ("x_s", "x_t") if key in store and "x" not in store]
        places += [("node", store, size) for size in dict.fromkeys(sides or [store.num_nodes])]
    for store in data.edge_stores:
        links = store.get("edge_label_index")
        places.append(("edge", store, store.num_edges if links is None else links.size(-1)))
    return places


def is_one_row(data: Any, length: int, level: Level | None, target: str | None) -> bool:
    """Whether a flat output of this length holds the classes of a single item, and not one logit for each item."""
    if not isinstance(data, Data | HeteroData) or (level in (None, "graph") and count_graphs(data) > 1):
        return False
    if any("dst_pos_index" in store for store in data.node_stores):  # a link's score, and those of its negatives
        return False
    sizes = [(kind, size) for kind, _, size in _places(data) if level in (None, kind)]
    sizes += [("node", store["batch_size"]) for store in data.node_stores if "batch_size" in store]
    fits = any(size == length for _, size in sizes)
    if level is not None or is_sampled(data):
        return not fits and any(size == 1 and (kind != "graph" or level == kind) for kind, size in sizes)
    labels = data.stores[0].get(target or "y")
    if isinstance(labels, Tensor) and labels.shape[:1] in ((), (1,)):
        return True
    names_pairs = any("index" in key and key != "edge_index" for store in data.stores for key in store)
    return not fits and not names_pairs


def locate(data: Data | HeteroData, rows: int, level: Level | None, target: str | None) -> tuple[Level, Any]:
    """The level of an output with this many rows, and the store that holds its labels and masks."""
    places = _places(data)
    found = [(kind, store) for kind, store, size in places if size == rows and level in (None, kind)]
    if level in (None, "node") and is_sampled(data):  # another type may have as many nodes by chance
        store = next(s for s in data.node_stores if "batch_size" in s)
        if store["batch_size"] <= rows <= store.num_nodes:  # the seeds alone, or what `trim_to_layer` left
            return "node", store
    if is_sampled(data) and level is None:  # one seed is no graph, and as many edges as nodes mean nothing
        found = [(kind, store) for kind, store in found if kind == "node"]
    if ROOT in data.stores[0] and level is None:
        found = [(kind, store) for kind, store in found if kind == "node"]
    if asks_about_links(data) and level in (None, "edge"):
        store = next(store for store in data.edge_stores if "input_id" in store)
        if (links := store["edge_label_index"].size(1)) == rows:
            return "edge", store
        if level is None:
            raise ValueError(
                f"The batch asks about {links:,} links, and the model returned {rows:,} rows. If those are the nodes' "
                "embeddings, score the links of `edge_label_index` in `ModelAdapter(forward=...)`."
            )
    if isinstance(data, HeteroData):
        found = [(kind, store) for kind, store in found if label_key(store, kind, target)] or found
    if len(found) == 1:
        return found[0]
    if not found and level == "edge":  # the model chooses its own pairs
        return "edge", next((s for s in data.edge_stores if "edge_label" in s), data.edge_stores[0])
    sizes = ", ".join(f"{size} {kind}s" for kind, _, size in places)
    if found:
        raise ValueError(
            f"The model returned {rows} rows and the batch has {sizes}, so the level is ambiguous. Pass "
            "`adapter=ModelAdapter(level=...)` with 'node', 'edge' or 'graph'."
        )
    raise ValueError(
        f"The model returned {rows} rows, but the batch has {sizes}"
        f"{f' and `level` is {level!r}' if level else ''}. Return one row for each node, edge or graph, "
        "if need be through `ModelAdapter(level=..., forward=...)`. Optional parameters of `forward` are filled "
        "only if they have the batch's names, such as `batch`."
    )


def label_key(store: Any, level: Level, target: str | None) -> str | None:
    keys = [target] if target else ["edge_label", "y"] if level == "edge" else ["y"]
    return next((key for key in keys if isinstance(store.get(key), Tensor)), None)


def evaluated(store: Any, level: Level, every: Tensor, stage: Stage, mask_key: str | None) -> Tensor:
    """``[rows]``: the seed rows of a sampled batch, or else the stage's mask, or else every row."""
    rows, keep = len(every), torch.ones_like(every, dtype=torch.bool)
    key = mask_key or f"{stage}_mask"
    if level == "node" and "batch_size" in store and "n_id" in store:
        keep[store["batch_size"] :] = False
        return (
            keep & _read_mask(store, key, torch.arange(store.num_nodes, device=every.device), level)[:rows]
            if mask_key
            else keep
        )
    if ROOT in store:
        return store[ROOT] & _read_mask(store, key, every, level) if mask_key else store[ROOT]
    if mask_key is None and (level == "graph" or (level == "edge" and "input_id" in store)):
        return keep
    if mask_key is None and key not in store:
        if level == "node" and "train_mask" in store:
            warn(
                f"The batch has a `train_mask` but no `{key}`, so every labelled node is evaluated, training "
                "nodes too. Name the right mask with `ModelAdapter(mask=...)`."
            )
        return keep
    if mask_key is None and level == "edge" and len(store[key]) != rows:  # a split of the nodes
        return keep
    return _read_mask(store, key, every, level)


def _mask_parts(store: Any, key: str) -> list[Tensor]:
    """Each graph's. PyG collates NumPy arrays and lists as a list of them."""
    mask, slices = store[key], collated_slices_of(store).get(key)
    if isinstance(mask, Tensor):
        if slices is None or mask.dim() != 1 or int(slices[-1]) != len(mask):
            return [mask]
        return list(mask.split(slices.diff().tolist()))
    return [torch.as_tensor(part) for part in (mask if slices is not None else [mask])]


def _read_mask(store: Any, key: str, every: Tensor, level: Level) -> Tensor:
    """Flags, or the numbers of the rows."""
    if key not in store:
        raise ValueError(f"`mask` names {key!r}, but the batch has only {sorted(store.keys())}.")
    rows, mask = len(every), store[key]
    mask = mask if isinstance(mask, Tensor) else torch.cat(_mask_parts(store, key)).to(every.device)
    mask = mask.flatten() if mask.shape == (rows, 1) else mask
    if mask.shape == (rows,) and (mask.dtype == torch.bool or bool(((mask == 0) | (mask == 1)).all())):
        return mask.bool()
    if mask.dim() == 1 and mask.dtype in (torch.long, torch.int):
        if "ptr" in store and len(store["ptr"]) > 2 and "index" not in key:  # PyG has added no offsets
            parts = _mask_parts(store, key)
            if level != "node" or len(parts) != len(store["ptr"]) - 1:
                raise ValueError(f"`{key}` holds numbers of rows, which batching has not shifted. Make it boolean.")
            mask = torch.cat([part.to(start.device) + start for part, start in zip(parts, store["ptr"], strict=False)])
        return torch.zeros_like(every, dtype=torch.bool).index_fill_(0, mask.long(), True)
    raise ValueError(
        f"`{key}` has shape {list(mask.shape)}; expected [{rows}]. If it holds several splits, keep one, "
        f"as in `data.{key} = data.{key}[:, 0]`, or name another attribute with `ModelAdapter(mask=...)`."
    )
