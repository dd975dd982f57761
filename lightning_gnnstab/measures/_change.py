"""The measures of a change from one model's decisions to another's. Each is a ratio of two sums over items."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..numerics import wide_float
from ._summary import PairValues, Sums

FLIPS = ("churn", "negative_flips", "positive_flips")
LOG_KEYS = {
    name: name if name in FLIPS else f"churn_{name}" for name in ("mae", *FLIPS, "positive_overlap", "top_k_overlap")
}
"""The measures that callbacks, Metrics and studies report, with their keys there."""
_UNDEFINED = {"churn_positive_overlap": "no item is predicted to be positive"}


def differ(first: Tensor, second: Tensor, tolerance: float | None) -> Tensor:
    """Of decisions or labels. Two values of a regression agree within its tolerance."""
    if tolerance is None:
        return first != second
    wide = wide_float(first.device)
    return ~((first.to(wide) - second.to(wide)).abs() <= tolerance)


def change_terms(
    measure: str, old: Tensor, new: Tensor, target: Tensor | None, tolerance: float | None, weights: Tensor | None
) -> Tensor:
    """``[2, items]``: each item's part in the measure's numerator and denominator."""
    wide = wide_float(new.device)
    below = torch.ones_like(new)
    match measure:
        case "churn":
            above = differ(old, new, tolerance)
        case "mae":
            above = (old.to(wide) - new.to(wide)).abs()
        case "positive_overlap":
            above, below = old * new, torch.maximum(old, new)
        case "top_k_overlap":
            above, below = old * new, (old + new) / 2
        case "lost_positives":
            assert target is not None
            below, weights = (old == 1) & (target > 0), None
            above = below & (new != 1)
        case _:
            assert target is not None
            right, wrong = {"negative_flips": (old, new), "positive_flips": (new, old)}[measure]
            above = ~differ(right, target, tolerance) & differ(wrong, target, tolerance)
    terms = torch.stack([above.to(wide), below.to(wide)])
    return terms if weights is None else terms * weights


def change_sums(
    measures: Iterable[str],
    old: Tensor,
    new: Tensor,
    target: Tensor | None,
    tolerance: float | None = None,
    weights: Tensor | None = None,
    parts: tuple[Tensor, int] | None = None,
) -> Sums:
    """``[2, parts]`` for each measure. ``parts`` has each item's, and their number; every part weighs the same."""
    invalid = torch.stack([(~side.isfinite()).sum() for side in (old, new)])
    sums = {"items": invalid.new_tensor(len(new)), "invalid": invalid}
    for measure in measures:
        terms = change_terms(measure, old, new, target, tolerance, weights)
        by_part = parts and terms.new_zeros(2, parts[1]).index_add_(1, parts[0], terms)
        sums[measure] = terms.sum(1, keepdim=True) if by_part is None else by_part
    return sums


def changes_in(tally: Sums, measures: Iterable[str], old: Tensor | int = 0, new: Tensor | int = 1) -> Sums:
    """The same sums from members' tally, which holds them for every pair. ``old`` and ``new`` number its members."""
    members = len(tally["invalid"])

    def of(name: str, first: Tensor | int, second: Tensor | int) -> Tensor:
        return tally[name].view(-1, members, members).permute(1, 2, 0)[first, second].to(wide_float(tally[name].device))

    def above(measure: str) -> Tensor:
        if measure in ("churn", "mae"):
            return of("differ" if measure == "churn" else "absolute", old, new)
        right = old if measure == "negative_flips" else new
        return of("both_right", right, right) - of("both_right", old, new)

    sums = {m: torch.stack(torch.broadcast_tensors(above(m), tally["items"].view(-1)), -2) for m in measures}
    return sums | {"items": tally["items"].sum(), "invalid": tally["invalid"]}


def change_means(sums: Sums, *, warn: bool = True) -> dict[str, Tensor]:
    """By ``LOG_KEYS``. A measure's sums may be those of several pairs, stacked along a first dimension."""
    ratios = {key: sums[m][..., 0, :] / sums[m][..., 1, :] for m, key in LOG_KEYS.items() if m in sums}
    values = {key: ratio.nanmean(-1) for key, ratio in ratios.items()}
    return PairValues(values, sums["invalid"], sums["items"], _UNDEFINED).means(warn=warn)
