"""The measures of a change from a reference to a candidate, on any part of the matched items."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..numerics import Estimate
from ..stability import Answers, Estimates
from ._quality import quality, quality_names, says_relevance
from ._ratios import estimate_ratio

if TYPE_CHECKING:
    import pandas as pd

Among = Tensor | slice
_ALL = slice(None)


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

    def to_frame(self) -> "pd.DataFrame":
        """The measures and the quality as a table.

        Returns:
            A row for each measure and for each side's quality, with the columns ``mean``, ``low`` and ``high``.
        """
        import pandas as pd

        rows = dict(self.estimates)
        for name in self.reference_quality:
            rows[f"reference_{name}"] = Estimate(self.reference_quality[name])
            rows[f"candidate_{name}"] = Estimate(self.candidate_quality[name])
        table = pd.DataFrame.from_dict({name: vars(row) for name, row in rows.items()}, orient="index")
        return table[["mean", "low", "high"]].rename_axis("measure")


def is_invalid(values: Tensor, task: str) -> Tensor:
    """A ranking may give an infinite score on purpose."""
    return values.isnan() if task == "ranking" else ~values.isfinite()


class Change:
    """From each model of ``old`` to the one model of ``new``. ``rows`` says which items are labels of one row."""

    def __init__(self, old: Answers, new: Answers, rows: Tensor) -> None:
        self.old, self.new, self._task = old, new, new.decision.task
        self._units = None if new.labels is None else rows
        self._weights = torch.ones((), dtype=torch.float64).expand(len(rows))
        if self._task == "ranking":
            assert new.queries is not None
            _, query, counts = new.queries.unique(return_inverse=True, return_counts=True)
            self._weights = 1 / counts.clamp(max=new.decision.top_k)[query].double()  # every list weighs the same
            self._units = query if len(counts) > 1 else None

    @property
    def measures(self) -> list[str]:
        """The first is the one that says most about the task."""
        target, flips = self.new.target, [] if self.new.target is None else ["negative_flips", "positive_flips"]
        if self._task == "ranking":
            return ["top_k_overlap", *["lost_positives"] * (target is not None and says_relevance(target))]
        if self._task == "regression":
            return ["mae"] if self.new.decision.tolerance is None else ["mae", "churn", *flips]
        of_positives = ["positive_overlap", *["lost_positives"] * (target is not None)]
        return ["churn", *flips, *of_positives * self.new.is_binary]

    def differ(self, first: Tensor, second: Tensor) -> Tensor:
        """Of decisions or labels. Two values of a regression agree within its tolerance."""
        if self._task == "regression":
            return ~((first.double() - second.double()).abs() <= (self.new.decision.tolerance or 0.0))
        return first != second

    def _weights_of(self, among: Among) -> Tensor:
        if self._task == "regression" and self.new.labels is not None:  # every target weighs the same
            labels = self.new.labels[among]
            return 1 / labels.bincount()[labels].double()
        return self._weights[among]

    def _terms(self, measure: str, model: int, among: Among) -> tuple[Tensor, Tensor]:
        """Each item's part in the measure's numerator and denominator."""
        old, new, weights = self.old.decided[model, among], self.new.decided[0, among], self._weights_of(among)
        match measure:
            case "churn":
                return self.differ(old, new) * weights, weights
            case "mae":
                return (old.double() - new.double()).abs() * weights, weights
            case "positive_overlap":
                return old * new, torch.maximum(old, new)
            case "top_k_overlap":
                return old * new * weights, (old + new) / 2 * weights
        assert self.new.target is not None
        target = self.new.target[among]
        if measure == "lost_positives":
            caught = (old == 1) & (target > 0)
            return caught & (new != 1), caught
        right, wrong = (old, new) if measure == "negative_flips" else (new, old)
        return (~self.differ(right, target) & self.differ(wrong, target)) * weights, weights

    def estimates(self, among: Among = _ALL) -> dict[str, Estimate]:
        if any(bool(is_invalid(side.values[:, among], self._task).any()) for side in (self.old, self.new)):
            return dict.fromkeys(self.measures, Estimate(math.nan))
        units = None if self._units is None else self._units[among].unique(return_inverse=True)[1]
        models = range(len(self.old.values))
        return {
            name: estimate_ratio((self._terms(name, model, among) for model in models), units, is_share=name != "mae")
            for name in self.measures
        }

    def summary(self, among: Among = _ALL) -> ChangeSummary:
        old, new = (
            {
                name: fmean(quality(name, side, model, among) for model in range(len(side.values)))
                for name in quality_names(self.new)
            }
            for side in (self.old, self.new)
        )
        return ChangeSummary(self.estimates(among), old, new, len(self._weights[among]))
