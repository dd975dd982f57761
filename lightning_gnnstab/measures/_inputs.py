"""Bringing the members' predictions into one form."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._checks import check_thresholds, warn_ignored
from ._classes import UNLABELLED, check_thresholds_fit, class_labels, likeliest

MAX_MEMBERS = 2000
Preds = Tensor | Sequence[Tensor]
Threshold = float | Sequence[float] | None


@dataclass(frozen=True)
class InputFormat:
    from_logits: bool = False
    multilabel: bool | None = None
    ignore_index: int | None = -100
    threshold: Threshold = None

    def __post_init__(self) -> None:
        if self.threshold is not None:
            object.__setattr__(self, "threshold", check_thresholds(self.threshold))


@dataclass(frozen=True)
class ClassScores:
    """The labelled items alone."""

    preds: Tensor
    """Scores ``[members, items, classes]`` with two classes or more, or predicted classes ``[members, items]``."""
    target: Tensor | None
    thresholds: Tensor | None = None
    """``[items]``: the probability from which the second of two classes is predicted."""


def stack_members(preds: Preds, name: str = "preds") -> Tensor:
    preds = _stacked(preds, name).detach()
    if not preds.dim() or not 2 <= len(preds) <= MAX_MEMBERS:
        raise ValueError(
            f"`{name}` has {len(preds) if preds.dim() else 0} member(s) in its first dimension; at least two and at "
            f"most {MAX_MEMBERS} are needed. Stack the members' outputs as [members, items, ...]."
        )
    return preds


def pair_of(preds: Tensor, reference: Tensor) -> Tensor:
    if preds.shape != reference.shape:
        raise ValueError(f"`preds` has shape {list(preds.shape)}, but `reference` {list(reference.shape)}.")
    return torch.stack([reference, preds])


def _stacked(preds: Preds, name: str) -> Tensor:
    if isinstance(preds, Tensor):
        return preds
    if not isinstance(preds, Sequence) or not preds or not all(isinstance(p, Tensor) for p in preds):
        raise TypeError(f"`{name}` must be a tensor or a list of one for each member; got {type(preds).__name__}.")
    if len({p.shape for p in preds}) > 1:
        raise ValueError(f"The members in `{name}` differ in shape: {[list(p.shape) for p in preds]}.")
    return torch.stack(list(preds))


def read_predictions(preds: Preds, target: Tensor | None, form: InputFormat) -> ClassScores:
    preds = _stacked(preds, "preds")
    if preds.dim() not in (2, 3) or (preds.dim() == 3 and not preds.size(2)):
        raise ValueError(
            f"`preds` must be [members, items, classes], or labels [members, items]; got {list(preds.shape)}."
        )
    preds = stack_members(preds)
    if target is not None and not isinstance(target, Tensor):
        raise TypeError(f"`target` must be a tensor; got {type(target).__name__}.")
    if target is None and form.ignore_index not in (None, InputFormat.ignore_index):
        warn_ignored("ignore_index", "it marks items in `target`, and there is none")
    shape, columns = list(preds.shape), 1
    thresholds = () if form.threshold is None else check_thresholds(form.threshold)
    if preds.dim() == 2:
        _check_labels(preds, form)
    else:
        preds = preds.to(torch.promote_types(preds.dtype, torch.float32))
        per_column = target is not None and target.shape == preds.shape[1:]
        by_threshold = len(thresholds) > 1 or (bool(thresholds) and preds.size(2) > 2 and target is None)
        multilabel = per_column or by_threshold if form.multilabel is None else form.multilabel
        if preds.size(2) == 1 or multilabel:  # each column becomes an item with two classes
            score, columns = preds.flatten(1), preds.size(2)
            preds = torch.stack([torch.zeros_like(score) if form.from_logits else 1 - score, score], -1)
        elif target is not None and per_column:  # one-hot
            target = likeliest(target)
    cuts = None
    if thresholds and preds.dim() == 3:
        check_thresholds_fit(len(thresholds), columns, preds.size(2))
        cuts = preds.new_tensor(thresholds).repeat(preds.size(1) // len(thresholds))
    if target is None:
        return ClassScores(preds, None, cuts)
    if target.numel() != preds.size(1):
        raise ValueError(f"`target` has shape {list(target.shape)}, which does not fit `preds` of {shape}.")
    classes = preds.size(2) if preds.dim() == 3 else None
    target = class_labels(target.flatten().to(preds.device), classes, form.ignore_index, "`target`")
    labelled = target != UNLABELLED
    if bool(labelled.all()):
        return ClassScores(preds, target, cuts)
    return ClassScores(preds[:, labelled], target[labelled], None if cuts is None else cuts[labelled])


def _check_labels(preds: Tensor, form: InputFormat) -> None:
    fractions = preds.is_floating_point() and bool((preds.frac().abs() > 0).any())
    if fractions or form.from_logits:
        raise ValueError(
            f"`preds` of shape {list(preds.shape)} must hold class labels, but holds scores. Pass "
            "[members, items, classes]; for one binary output, `preds.unsqueeze(-1)`. For regression, use "
            "`regression_metrics`."
        )
    if form.threshold is not None:
        raise ValueError("A `threshold` needs probabilities, and `preds` holds classes. Pass [members, items, 1].")
    if form.multilabel:
        warn_ignored("multilabel", "`preds` holds one class for each item, not a column for each label")
