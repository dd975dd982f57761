"""Models that give every item the same answer. They agree perfectly, and have learned nothing."""

import math

import torch
from torch import Tensor

from ..numerics import segment_mean
from ._result import StabilityResult

COLLAPSED_SHARE = "collapsed_share"
"""Among a sweep point's estimates, the share of its members that have collapsed."""
_ROUNDING = 1e-6  # of an output's size: what float32 makes of one value in batches of different shapes
_NEGLIGIBLE = 1e-3  # of the true values' mean distance from their median


def _part_of(stability: StabilityResult) -> Tensor:
    """``[items]``: the label, target or query, within which a model's answers should vary."""
    if not stability._task.has_queries:
        return stability._answers.columns
    queries = torch.zeros_like(stability.ids) if stability.queries is None else stability.queries
    return queries.unique(return_inverse=True)[1]


def _extremes(values: Tensor, part: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and highest finite values, ``[rows, parts]`` from ``[rows, items]``; 0 where there is none."""
    values, index, shape = values.double(), part.expand_as(values), (len(values), int(part.max()) + 1)
    lowest, highest = (
        values.new_full(shape, blank).scatter_reduce(1, index, values.where(values.isfinite(), blank), how)
        for blank, how in ((math.inf, "amin"), (-math.inf, "amax"))
    )
    return lowest.nan_to_num(posinf=0), highest.nan_to_num(neginf=0)


def _should_vary(stability: StabilityResult) -> Tensor:
    """``[parts]``: where one answer for all items cannot be right, or is suspect for want of true answers."""
    part = _part_of(stability)
    if stability.target is None or stability._task.has_queries:
        return part.bincount() > 1
    lowest, highest = _extremes(stability.target.unsqueeze(0), part)
    return (lowest < highest)[0]


def _never_varies(stability: StabilityResult) -> Tensor:
    """``[members, parts]``. A member that has diverged has another fault."""
    task = stability._task
    answers = stability.decisions if task.has_classes else stability.probs[..., 0]
    lowest, highest = _extremes(answers, _part_of(stability))
    slack = torch.zeros_like(lowest) if task.has_classes else _ROUNDING * lowest.abs().maximum(highest.abs())
    if task.is_continuous and stability.target is not None:
        slack = slack.maximum(_NEGLIGIBLE * constant_errors(stability, stability.target).nan_to_num())
    return (highest - lowest <= slack) & stability.decisions.isfinite().all(1, keepdim=True)


def collapsed_members(stability: StabilityResult) -> list[int]:
    """Those with one class, set of labels or value for every item; in a ranking, one score throughout each query."""
    return (_never_varies(stability).all(1) & _should_vary(stability).any()).nonzero().flatten().tolist()


def collapsed_labels(stability: StabilityResult) -> list[int]:
    """Of several labels or targets, those on which no member's answer depends on the item."""
    if stability.labels is None or stability._task.has_queries:
        return []
    return (_never_varies(stability).all(0) & _should_vary(stability)).nonzero().flatten().tolist()


def diverged_members(stability: StabilityResult) -> list[int]:
    """Those that returned NaN, or an infinite value in regression."""
    return (~stability.decisions.isfinite()).any(1).nonzero().flatten().tolist()


def constant_accuracy(stability: StabilityResult, target: Tensor) -> float:
    """That of always giving the most common answer; in a multi-label task, each label's."""
    label, classes = stability._answers.columns, stability.probs.size(2)
    counts = (label * classes + target).bincount(minlength=(int(label.max()) + 1) * classes)
    return int(counts.view(-1, classes).amax(1).sum()) / len(target)


def constant_errors(stability: StabilityResult, target: Tensor) -> Tensor:
    """``[targets]``: a regression's mean absolute error if it always gave the median, which is the best constant."""
    label, target = stability._answers.columns, target.double()
    medians = target.new_zeros(int(label.max()) + 1)
    for column in label.unique():
        medians[column] = target[label == column].median()
    return segment_mean((target - medians[label]).abs(), label, len(medians))
