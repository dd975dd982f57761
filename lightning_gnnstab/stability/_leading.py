"""The measure by which a result is judged first."""

import math
from collections.abc import Iterable

from ._result import StabilityResult

_RARE = 0.25


def has_rare_positives(stability: StabilityResult) -> bool:
    """Whether at most a quarter of the answers to a yes-or-no question are yes, in truth or as predicted."""
    if stability.probs.size(2) != 2:
        return False
    answers = (stability.decisions, stability.target)
    return any(float((each == 1).sum()) <= _RARE * each.numel() for each in answers if each is not None)


def leading_measure(stability: StabilityResult) -> str:
    """Rare positives leave the overall disagreement low even if no two members share one, so their overlap leads."""
    if has_rare_positives(stability) and not math.isnan(stability.summary["positive_overlap"].mean):
        return "positive_overlap"
    return stability.main_measure


def common_measure(leading: Iterable[str]) -> str:
    """For several results of one task."""
    measures = list(leading)
    return "positive_overlap" if "positive_overlap" in measures else next(iter(measures), "disagreement")
