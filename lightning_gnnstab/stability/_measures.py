"""From a tally to pair matrices, means and intervals."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._checks import check_choice
from ..model import Classification
from ..numerics import Estimate, t_quantile
from ._tally import Tally

MEASURES = Classification.measures()
_UNDEFINED = {
    "normalized": "in every pair a member is always right or always wrong, so the bounds coincide",
    "true": "no member gets any item right",
    "false": "no member gets any item wrong",
}


@dataclass(frozen=True)
class StabilitySummary:
    """Every measure with its spread. ``summary["disagreement"]`` is an ``Estimate``.

    Attributes:
        estimates: By measure. ``std`` is over pairs (over members for ``accuracy``). Pairs share members, so the
            interval comes from a jackknife over members; it covers the choice of seeds, not of items.
        pairs: ``[members, members]`` for each pairwise measure, NaN where undefined. Row i of ``true`` and
            ``false`` conditions on member i.
        num_items: How many items were counted.
    """

    estimates: dict[str, Estimate]
    pairs: dict[str, Tensor]
    num_items: int

    def __getitem__(self, measure: str) -> Estimate:
        return self.estimates[measure]


def applicable_measures(named: Sequence[str] | None, labelled: bool, graded: bool) -> list[str]:
    """The named measures, or else all that apply to items with or without labels, and scores (``graded``) or none."""
    for measure in named or ():
        check_choice("measures", measure, MEASURES)
        if measure not in Classification.measures(labelled=labelled):
            raise ValueError(f"The measure {measure!r} needs the labels: pass `target`, of shape [items].")
        if measure not in Classification.measures(graded=graded):
            raise ValueError(f"The measure {measure!r} needs `preds` as [members, items, classes]; got labels.")
    return list(named or Classification.measures(labelled, graded))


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
    values, broken = part / whole, total.invalid > 0
    if values.dim() == 2:
        broken = broken.unsqueeze(0) | broken.unsqueeze(1)
    return values.masked_fill(broken if values.dim() else broken.any(), math.nan)


def _off_diagonal(values: Tensor) -> Tensor:
    return values.clone().fill_diagonal_(math.nan) if values.dim() == 2 else values


def _warn_undefined(total: Tally, undefined: list[str]) -> None:
    if total.invalid.any():
        members = total.invalid.nonzero().flatten().tolist()
        why = f"member(s) {members} returned NaN or infinity, so they have probably diverged"
    elif not total.items:
        why = "no labelled item was seen"
    else:
        why = "; ".join(_UNDEFINED[measure] for measure in undefined)
    warnings.warn(f"{', '.join(undefined)} is NaN: {why}.", stacklevel=3)


def mean_measures(total: Tally, measures: Iterable[str], *, warn: bool = True) -> dict[str, Tensor]:
    """The mean over the pairs that are defined; NaN if any member returned NaN."""
    broken = total.invalid.any()
    out = {m: _off_diagonal(_values(total, m)).nanmean().masked_fill(broken, math.nan) for m in measures}
    undefined = [measure for measure, value in out.items() if value.isnan()]
    if undefined and warn:
        _warn_undefined(total, undefined)
    return {measure: value.to(torch.get_default_dtype()) for measure, value in out.items()}


def _estimate(values: Tensor, measure: str) -> Estimate:
    """The mean, with the interval from a jackknife that leaves out one member at a time."""
    if not values.dim():
        return Estimate(float(values))
    members, values = len(values), _off_diagonal(values)
    defined, filled = ~values.isnan(), values.nan_to_num()
    mean = float(values.nanmean())
    if values.dim() == 2:
        own, own_count = filled.sum(0) + filled.sum(1), defined.sum(0) + defined.sum(1)
    else:
        own, own_count = filled, defined.long()
    without = (filled.sum() - own) / (defined.sum() - own_count)
    half = t_quantile(members - 1) * float(((members - 1) * without.var(correction=0)).sqrt())
    std = float(values[defined].std(correction=0)) if defined.any() else math.nan
    if not math.isfinite(half):
        return Estimate(mean, std)
    ceiling = math.inf if measure == "symmetric_kl" else 1.0
    return Estimate(mean, std, max(0.0, mean - half), min(ceiling, mean + half))


def summarize(total: Tally, measures: Iterable[str], *, warn: bool = True) -> StabilitySummary:
    defined = mean_measures(total, measures, warn=warn)
    values = {measure: _values(total, measure).cpu().double() for measure in defined}
    estimates = {m: Estimate(math.nan) if defined[m].isnan() else _estimate(values[m], m) for m in defined}
    return StabilitySummary(estimates, {m: v for m, v in values.items() if v.dim() == 2}, int(total.items))
