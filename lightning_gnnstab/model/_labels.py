"""Checking labels against the outputs they belong to."""

import torch
from torch import Tensor

UNLABELLED = -1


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
