"""The labels that distillation may read: those of the training rows."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ...graph import ROOT, as_asked, as_one_graph, device_of_batch
from ...model import ModelAdapter, Rows, evaluated, label_key, locate, read_rows, task_of, warn_if_unlike_classes

_HELD_OUT = ("val_mask", "test_mask")


def graph_of(batch: Any, adapter: ModelAdapter, rows: int) -> Data | HeteroData:
    """For reading an output with so many rows."""
    graph = as_asked(as_one_graph(batch, adapter.target), (rows, 1), roots_are_nodes=adapter.level != "graph")
    if not isinstance(graph, Data | HeteroData):
        raise TypeError(
            f"The batch must be a PyG Data, HeteroData or TemporalData, or a tuple or dict with one; got "
            f"{type(graph).__name__}."
        )
    return graph


def _has_mask(store: Any, level: str, key: str, rows: int) -> bool:
    return key in store and (level == "node" or len(store[key]) == rows)


def has_seeds(store: Any, level: str) -> bool:
    return level == "node" and (ROOT in store or ("batch_size" in store and "n_id" in store))


def rows_with_training_labels(adapter: ModelAdapter, batch: Any, shape: Sequence[int]) -> Rows:
    """Every row of an output of this shape. The labels of other than training rows are missing before any is read."""
    graph, rows = copy.copy(graph_of(batch, adapter, shape[0])), shape[0]
    level, store = locate(graph, rows, adapter.level, adapter.target)
    key = label_key(store, level, adapter.target)
    if key is not None and rows:
        labels = store[key][:rows] if has_seeds(store, level) else store[key]
        every = torch.arange(rows, device=labels.device)
        own_mask = "train_mask" if _has_mask(store, level, "train_mask", rows) else None
        training = evaluated(store, level, every, "train", own_mask)
        for held_out in () if own_mask else (*_HELD_OUT, adapter.mask):
            if held_out is not None and _has_mask(store, level, held_out, rows):
                training = training & ~evaluated(store, level, every, "train", held_out)
        store[key] = _hidden(labels, ~training)
    return read_rows(adapter, graph, shape, None)


def _hidden(labels: Tensor, hide: Tensor) -> Tensor:
    if not bool(hide.any()):
        return labels
    if labels.numel() % len(hide):  # they are not these rows' labels
        return torch.full_like(labels, math.nan, dtype=torch.float32)
    floats = labels if labels.is_floating_point() else labels.float()
    return floats.reshape(len(hide), -1).masked_fill(hide.unsqueeze(1), math.nan).view(labels.shape)


def training_labels(found: Rows) -> Tensor:
    """The labels, where it is certain which rows are trained on."""
    level, store = found.adapter.level or "", found.store
    if found.labels is None:
        raise ValueError(
            f"`correct_weight` needs labels, and the training batch has none among {sorted(store.keys())}. Name them "
            "with `adapter=ModelAdapter(target=...)`."
        )
    has_split = level == "node" or any(_has_mask(store, level, key, found.num_rows) for key in _HELD_OUT)
    if has_split and not _has_mask(store, level, "train_mask", found.num_rows) and not has_seeds(store, level):
        raise ValueError(
            f"`correct_weight` reads labels, and without a `train_mask` it cannot tell the training {level}s from the "
            f"others. Add one to the graph; where every {level} is trained on, it is all True."
        )
    return found.labels


def settled(adapter: ModelAdapter, batch: Any, raw: Tensor) -> ModelAdapter:
    """With the level and the task that the first batch shows."""
    found = rows_with_training_labels(adapter, batch, raw.shape)
    has_links = any("edge_label_index" in store for store in found.graph.stores)
    if adapter.level is None and found.adapter.level == "node" and has_links:
        raise ValueError(
            "The batch has an `edge_label_index`, and the model returns a row for each node, as an encoder does. Say "
            "how to score the links: `adapter=ModelAdapter(forward=lambda module, data: ...)`. If it is the nodes' "
            "rows that should agree, pass `level='node'`."
        )
    if found.adapter.task is None:
        raise ValueError(
            "The first training batch has no label that tells the task. Name it with `adapter=ModelAdapter(task=...)`."
        )
    task_of(found.adapter).check(raw)
    if adapter.task is None and adapter.output == "logits" and found.labels is None:
        warn_if_unlike_classes(raw)
    return found.adapter


def chosen_rows(choice: str, adapter: ModelAdapter, batch: Any, num_rows: int) -> Tensor | None:
    """``[rows]`` flags for the callback's ``rows``; ``None`` for all."""
    if choice == "all":
        return None
    graph = graph_of(batch, adapter, num_rows)
    level, store = locate(graph, num_rows, adapter.level, adapter.target)
    if choice != "train" and choice not in store:
        raise ValueError(f"`rows` must be 'all', 'train' or a mask among {sorted(store.keys())}; got {choice!r}.")
    has_mask = _has_mask(store, level, "train_mask", num_rows)
    if choice == "train" and level == "node" and not has_mask and not has_seeds(store, level):
        raise ValueError("`rows='train'` needs a `train_mask` to tell the training nodes. Add one, or name your mask.")
    every = torch.arange(num_rows, device=device_of_batch(graph))
    return evaluated(store, level, every, "train", choice if choice != "train" else "train_mask" if has_mask else None)
