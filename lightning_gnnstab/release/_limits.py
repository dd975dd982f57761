"""A limit on a measure, and its verdict on all items or on the worst group."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from .._checks import check_choice, check_count, check_share, warn_ignored
from ..measures import HIGHER_IS_STEADIER

MIN_GROUP_SIZE = 30
_ROUNDING = 1e-6  # of a limit: what float32 makes of a value that is exactly at it
_IN_ANY_UNIT = ("mae", "error", "quality_drop", "lift")
_WORDS = {"mae": "mean absolute difference", "error": "mean absolute error", "top_k_overlap": "top-k overlap"}
_NEEDS = {
    "churn": "classification, or a regression with a `tolerance`",
    "disagreement": "classification, or a regression with a `tolerance`",
    "negative_flips": "labels, and classification or a regression with a `tolerance`",
    "lost_positives": "labels, and a binary, multi-label or ranking task",
    "positive_overlap": "a binary or multi-label task",
    "top_k_overlap": "a ranking",
    "mae": "a regression",
    "accuracy": "labels and classification",
    "average_precision": "labels, scores, and a binary, multi-label or ranking task",
    "error": "labels and a regression",
    "quality_drop": "labels",
}
_UNDEFINED = {
    "positive_overlap": "no item is predicted positive",
    "lost_positives": "the reference caught no positive",
    "average_precision": "the items are not both positive and negative",
}


def keeps(value: float, bound: float, *, is_floor: bool = False) -> bool:
    """The one rule for every limit: a value at the limit keeps it, and NaN never does."""
    return (value >= bound if is_floor else value <= bound) or math.isclose(
        value, bound, rel_tol=_ROUNDING, abs_tol=1e-12
    )


@dataclass(frozen=True)
class Verdict:
    """One value of a result against its limit.

    Attributes:
        what: What was measured, in words.
        value: Its mean.
        limit: The most that is allowed; for a lift, an overlap or another floor, the least.
        passed: Whether the value keeps the limit. A value of NaN never does.
        reason: What the numbers alone do not say, such as why the value is NaN.
    """

    what: str
    value: float
    limit: float
    passed: bool
    reason: str = ""

    def __bool__(self) -> bool:
        """So that ``all(verdicts)`` is false if one has failed."""
        return bool(self.passed)


@dataclass(frozen=True)
class Limit:
    name: str
    """``max_`` or ``min_`` and the measure."""
    bound: float

    def __post_init__(self) -> None:
        if self.measure not in _IN_ANY_UNIT:
            check_share(self.name, self.bound, allow_zero=True)
        elif isinstance(self.bound, bool) or not isinstance(self.bound, Real) or not math.isfinite(self.bound):
            raise ValueError(f"`{self.name}` must be a number; got {self.bound!r}.")

    @property
    def measure(self) -> str:
        return self.name[len("max_") :]

    @property
    def words(self) -> str:
        return _WORDS.get(self.measure, self.measure.replace("_", " "))

    def excess(self, value: float) -> float:
        return value - self.bound if self.name.startswith("max_") else self.bound - value

    def value_in(self, values: Mapping[str, float]) -> float:
        if self.measure not in values:
            raise ValueError(f"`{self.name}` cannot be checked: it needs {_NEEDS[self.measure]}.")
        return values[self.measure]

    def judge(self, value: float, reason: str = "", what: str = "") -> Verdict:
        passed = keeps(value, self.bound, is_floor=self.name.startswith("min_"))
        return Verdict(what or self.words, value, self.bound, bool(passed), reason)

    def verdict(self, values: Mapping[str, float], fault: str = "") -> Verdict:
        """``fault`` is why all measures are NaN, if they are."""
        value = self.value_in(values)
        return self.judge(
            value, (fault or _UNDEFINED.get(self.measure, "it is undefined on these items")) * math.isnan(value)
        )


def beside_noise(verdict: Verdict, limit: Limit, floor: float, same_batches: bool) -> Verdict:
    """With what a loader's sampling alone makes of the measure. The verdict stands either way."""
    if math.isnan(floor):
        return verdict
    note = f"sampling alone gives {floor:.4g}"
    if not limit.judge(floor).passed:
        note += ", which breaks this limit"
    if same_batches:
        note += "; the models saw the same batches, so none of that is in the value"
    elif not limit.judge(floor).passed:
        note += ". Evaluate with all neighbours, average more `draws`, or compare with the live reference"
    return replace(verdict, reason="; ".join(filter(None, (verdict.reason, note))))


def budget_name(measure: str) -> str:
    """The argument that limits this measure of change."""
    return f"{'min' if measure in HIGHER_IS_STEADIER else 'max'}_{measure}"


def limits_in(given: Mapping[str, Any]) -> list[Limit]:
    return [Limit(name, bound) for name, bound in given.items() if bound is not None]


def read_limits(argument: str, given: Mapping[str, float] | None, names: Iterable[str]) -> list[Limit]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"`{argument}` must be a mapping from a limit's name to its value; got {given!r}.")
    for name in given or {}:
        check_choice(argument, name, names)
    return [Limit(name, bound) for name, bound in (given or {}).items()]


def read_group_limits(given: Mapping[str, float] | None, names: Iterable[str], min_size: int) -> list[Limit]:
    check_count("min_group_size", min_size)
    if not (limits := read_limits("group_limits", given, names)) and min_size != MIN_GROUP_SIZE:
        warn_ignored("min_group_size", "it needs `group_limits`")
    return limits


def worst_group(
    limit: Limit, groups: Mapping[str, tuple[int, Mapping[str, float]]], min_size: int, fault: str = ""
) -> Verdict:
    """``groups`` has each one's size and values. A group is left out where the measure is 0/0."""
    what = f"{limit.words} in the worst group"
    values = {name: limit.value_in(own) for name, (_, own) in groups.items()}
    judged = [name for name, (size, _) in groups.items() if size >= min_size and not math.isnan(values[name])]
    if fault or not judged:
        return Verdict(what, math.nan, limit.bound, False, fault or f"no group of {min_size} or more items has a value")
    worst = max(judged, key=lambda name: limit.excess(values[name]))
    reason = f"{worst}, with {groups[worst][0]:,} items"
    if len(judged) < len(groups):
        reason += f"; {len(groups) - len(judged):,} of {len(groups):,} groups are too small or have no value"
    return limit.judge(values[worst], reason, what)
