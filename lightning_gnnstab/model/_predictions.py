"""Calling a model on a batch, and reading its evaluated rows and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from .._checks import warn
from ..data import Stage
from ..graph import as_asked, as_given, as_one_graph, device_of_batch, graph_in, private_copy
from ._adapter import ModelAdapter, task_of
from ._binding import call_forward
from ._composite import Composite
from ._isolation import dtype_of
from ._queries import queries_of
from ._rows import Level, evaluated, is_one_row, label_key, locate
from ._task_inference import warn_if_unlike_classes, with_task


@dataclass(frozen=True)
class Rows:
    """The evaluated rows of a model's output for one batch, and their labels, ``[rows, labels]``."""

    rows: Tensor
    labels: Tensor | None
    num_rows: int
    """Of the whole output, evaluated or not."""
    graph: Any
    """The batch as one graph."""
    store: Any
    """The part of it that the rows belong to. It works only while the graph is alive."""
    adapter: ModelAdapter
    """With the level and the task settled, so that a later batch of ambiguous shape is no error."""
    queries: Tensor | None
    """``[rows]``, in a ranking."""
    queries_are_shared: bool
    """Whether a query's number means the same in other batches. ``QueryNumbers`` makes it so."""

    def keeping(self, keep: Tensor) -> Self:
        kept: dict[str, Any] = {name: value[keep] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **kept)

    @property
    def target(self) -> Tensor | None:
        """The labels as floats, with NaN for a missing one in every task."""
        if self.labels is None:
            return None
        labels = self.labels if self.labels.is_floating_point() else self.labels.float()
        return labels.masked_fill(~task_of(self.adapter).is_labelled(self.labels), torch.nan)


@dataclass(frozen=True)
class Predictions(Rows):
    outputs: Tensor
    """In the form of the adapter's task."""


def raw_output(adapter: ModelAdapter, model: nn.Module, data: Any, *, clone: bool = True) -> Tensor:
    """The output as ``[rows, columns]``, in at least float32. Without ``clone`` the model gets the batch's tensors."""
    if isinstance(model, Composite):
        return model._raw_output(adapter, data)
    batch = private_copy(as_given(data), dtype_of(model), clone=clone)
    out = call_forward(model, batch, adapter.target) if adapter.forward is None else adapter.forward(model, batch)
    return chosen_column(as_matrix(out, adapter, data), adapter.output_index)


def chosen_column(raw: Tensor, index: int | None) -> Tensor:
    if index is not None and index >= raw.size(-1):
        raise ValueError(f"`output_index` is {index}, but the output has {raw.size(-1)} column(s).")
    return raw if index is None else raw[..., index : index + 1]


def as_matrix(out: Any, adapter: ModelAdapter, data: Any) -> Tensor:
    """What a model returned as ``[rows, columns]``, in at least float32."""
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


def _has_classes(adapter: ModelAdapter) -> bool:
    """Whether that is settled."""
    return adapter.task is not None and task_of(adapter).has_classes


def _find_labels(adapter: ModelAdapter, store: Any, level: Level, rows: int) -> tuple[str, Tensor | None]:
    key = label_key(store, level, adapter.target)
    if key is None:
        if adapter.target is not None:
            raise ValueError(f"`target` names {adapter.target!r}; the batch has only {sorted(store.keys())}.")
        return "", None
    y = store[key][:rows] if level == "node" and "batch_size" in store else store[key]
    return f"`{key}`", y


def _label_column(y: Tensor | None, name: str, rows: int, index: int | None) -> Tensor | None:
    if y is None or index is None or not rows or y.numel() <= rows or y.numel() % rows:
        return y
    columns = y.reshape(rows, -1)
    if index >= columns.size(1):
        raise ValueError(f"`output_index` is {index}, but {name} has {columns.size(1)} columns.")
    return columns[:, index]


def _with_column(adapter: ModelAdapter, name: str, labels_had_one: bool) -> ModelAdapter:
    """``output_index`` on class scores, as if to choose the positive class, would give a wrong probability."""
    if labels_had_one and adapter.target is None and adapter.output == "logits":
        warn(
            f"{name} has one column, so column {adapter.output_index} of the output is read as a binary logit on its "
            "own. If the columns are classes, leave out `output_index`; to confirm, pass `multilabel=True`."
        )
    return replace(adapter, multilabel=True)


