"""What changed between a reference model and the members, in the terms of the task."""

import math
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from .._files import expanded
from ..data import Stage
from ..model import ModelAdapter, read_reference
from ..stability import Answers, RecordedPredictions, StabilityResult, flips, regression_flips
from ._collapse import diverged_members
from ._release import compare_release
from ._storage import load_recorded

_OVERLAPS = ("positive_overlap", "top_k_overlap")
_KEYS = {name: name for name in ("churn", "negative_flips", "positive_flips")}
_KEYS |= {name: f"churn_{name}" for name in ("mae", *_OVERLAPS)}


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


def flips_from_record(
    record: RecordedPredictions, members: Sequence[nn.Module], data: Any, adapter: ModelAdapter | None, stage: Stage
) -> dict[str, float]:
    """The same keys, over the items that match by id."""
    summaries = [compare_release(member, record, data, adapter=adapter, stage=stage).summary for member in members]
    return _means([{_KEYS[m]: found[m].mean for m in _KEYS if m in found.estimates} for found in summaries])


def flips_reference(
    reference: Any, like: nn.Module, build: Callable[..., nn.Module] | None = None
) -> nn.Module | RecordedPredictions:
    """A folder holds recorded predictions, and a file a checkpoint."""
    if isinstance(reference, str | PathLike) and expanded(reference).is_dir():
        return load_recorded(reference, "reference")
    return reference if isinstance(reference, RecordedPredictions) else read_reference(reference, like, build)
