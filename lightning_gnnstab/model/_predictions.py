"""Calling a model on a batch, and reading its evaluated rows and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from ..graph import as_given, as_one_graph, device_of_batch, graph_in, private_copy
from ._adapter import ModelAdapter, task_of
from ._binding import call_forward
from ._isolation import dtype_of
from ._labels import UNLABELLED
from ._rows import Level, Stage, evaluated, is_one_row, label_key, locate


@dataclass(frozen=True)
class Rows:
    """The evaluated rows of a model's output for one batch, and their labels, ``[rows, labels]``."""

    rows: Tensor
    labels: Tensor | None
    num_rows: int
    """Of the whole output, evaluated or not."""
    store: Any
    """The part of the batch that the rows belong to."""
    adapter: ModelAdapter
    """With the level settled, so that a later batch of ambiguous shape is no error."""

    def keeping(self, keep: Tensor) -> Self:
        kept: dict[str, Any] = {name: value[keep] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **kept)


@dataclass(frozen=True)
class Predictions(Rows):
    outputs: Tensor
    """In the form of the adapter's task."""


def raw_output(adapter: ModelAdapter, model: nn.Module, data: Any) -> Tensor:
    """The output as ``[rows, columns]``, in at least float32."""
    batch = private_copy(as_given(data), dtype_of(model))
    out = call_forward(model, batch, adapter.target) if adapter.forward is None else adapter.forward(model, batch)
    if not isinstance(out, Tensor) or not out.is_floating_point() or out.dim() > 2:
        tensor = isinstance(out, Tensor)
        came = f"a {out.dtype} tensor of shape {list(out.shape)}" if tensor else f"a {type(out).__name__}"
        raise TypeError(
            f"The model returned {came}; expected floats of shape [rows, classes] or [rows]. Pick the class "
            "scores with `adapter=ModelAdapter(forward=lambda module, data: ...)`."
        )
    if out.dim() < 2:  # binary logits, or one row that `squeeze()` has flattened
        one_row = out.numel() > 1 and is_one_row(graph_in(data), len(out), adapter.level, adapter.target)
        out = out.reshape(1, -1) if one_row else out.reshape(-1, 1)
    return out.to(torch.promote_types(out.dtype, torch.float32))


def _read_labels(adapter: ModelAdapter, store: Any, level: Level, shape: Sequence[int], needed: bool) -> Tensor | None:
    key = label_key(store, level, adapter.target)
    if key is None:
        if adapter.target is not None:
            raise ValueError(f"`target` names {adapter.target!r}; the batch has only {sorted(store.keys())}.")
        return None
    y = store[key][: shape[0]] if level == "node" and "batch_size" in store else store[key]
    try:
        return task_of(adapter).read_labels(y, shape, adapter.ignore_index, f"`{key}`")
    except ValueError:
        # Labels that are not needed serve only to notice regression, and whole numbers for classes are none.
        if needed or shape[1] == 1 or y.is_floating_point():
            raise
        return None


def read_rows(adapter: ModelAdapter, data: Any, shape: Sequence[int], stage: Stage | None) -> Rows:
    """Of an output of this shape. With ``stage=None`` every row is kept, labelled or not."""
    data = as_one_graph(data, adapter.target)
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            "The batch must be a PyG Data, HeteroData or Batch, or a tuple or dict with one; got "
            f"{type(data).__name__}."
        )
    level, store = locate(data, shape[0], adapter.level, adapter.target)
    labels = _read_labels(adapter, store, level, shape, needed=stage is not None)
    multilabel = labels is not None and labels.size(1) > 1
    adapter = replace(adapter, level=level, multilabel=multilabel or adapter.multilabel)
    found = Rows(torch.arange(shape[0], device=device_of_batch(data)), labels, shape[0], store, adapter)
    if stage is None:
        return found
    keep = evaluated(store, level, found.rows, stage, adapter.mask)
    return found.keeping(keep if labels is None else keep & (labels != UNLABELLED).any(1))


def interpret(adapter: ModelAdapter, data: Any, out: Tensor, stage: Stage | None) -> Predictions:
    """Read a raw output."""
    found = read_rows(adapter, data, out.shape, stage)
    task = task_of(found.adapter)
    task.check(out)
    return Predictions(**vars(found), outputs=task.read(out[found.rows]))


def predict(adapter: ModelAdapter, model: nn.Module, data: Any, stage: Stage | None) -> Predictions:
    """Call an isolated model and read its output."""
    return interpret(adapter, data, raw_output(adapter, model, data), stage)


def stack_outputs(predictions: Sequence[Predictions]) -> Tensor:
    """``[members, rows, labels, classes]``."""
    shapes = sorted({tuple(p.outputs.shape) for p in predictions})
    if len(shapes) > 1:
        raise ValueError(f"The members' outputs differ in shape, as [rows, labels, classes]: {shapes}.")
    return torch.stack([p.outputs.to(predictions[0].outputs) for p in predictions])
