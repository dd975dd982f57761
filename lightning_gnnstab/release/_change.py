"""The measures of a change from a reference to a candidate, on any part of the matched items."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..measures import (
    LOG_KEYS,
    Estimates,
    Sums,
    change_means,
    change_sums,
    change_terms,
    estimate_ratio,
    estimates_by_jackknife,
    warn_if_all_are_listed,
)
from ..numerics import Estimate
from ..predictions import Lineup
from ..tasks import Answers, Task

if TYPE_CHECKING:
    import pandas as pd

_SIDES = ("reference", "candidate", "difference")


@dataclass(frozen=True, repr=False)
class ChangeSummary(Estimates):
    """What changed on some items. ``summary["churn"]`` is an ``Estimate``, and ``dict(summary)`` has all.

    Attributes:
        estimates: By measure. The 95% intervals cover the choice of items, not of seeds; ``std`` is NaN.
        reference_quality: With labels: ``accuracy``, ``average_precision`` or ``error``, the mean absolute one.
        candidate_quality: The same of the candidate.
        num_items: How many items were counted.
    """

    estimates: dict[str, Estimate]
    reference_quality: dict[str, float]
    candidate_quality: dict[str, float]
    num_items: int
    _intervals = None
    """Computes ``quality``, which costs twenty times the rest."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_intervals"}

    @cached_property
    def quality(self) -> dict[str, Estimate]:
        """With intervals, as ``reference_accuracy``, ``candidate_accuracy``, ``difference_accuracy`` and so on."""
        if self._intervals is not None:
            return self._intervals()
        sides = {"reference": self.reference_quality, "candidate": self.candidate_quality}
        return {f"{side}_{name}": Estimate(own[name]) for name in self.reference_quality for side, own in sides.items()}

    def to_frame(self) -> "pd.DataFrame":
        """The measures and the quality as a table.

        Returns:
            A row for each measure and for each side's quality, with the columns ``mean``, ``low`` and ``high``.
        """
        import pandas as pd

        rows = self.estimates | {name: own for name, own in self.quality.items() if not name.startswith("difference")}
        table = pd.DataFrame.from_dict({name: vars(row) for name, row in rows.items()}, orient="index")
        return table[["mean", "low", "high"]].rename_axis("measure")


def _measures(task: Task, answers: Answers) -> list[str]:
    return task.changes(answers.values.size(2) == 2, labelled=bool(task.qualities(answers)))


def quality_of(task: Task, name: str, answers: Answers, model: int) -> float:
    is_undefined = not answers.values.size(1) or answers.values[model].isnan().any()
    return math.nan if is_undefined else task.quality(name, answers, model)


class Change:
    """From each model of ``old`` to the one model of ``new``. ``rows`` says which items are labels of one row.

    Attributes:
        measures: The first is the one that says most about the task.
    """

    def __init__(self, task: Task, old: Answers, new: Answers, rows: Tensor, has_scores: bool = True) -> None:
        self.task, self.old, self.new, self.measures = task, old, new, _measures(task, new)
        self._qualities, self._units = task.qualities(new), None if new.labels is None else rows
        self._qualities = [name for name in self._qualities if has_scores or name != "average_precision"]
        if task.has_queries:
            self._units = None if new.queries is None or len(new.queries.unique()) < 2 else new.queries

    def _sides(self, among: Tensor | None) -> tuple[Answers, Answers]:
        return (self.old, self.new) if among is None else (self.old.among(among), self.new.among(among))

    def estimates(self, among: Tensor | None = None) -> dict[str, Estimate]:
        old, new = self._sides(among)
        if any(bool(self.task.is_invalid(side.values).any()) for side in (old, new)):
            return dict.fromkeys(self.measures, Estimate(math.nan))
        units, weights = self._units, new.weights
        if units is not None:
            units = (units if among is None else units[among]).unique(return_inverse=True)[1]
        if self.task.is_continuous and new.labels is not None:  # every target weighs the same
            weights = 1 / new.labels.bincount()[new.labels].double()
        rest = new.decided[0], new.target, self.task.decision.tolerance, weights
        return {
            name: estimate_ratio((change_terms(name, own, *rest) for own in old.decided), units, is_share=name != "mae")
            for name in self.measures
        }

    def summary(self, among: Tensor | None = None) -> ChangeSummary:
        sides = self._sides(among)
        old, new = (
            {
                name: fmean(quality_of(self.task, name, side, m) for m in range(len(side.values)))
                for name in self._qualities
            }
            for side in sides
        )
        summary = ChangeSummary(self.estimates(among), old, new, sides[1].values.size(1))
        vars(summary)["_intervals"] = partial(self.qualities, among)
        return summary

    def qualities(self, among: Tensor | None = None) -> dict[str, Estimate]:
        """By a jackknife over the same parts for both sides, so that the difference is paired."""
        sides, found = self._sides(among), dict[str, Estimate]()
        units = torch.arange(sides[1].values.size(1)) if self._units is None else self._units
        units = units if among is None or self._units is None else units[among]
        for name in self._qualities:

            def values(places: Tensor, name: str = name) -> list[float]:
                old, new = (side if len(places) == len(units) else side.among(places) for side in sides)
                then = fmean(quality_of(self.task, name, old, model) for model in range(len(old.values)))
                return [then, now := quality_of(self.task, name, new, 0), now - then]

            top = math.inf if name == "error" else 1.0
            estimates = estimates_by_jackknife(
                values, units, sides[1].values[0, :, -1], [(0.0, top), (0.0, top), (-top, top)]
            )
            found |= {f"{side}_{name}": own for side, own in zip(_SIDES, estimates, strict=True)}
        return found


def sums_of_changes(lineup: Lineup, pairs: Iterable[tuple[int, int]]) -> Sums:
    """For pairs of a model of the first side and its reference on the second. They add up over batches."""
    task, new, old = lineup.task(0), lineup.answers(0), lineup.answers(1)
    measures = [measure for measure in _measures(task, new) if measure in LOG_KEYS]
    rest = (
        new.target,
        task.decision.tolerance,
        new.weights,
        (new.columns, new.num_labels) if task.is_continuous else None,
    )
    each = [change_sums(measures, old.decided[theirs], new.decided[own], *rest) for own, theirs in pairs]
    sums = {name: torch.stack([pair[name] for pair in each]) for name in each[0]}
    listed = {"listed": (new.decided[0] == 1).sum()} if task.has_queries else {}
    return sums | listed | {"items": sums["items"][0], "invalid": sums["invalid"].sum(0)}


def change_values(task: Task, sums: Sums) -> dict[str, Tensor]:
    """The means over the pairs, by the keys of logs."""
    if task.decision.top_k is not None:
        warn_if_all_are_listed(int(sums["items"]), int(sums["listed"]), task.decision.top_k)
    return change_means(sums)
