"""The only code that knows how a user's model is called and what its output means."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from ._binding import call_forward, device_of_batch, private_copy
from ._checks import check_choice, check_count
from ._isolation import dtype_of
from ._labels import UNLABELLED, class_labels
from ._rows import Level, Stage, evaluated, label_key, locate


@dataclass(frozen=True)
class ModelAdapter:
    """Describes how to call a model and how to read its output. It holds no model.

    Args:
        level: What a row of the output is. By default it follows from the number of rows.
        output: ``"logits"``, which covers log-probabilities, or ``"probs"``.
        forward: ``(module, data) -> output``, where ``forward(data)`` or ``forward(x, edge_index, ...)``
            does not serve.
        multilabel: Whether each column is a yes-or-no label. By default it is when the labels have the
            shape of the output; pass ``False`` for one-hot labels.
        target: The attribute with the labels; by default ``y``, or ``edge_label`` for links.
        mask: The attribute with the rows to evaluate, in place of ``val_mask`` or ``test_mask``.
        ignore_index: The label of rows that are not evaluated. NaN labels never are.
        edge_keys: Attributes with one row per edge, where their size and name do not tell.
        directed: Count ``u -> v`` and ``v -> u`` as two edges when explaining.
        num_hops: The depth of a node classifier. By default its message-passing steps are counted.
    """

    level: Literal["node", "edge", "graph"] | None = None
    output: Literal["logits", "probs"] = "logits"
    forward: Callable[[Any, Any], Tensor] | None = None
    multilabel: bool | None = None
    target: str | None = None
    mask: str | None = None
    ignore_index: int | None = -100
    edge_keys: tuple[str, ...] | None = None
    directed: bool = False
    num_hops: int | None = None

    def __post_init__(self) -> None:
        check_choice("level", self.level, (None, "node", "edge", "graph"))
        check_choice("output", self.output, ("logits", "probs"))
        if self.forward is not None and not callable(self.forward):
            raise TypeError(f"`forward` must be a callable (module, data) -> output; got {self.forward!r}.")
        if self.num_hops is not None:
            check_count("num_hops", self.num_hops, 0)
        if self.edge_keys is not None:
            keys = [self.edge_keys] if isinstance(self.edge_keys, str) else self.edge_keys
            object.__setattr__(self, "edge_keys", tuple(keys))


@dataclass(frozen=True)
class Rows:
    """The evaluated rows of a model's output for one batch, and their ``[rows, labels]`` target."""

    rows: Tensor
    target: Tensor | None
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
    logits: Tensor
    """``[rows, labels, classes]``. Only multi-label outputs have several labels, each of two classes."""


def raw_output(adapter: ModelAdapter, model: nn.Module, data: Any) -> Tensor:
    """The output as ``[rows, columns]``, in at least float32."""
    data = private_copy(data, dtype_of(model))
    out = call_forward(model, data) if adapter.forward is None else adapter.forward(model, data)
    if not isinstance(out, Tensor) or not out.is_floating_point() or out.dim() > 2:
        tensor = isinstance(out, Tensor)
        came = f"a {out.dtype} tensor of shape {list(out.shape)}" if tensor else f"a {type(out).__name__}"
        raise TypeError(
            f"The model returned {came}; expected floats of shape [rows, classes] or [rows]. Pick the class "
            "scores with `adapter=ModelAdapter(forward=lambda module, data: ...)`."
        )
    out = out.reshape(-1, 1) if out.dim() < 2 else out
    return out.to(torch.promote_types(out.dtype, torch.float32))


def as_logits(adapter: ModelAdapter, out: Tensor) -> Tensor:
    """``[rows, labels, classes]``, whose softmax over the last dimension gives the probabilities."""
    binary = out.size(1) == 1 or adapter.multilabel
    if adapter.output == "probs":
        probs = torch.stack([1 - out, out], -1) if binary else out.unsqueeze(1)
        return probs.clamp(min=torch.finfo(out.dtype).tiny).log()
    # Finite logits keep a masked class (-inf) from turning differences into NaN.
    out = out.clamp(min=-1e30)
    return torch.stack([-out / 2, out / 2], -1) if binary else out.unsqueeze(1)


