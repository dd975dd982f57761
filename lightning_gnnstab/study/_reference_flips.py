"""What changed between a reference model and the members, in the terms of the task."""

import math

import torch
from torch import Tensor

from ..stability import Answers, StabilityResult, flips, regression_flips
from ._collapse import diverged_members

_OVERLAPS = ("positive_overlap", "top_k_overlap")


def flips_from_first(joined: StabilityResult) -> dict[str, float]:
    """The first of the result's models is the reference. Each value is a mean over the others."""
    old, *new = joined.decisions
    if joined.decision.task == "regression":
        return _means([_regression_flips(joined, values, old) for values in new])
    found = {}
    if joined.decision.task == "classification":
        found = _means([flips(classes, old, joined.target) for classes in new])
    pairs = Answers(joined.decision, joined.probs, None, joined.labels, joined.queries).summary().pairs
    for measure in (measure for measure in _OVERLAPS if measure in pairs):
        found[f"churn_{measure}"] = math.nan if diverged_members(joined) else float(pairs[measure][0, 1:].nanmean())
    return found


def _regression_flips(joined: StabilityResult, new: Tensor, old: Tensor) -> dict[str, float]:
    """Every target weighs the same, however many of its labels are missing."""
    labels, target = torch.zeros_like(joined.ids) if joined.labels is None else joined.labels, joined.target
    return _means(
        [
            regression_flips(new[own], old[own], None if target is None else target[own], joined.decision.tolerance)
            for own in (labels == label for label in labels.unique())
        ]
    )


def _means(found: list[dict[str, Tensor]] | list[dict[str, float]]) -> dict[str, float]:
    return {key: sum(float(each[key]) for each in found) / len(found) for key in found[0]}
