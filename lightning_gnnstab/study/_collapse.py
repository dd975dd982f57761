"""Models that give every item the same answer. They agree perfectly, and have learned nothing."""

import torch
from torch import Tensor

from ..model import Classification
from ..stability import StabilityResult

COLLAPSED_SHARE = "collapsed_share"
"""Among a sweep point's estimates, the share of its members that have collapsed."""


def _label_of(stability: StabilityResult) -> Tensor:
    """``[items]``. A task with one class for each item has one label."""
    return torch.zeros_like(stability.ids) if stability.labels is None else stability.labels


def _is_constant(values: Tensor, label: Tensor) -> Tensor:
    """``[rows, labels]`` from ``[rows, items]``. A label without items counts as constant."""
    index, blank = label.expand_as(values), values.new_zeros(len(values), int(label.max()) + 1)
    lowest, highest = (blank.scatter_reduce(1, index, values, how, include_self=False) for how in ("amin", "amax"))
    return lowest == highest


def _should_vary(stability: StabilityResult) -> Tensor:
    """``[labels]``: where one answer for all items cannot be right, or is suspect for want of true classes."""
    label = _label_of(stability)
    if stability.target is None:
        return label.bincount() > 1
    return ~_is_constant(stability.target.unsqueeze(0), label)[0]


def _never_varies(stability: StabilityResult) -> Tensor:
    """``[members, labels]``. A member that returned NaN has diverged, which is another fault."""
    sound = stability.probs.isfinite().flatten(1).all(1, keepdim=True)
    return _is_constant(Classification.decide(stability.probs), _label_of(stability)) & sound


def collapsed_members(stability: StabilityResult) -> list[int]:
    """Those that predict one class, or one set of labels, for every item."""
    return (_never_varies(stability).all(1) & _should_vary(stability).any()).nonzero().flatten().tolist()


def collapsed_labels(stability: StabilityResult) -> list[int]:
    """The labels of a multi-label task on which no member's answer depends on the item."""
    if stability.labels is None:
        return []
    return (_never_varies(stability).all(0) & _should_vary(stability)).nonzero().flatten().tolist()


def constant_accuracy(stability: StabilityResult, target: Tensor) -> float:
    """That of always giving the most common answer; in a multi-label task, each label's."""
    label, classes = _label_of(stability), stability.probs.size(2)
    counts = (label * classes + target).bincount(minlength=(int(label.max()) + 1) * classes)
    return int(counts.view(-1, classes).amax(1).sum()) / len(target)