def _read_labels(
    adapter: ModelAdapter, name: str, y: Tensor | None, shape: Sequence[int], needed: bool
) -> Tensor | None:
    if y is None or (task_of(adapter).has_queries and adapter.target is None and y.numel() != shape[0] * shape[1]):
        return None
    try:
        return task_of(adapter).read_labels(y, shape, adapter.ignore_index, name)
    except ValueError:
        # Labels that are not needed serve only to notice regression, and whole numbers for classes are none.
        if needed or shape[1] == 1 or y.is_floating_point():
            raise
        return None


def read_rows(
    adapter: ModelAdapter, data: Any, shape: Sequence[int], stage: Stage | None, *, unlabelled: bool = False
) -> Rows:
    """Of an output of this shape: the stage's labelled rows, or its ``unlabelled`` ones too. ``None`` keeps all."""
    roots_are_nodes = adapter.level == "node" or (adapter.level is None and stage is not None)
    data = as_asked(as_one_graph(data, adapter.target), (shape[0], shape[1]), roots_are_nodes=roots_are_nodes)
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            "The batch must be a PyG Data, HeteroData, TemporalData or Batch, or a tuple or dict with one; got "
            f"{type(data).__name__}."
        )
    level, store = locate(data, shape[0], adapter.level, adapter.target)
    name, whole = _find_labels(adapter, store, level, shape[0])
    y = _label_column(whole, name, shape[0], adapter.output_index)
    adapter = with_task(replace(adapter, level=level) if adapter.level is None else adapter, name, y, shape)
    if adapter.output_index is not None and _has_classes(adapter) and adapter.multilabel is None:
        adapter = _with_column(adapter, name, labels_had_one=y is not None and y is whole)
    labels, task = _read_labels(adapter, name, y, shape, needed=stage is not None), task_of(adapter)
    if labels is not None and labels.size(1) > 1 and _has_classes(adapter) and not adapter.multilabel:
        adapter = replace(adapter, multilabel=True)
    queries = queries_of(data, store, level, (shape[0], shape[1]), adapter.query) if task.has_queries else (None, True)
    found = Rows(torch.arange(shape[0], device=device_of_batch(data)), labels, shape[0], data, store, adapter, *queries)
    if stage is None:
        return found
    keep = evaluated(store, level, found.rows, stage, adapter.mask)
    return found.keeping(keep if labels is None or unlabelled else keep & task.is_labelled(labels).any(1))


def settle_task(adapter: ModelAdapter, data: Any, out: Tensor) -> ModelAdapter:
    """With the task that this raw output serves. Without a batch, or labels in it, that may be a guess."""
    graph = as_one_graph(data, adapter.target)
    keys = [adapter.target] if adapter.target else ["y", "edge_label"]
    labels = [store[key] for store in getattr(graph, "stores", ()) for key in keys if key in store]
    labels = [y for y in labels if isinstance(y, Tensor)]
    may_be_multilabel = _has_classes(adapter) and adapter.multilabel is None and out.size(1) > 1
    has_label_for_each = any(y.shape[1:] == out.shape[1:] or y.numel() == out.numel() for y in labels)
    if labels and (adapter.task is None or (may_be_multilabel and has_label_for_each)):
        settled = read_rows(adapter, data, out.shape, None).adapter
        if settled.task is not None:
            return settled
    if adapter.task is None and adapter.output == "logits":
        warn_if_unlike_classes(out.detach())
    adapter = with_task(adapter, "", None, out.shape) if not labels or adapter.task is None else adapter
    is_one_column = adapter.output_index is not None and _has_classes(adapter)
    return replace(adapter, multilabel=True) if is_one_column and adapter.multilabel is None else adapter


def check_output(given: ModelAdapter, found: Rows, out: Tensor, stage: Stage | None) -> None:
    """Whether a raw output is on the scale of the task that ``found`` has settled."""
    task_of(found.adapter).check(out)
    if given.task is None and given.output == "logits" and found.labels is None and stage is not None:
        warn_if_unlike_classes(out)


def interpret(adapter: ModelAdapter, data: Any, out: Tensor, stage: Stage | None) -> Predictions:
    """Read a raw output."""
    found = read_rows(adapter, data, out.shape, stage)
    check_output(adapter, found, out, stage)
    return Predictions(**vars(found), outputs=task_of(found.adapter).read(out[found.rows]))