def _check_scale(adapter: ModelAdapter, out: Tensor) -> None:
    binary = out.size(1) == 1 or adapter.multilabel
    unlike = ((out < 0) | (out > 1 + 1e-3)).any()
    if not binary:
        unlike |= ((out.sum(1) - 1).abs() > 2e-2).any()
    if adapter.output == "probs" and bool(unlike):
        raise ValueError(
            f"`output` is 'probs', but the model returned values from {float(out.min()):.3g} to "
            f"{float(out.max()):.3g} that are no probabilities. Use output='logits', or `multilabel=True` "
            "if each column is a probability of its own."
        )
    enough = out.numel() >= (8 if binary else 2)
    if adapter.output == "logits" and enough and not bool(unlike | out.isnan().any()):
        warnings.warn(
            "The model's outputs look like probabilities but are read as logits. If they are, pass "
            "`adapter=ModelAdapter(output='probs')`. If they are logits that happen to be small, ignore this.",
            stacklevel=2,
        )


def _read_labels(adapter: ModelAdapter, store: Any, level: Level, shape: Sequence[int]) -> tuple[Tensor | None, bool]:
    """The labels as ``[rows, labels]``, and whether the task is multi-label."""
    key = label_key(store, level, adapter.target)
    if key is None:
        if adapter.target is not None:
            raise ValueError(f"`target` names {adapter.target!r}; the batch has only {sorted(store.keys())}.")
        return None, bool(adapter.multilabel)
    y, (rows, columns) = store[key], shape
    if level == "node" and "batch_size" in store:
        y = y[:rows]
    if columns > 1 and y.numel() == rows * columns and rows and y.size(-1) in (columns, y.numel()):
        y = y.reshape(rows, columns)
        labels = class_labels(y, 2, adapter.ignore_index, f"`{key}`")
        if adapter.multilabel is False:
            return labels.argmax(1, keepdim=True).where((labels == 1).any(1, True), UNLABELLED), False
        if adapter.multilabel is None and rows > 1 and bool((labels.sum(1) == 1).all()):
            warnings.warn(
                f"`{key}` looks one-hot but is read as multi-label. Pass `ModelAdapter(multilabel=False)` "
                "for one class a row, or `multilabel=True` to confirm.",
                stacklevel=2,
            )
        return labels, True
    if y.numel() != rows or (adapter.multilabel and columns > 1):
        raise ValueError(
            f"`{key}` has shape {list(y.shape)}, which does not fit an output of shape {list(shape)}. "
            "Name the labels with `ModelAdapter(target=...)`."
        )
    return class_labels(y.reshape(rows, 1), max(columns, 2), adapter.ignore_index, f"`{key}`"), False


def read_rows(adapter: ModelAdapter, data: Any, shape: Sequence[int], stage: Stage | None) -> Rows:
    """Of an output of this shape. With ``stage=None`` every row is kept, labelled or not."""
    if not isinstance(data, Data | HeteroData):
        raise TypeError(f"The batch must be a PyG Data, HeteroData or Batch; got {type(data).__name__}.")
    level, store = locate(data, shape[0], adapter.level, adapter.target)
    try:
        target, multilabel = _read_labels(adapter, store, level, shape)
    except ValueError:
        # Without a stage, labels are needed only to notice regression, and whole numbers for classes are none.
        key = label_key(store, level, adapter.target)
        if stage is not None or key is None or shape[1] == 1 or store[key].is_floating_point():
            raise
        target, multilabel = None, False
    adapter = replace(adapter, level=level, multilabel=multilabel or adapter.multilabel)
    found = Rows(torch.arange(shape[0], device=device_of_batch(data)), target, shape[0], store, adapter)
    if stage is None:
        return found
    keep = evaluated(store, level, found.rows, stage, adapter.mask)
    return found.keeping(keep if target is None else keep & (target != UNLABELLED).any(1))


def interpret(adapter: ModelAdapter, data: Any, out: Tensor, stage: Stage | None) -> Predictions:
    """Read a raw output."""
    found = read_rows(adapter, data, out.shape, stage)
    _check_scale(found.adapter, out)
    return Predictions(**vars(found), logits=as_logits(found.adapter, out[found.rows]))


def predict(adapter: ModelAdapter, model: nn.Module, data: Any, stage: Stage | None) -> Predictions:
    """Call an isolated model and read its output."""
    return interpret(adapter, data, raw_output(adapter, model, data), stage)


def or_default(adapter: ModelAdapter | None) -> ModelAdapter:
    if adapter is not None and not isinstance(adapter, ModelAdapter):
        raise TypeError(f"`adapter` must be a ModelAdapter; got {type(adapter).__name__}.")
    return adapter or ModelAdapter()
