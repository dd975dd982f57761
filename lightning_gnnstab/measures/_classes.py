"""Classes: the one place where a softmax makes probabilities and an argmax a class, and where labels are checked."""

import math

import torch
from torch import Tensor

UNLABELLED = -1


def probabilities(logits: Tensor, dim: int = -1) -> Tensor:
    return logits.softmax(dim)


def log_probabilities(logits: Tensor, dim: int = -1) -> Tensor:
    return logits.log_softmax(dim)


def likeliest(outputs: Tensor) -> Tensor:
    """The first of the highest classes, of logits or probabilities."""
    return outputs.argmax(-1)


def likeliest_in_columns(outputs: Tensor) -> Tensor:
    """:func:`likeliest` for ``[..., classes, items]``, as floats with NaN where a model has diverged.

    With the items last the work is vectorised, which an argmax over a few classes is not.
    """
    classes, highest = outputs.size(-2), outputs.amax(-2, keepdim=True)
    countdown = torch.arange(classes, 0, -1, dtype=outputs.dtype, device=outputs.device).unsqueeze(1)
    first = torch.eq(outputs, highest, out=torch.empty_like(outputs)).mul_(countdown).amax(-2)
    return (classes - first).where(highest.squeeze(-2).isfinite(), math.nan)


def is_positive(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    return probabilities >= thresholds.to(probabilities)


def check_thresholds_fit(thresholds: int, labels: int, classes: int) -> None:
    if classes != 2:
        raise ValueError(
            f"A `threshold` decides between two classes, and the output has {classes}. If each column is a label "
            "of its own, pass `multilabel=True`."
        )
    if thresholds not in (1, labels):
        raise ValueError(f"`threshold` has {thresholds} values for {labels} label(s). Give one, or one for each.")


def class_labels(target: Tensor, num_classes: int | None, ignore_index: int | None, name: str) -> Tensor:
    """Labels as int64, with :data:`UNLABELLED` for NaN and the ignore index."""
    missing = torch.zeros_like(target, dtype=torch.bool)
    if target.is_floating_point():
        missing = target.isnan()
        target = target.masked_fill(missing, 0)
        if bool((target != target.round()).any()):
            raise ValueError(
                f"{name} holds fractions, such as {float(target[target != target.round()][0]):.4g}, so this "
                "looks like regression. Use `ModelAdapter(task='regression')` or `regression_metrics`, or give class "
                "labels."
            )
    labels = target.long()
    if ignore_index is not None:
        missing = missing | (labels == ignore_index)
    outside = ((labels < 0) | (labels >= (num_classes or 2**24))) & ~missing
    if bool(outside.any()):
        value = int(labels[outside][0])
        classes = f"0 to {num_classes - 1}" if num_classes else "numbered from 0"
        raise ValueError(
            f"{name} holds {value}, but the classes are {classes}. If it marks unlabelled rows, pass "
            f"`ignore_index={value}`. For regression, use `ModelAdapter(task='regression')` or "
            "`regression_metrics`."
        )
    return labels.masked_fill(missing, UNLABELLED)
