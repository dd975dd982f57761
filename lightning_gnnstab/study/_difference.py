"""Is A steadier than B?"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import torch

from .._checks import check_choice, warn
from .._frames import Tabular
from ..measures import HIGHER_IS_STEADIER
from ..numerics import Estimate
from ..stability import (
    COLLAPSED_SHARE,
    Decision,
    Group,
    StabilityResult,
    StabilitySummary,
    collapsed_members,
    common_measure,
    leading_measure,
)
from ..tasks import TASKS
from ._result import StudyResult
from ._sweep import SweepPoint
from ._welch import (
    Mean,
    count_members,
    jackknife_variances,
    p_value,
    paired_difference,
    welch_difference,
    with_interval,
)

if TYPE_CHECKING:
    import pandas as pd

Comparable = StabilityResult | StudyResult | SweepPoint | Group | StabilitySummary
_NOT_OF_STEADINESS = ("accuracy", "error", "error_rate", "lower_bound", "upper_bound")


@dataclass(frozen=True, repr=False)
class StabilityDifference(Tabular):
    """What ``compare_stability`` found. ``difference["accuracy"]`` is an ``Estimate`` of A's value minus B's.

    Attributes:
        measure: The one that ``mean``, ``low``, ``high``, ``p_value`` and ``steadier`` speak of.
        estimates: A minus B with its 95% interval, for each measure that both have. ``std`` is the standard error.
        p_values: Two-sided, by measure.
        a: A's own estimates.
        b: B's own estimates.
        collapsed: ``"a"``, ``"b"`` or both, if members there give every item the same answer.
    """

    measure: str
    estimates: dict[str, Estimate]
    p_values: dict[str, float]
    a: dict[str, Estimate]
    b: dict[str, Estimate]
    collapsed: list[str] = field(default_factory=list)

    def __getitem__(self, measure: str) -> Estimate:
        return self.estimates[measure]

    @property
    def mean(self) -> float:
        """A's value of ``measure`` minus B's."""
        return self[self.measure].mean

    @property
    def low(self) -> float:
        """The lower end of its 95% interval; NaN if a side has two members."""
        return self[self.measure].low

    @property
    def high(self) -> float:
        """The upper end."""
        return self[self.measure].high

    @property
    def p_value(self) -> float:
        """Two-sided, against no difference."""
        return self.p_values[self.measure]

    @property
    def steadier(self) -> Literal["a", "b"] | None:
        """``None`` unless the interval excludes 0 and no member has collapsed."""
        if self.collapsed or not (self.low > 0 or self.high < 0):
            return None
        return "a" if (self.mean > 0) == (self.measure in HIGHER_IS_STEADIER) else "b"

    def to_frame(self) -> "pd.DataFrame":
        """The differences as a table.

        Returns:
            A row for each measure, ``measure`` first, with the columns ``a``, ``b``, ``difference``, ``low``,
            ``high`` and ``p_value``.
        """
        import pandas as pd

        rows = {
            measure: [self.a[measure].mean, self.b[measure].mean, gap.mean, gap.low, gap.high, self.p_values[measure]]
            for measure, gap in self.estimates.items()
        }
        columns = ["a", "b", "difference", "low", "high", "p_value"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("measure")

    def _caption(self) -> str:
        if self.collapsed:
            return f"no verdict, since members of {' and '.join(map(str.upper, self.collapsed))} have collapsed"
        if math.isnan(self.low):
            return f"no verdict, since {self.measure} is NaN or a side has fewer than three members"
        if self.steadier is None:
            return f"no clear difference in {self.measure}"
        return f"{self.steadier.upper()} is steadier in {self.measure}"


@dataclass(frozen=True)
class _Side:
    """What a comparison needs of either result. A summary alone knows neither its decision nor its items."""

    estimates: dict[str, Estimate]
    means: dict[str, Mean]
    measure: str
    summary: StabilitySummary | None = None
    decision: Decision | None = None
    ids: torch.Tensor | None = None
    has_collapsed: bool = False

    @property
    def task(self) -> str:
        return _task_with(self.estimates) if self.decision is None else self.decision.task


def _task_with(measures: Collection[str]) -> str:
    """The first task that has the most of them."""
    return max(TASKS, key=lambda name: len(TASKS[name].measures.keys() & set(measures)))


def _means_of(summary: StabilitySummary) -> dict[str, Mean]:
    dof = count_members(summary) - 1
    return {m: Mean(summary[m].mean, variance, dof) for m, variance in jackknife_variances(summary).items()}


def _side_of_point(point: SweepPoint) -> _Side:
    if point.variances is None:
        without_interval = (COLLAPSED_SHARE, "stable_fraction")
        means = {m: Mean.from_interval(e) for m, e in point.estimates.items() if m not in without_interval}
    else:
        means = {m: Mean(point.estimates[m].mean, var, point.num_members - 1) for m, var in point.variances.items()}
    has_collapsed = COLLAPSED_SHARE in point.estimates
    return _Side(point.estimates, means, point.measure, decision=point.decision, has_collapsed=has_collapsed)


def _side(name: str, result: Comparable) -> _Side:
    match result:
        case StudyResult(stability=None):
            raise ValueError(f"`{name}` is a study without `stability`. Of a sweep, compare two of its `points`.")
        case StudyResult(stability=StabilityResult() as stability) | (StabilityResult() as stability):
            summary, known = stability.summary, (stability.decision, stability.ids, bool(collapsed_members(stability)))
            return _Side(summary.estimates, _means_of(summary), leading_measure(stability), summary, *known)
        case SweepPoint():
            return _side_of_point(result)
        case Group(summary=summary) | (StabilitySummary() as summary):
            first = (next(iter(TASKS[_task_with(summary.estimates)].measures)), *summary)
            measure = next(measure for measure in first if measure in summary.estimates)
            return _Side(summary.estimates, _means_of(summary), measure, summary)
    raise TypeError(
        f"`{name}` must be what `analyze_stability` or `examine` returned, a point of a sweep, a group or a summary; "
        f"got {type(result).__name__}."
    )


def _check_alike(a: _Side, b: _Side, paired: bool) -> None:
    if a.task != b.task:
        raise ValueError(f"`result_a` is a {a.task} and `result_b` a {b.task}. Measure both with one `adapter`.")
    for option in ("tolerance", "top_k") if a.decision and b.decision else ():
        first, second = getattr(a.decision, option), getattr(b.decision, option)
        if first != second and None not in (first, second):
            raise ValueError(f"The results' `{option}` is {first} and {second}. Measure both with one `adapter`.")
    if paired:
        if a.summary is None or b.summary is None:
            raise ValueError("`paired` needs each pair's values, which a point of a sweep does not keep.")
        if (first := count_members(a.summary)) != (second := count_members(b.summary)):
            raise ValueError(f"`paired` needs the same members on both sides; got {first} and {second}.")
    elif a.ids is not None and b.ids is not None and not a.ids.cpu().equal(b.ids.cpu()):
        warn(
            f"The results are of different items ({len(a.ids):,} and {len(b.ids):,}), so a difference may come from "
            "the items and not from the models. The interval covers the choice of seeds alone."
        )


def compare_stability(
    result_a: Comparable, result_b: Comparable, *, measure: str | None = None, paired: bool = False
) -> StabilityDifference:
    """Is A steadier than B? The difference of each measure, with Welch's interval from the two jackknife variances.

    Two intervals can overlap although the difference is clear, so compare by this and not by eye.

    Args:
        result_a: What ``analyze_stability`` or ``examine`` returned, a point of a sweep, a group or a summary.
        result_b: Another of the same task. The number of members may differ; an interval needs three on each side.
        measure: The one that decides. By default ``disagreement``, or ``positive_overlap`` where a result or point
            has rare positives; ``mae`` in regression, and ``top_k_overlap`` in ranking.
        paired: Both sides are of the same members in the same order, as two groups of one result are. The jackknife
            then leaves each member out of both.

    Returns:
        A minus B. The intervals cover the choice of seeds, not of items.

    Example:
        >>> truth = torch.arange(200) % 3
        >>> def ensemble(noise):
        ...     logits = torch.eye(3)[truth] + noise * torch.randn(8, 200, 3)
        ...     return StabilityResult(logits.softmax(-1), truth, torch.arange(200), "node")
        >>> compare_stability(ensemble(0.4), ensemble(0.8)).steadier
        'a'
    """
    a, b = _side("result_a", result_a), _side("result_b", result_b)
    _check_alike(a, b, paired)
    shared = [name for name in a.means if name in b.means]
    measure = common_measure([a.measure, b.measure]) if measure is None else measure
    check_choice("measure", measure, [name for name in shared if name not in _NOT_OF_STEADINESS])
    gaps = {
        name: paired_difference(a.means[name], b.means[name], a.summary, b.summary, name)
        if paired and a.summary is not None and b.summary is not None
        else welch_difference(a.means[name], b.means[name])
        for name in dict.fromkeys([measure, *shared])
    }
    collapsed = [name for name, side in (("a", a), ("b", b)) if side.has_collapsed]
    for name in collapsed:
        warn(
            f"Members of `result_{name}` have collapsed: each gives every item the same answer. That is no "
            "steadiness, so neither side is called steadier."
        )
    estimates = {name: with_interval(gap) for name, gap in gaps.items()}
    p_values = {name: p_value(gap) for name, gap in gaps.items()}
    return StabilityDifference(measure, estimates, p_values, dict(a.estimates), dict(b.estimates), collapsed)
