"""Bringing the members' predictions into one form."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._checks import warn_ignored
from ..model import MAX_MEMBERS, UNLABELLED, Classification, class_labels

Preds = Tensor | Sequence[Tensor]


@dataclass(frozen=True)
class InputFormat:
    from_logits: bool = False
    multilabel: bool | None = None
    ignore_index: int | None = -100


def _stacked(preds: Preds) -> Tensor:
    if isinstance(preds, Tensor):
        return preds
    if not isinstance(preds, Sequence) or not preds or not all(isinstance(p, Tensor) for p in preds):
        raise TypeError(f"`preds` must be a tensor or a list of one for each member; got {type(preds).__name__}.")
    if len({p.shape for p in preds}) > 1:
        raise ValueError(f"The members in `preds` differ in shape: {[list(p.shape) for p in preds]}.")
    return torch.stack(list(preds))


def read_predictions(preds: Preds, target: Tensor | None, form: InputFormat) -> tuple[Tensor, Tensor | None]:
    """Scores ``[M, N, C]`` with C of 2 or more, or labels ``[M, N]``, for the labelled items alone."""
    preds = _stacked(preds).detach()
    if preds.dim() not in (2, 3) or (preds.dim() == 3 and not preds.size(2)):
        raise ValueError(
            f"`preds` must be [members, items, classes], or labels [members, items]; got {list(preds.shape)}."
        )
    if not 2 <= len(preds) <= MAX_MEMBERS:
        raise ValueError(
            f"`preds` has {len(preds)} member(s) in its first dimension; at least two and at most "
            f"{MAX_MEMBERS} are needed. Stack the members' outputs as [members, items, classes]."
        )
    if target is not None and not isinstance(target, Tensor):
        raise TypeError(f"`target` must be a tensor; got {type(target).__name__}.")
    if target is None and form.ignore_index not in (None, InputFormat.ignore_index):
        warn_ignored("ignore_index", "it marks items in `target`, and there is none")
    shape = list(preds.shape)
    if preds.dim() == 2:
        _check_labels(preds, form)
    else:
        preds = preds.to(torch.promote_types(preds.dtype, torch.float32))
        per_column = target is not None and target.shape == preds.shape[1:]
        multilabel = per_column if form.multilabel is None else form.multilabel
        if preds.size(2) == 1 or multilabel:  # each column becomes an item with two classes
            score = preds.flatten(1)
            preds = torch.stack([torch.zeros_like(score) if form.from_logits else 1 - score, score], -1)
        elif target is not None and per_column:  # one-hot
            target = Classification.decide(target)
    if target is None:
        return preds, None
    if target.numel() != preds.size(1):
        raise ValueError(f"`target` has shape {list(target.shape)}, which does not fit `preds` of {shape}.")
    classes = preds.size(2) if preds.dim() == 3 else None
    target = class_labels(target.flatten().to(preds.device), classes, form.ignore_index, "`target`")
    labelled = target != UNLABELLED
    return (preds, target) if bool(labelled.all()) else (preds[:, labelled], target[labelled])


def _check_labels(preds: Tensor, form: InputFormat) -> None:
    fractions = preds.is_floating_point() and bool((preds.frac().abs() > 0).any())
    if fractions or form.from_logits:
        raise ValueError(
            f"`preds` of shape {list(preds.shape)} must hold class labels, but holds scores. Pass "
            "[members, items, classes]; for one binary output, `preds.unsqueeze(-1)`. Regression is not "
            "supported."
        )
    if form.multilabel:
        warn_ignored("multilabel", "`preds` holds one class for each item, not a column for each label")
