"""The formulas of classification's measures: from a tally to a value for each pair of members."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .._checks import check_choice, warn_ignored
from ._summary import PairValues, StabilitySummary
from ._tally import Tally

MEASURES = (
    *("disagreement", "lower_bound", "upper_bound", "normalized", "true", "false"),
    *("mae", "symmetric_kl", "stable_fraction", "accuracy"),
)
_NEED_LABELS = ("lower_bound", "upper_bound", "normalized", "true", "false", "accuracy")
_NEED_PROBABILITIES = ("mae", "symmetric_kl")
_UNDEFINED = {
    "normalized": "in every pair a member is always right or always wrong, so the bounds coincide",
    "true": "no member gets any item right",
    "false": "no member gets any item wrong",
}


def _allowed(labelled: bool = True, graded: bool = True) -> list[str]:
    return [m for m in MEASURES if (labelled or m not in _NEED_LABELS) and (graded or m not in _NEED_PROBABILITIES)]


def applicable_measures(named: Sequence[str] | None, labelled: bool, graded: bool) -> list[str]:
    """The named measures, or else all that apply to items with or without labels, and scores (``graded``) or none."""
    for measure in named or ():
        check_choice("measures", measure, MEASURES)
        if measure not in _allowed(labelled=labelled):
            raise ValueError(f"The measure {measure!r} needs the labels: pass `target`, of shape [items].")
        if measure not in _allowed(graded=graded):
            raise ValueError(f"The measure {measure!r} needs `preds` as [members, items, classes]; got labels.")
    return list(named or _allowed(labelled, graded))


def warn_if_threshold_is_unused(named: Sequence[str] | None, threshold: object) -> None:
    if threshold is not None and named and not set(named) & set(_allowed(graded=False)):
        warn_ignored("threshold", f"{' and '.join(named)} compares probabilities, not decisions")


def _values(total: Tally, measure: str) -> Tensor:
    """One value for each pair, for each member, or in all. A ratio of 0/0 gives NaN."""
    dtype = total.kl.dtype
    items, differ, both = total.items.to(dtype), total.differ.to(dtype), total.both_right.to(dtype)
    right = both.diag().unsqueeze(1)
    wrong = items - right
    lower, upper = (wrong - wrong.t()).abs(), torch.minimum(items, wrong + wrong.t())
    part, whole = {
        "disagreement": (differ, items),
        "lower_bound": (lower, items),
        "upper_bound": (upper, items),
        "normalized": (differ - lower, upper - lower),
        "true": (right - both, right),
        "false": (differ - (right - both), wrong),
        "mae": (total.absolute, items),
        "symmetric_kl": (total.kl.clamp(min=0), items),
        "stable_fraction": (total.unanimous.to(dtype), items),
        "accuracy": (right.flatten(), items),
    }[measure]
    return part / whole


def pair_values(total: Tally, measures: Iterable[str]) -> PairValues:
    values = {measure: _values(total, measure) for measure in measures}
    return PairValues(values, total.invalid, total.items, _UNDEFINED, ("symmetric_kl",))


def mean_measures(total: Tally, measures: Iterable[str], *, warn: bool = True) -> dict[str, Tensor]:
    return pair_values(total, measures).means(warn=warn)


def summarize(total: Tally, measures: Iterable[str], *, warn: bool = True) -> StabilitySummary:
    return pair_values(total, measures).summary(warn=warn)
