"""What a user does with a model's outputs, and so which measures say whether it is stable."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from .._checks import check_thresholds
from ..model import Classification, ModelAdapter, TaskName
from ._inputs import ClassScores
from ._measures import pair_values
from ._overlap import overlap_of, top_k_flags, top_k_values, warn_if_all_are_listed
from ._regression import RegressionTally, regression_values
from ._summary import StabilitySummary, merged
from ._tally import positives, tally

DEFAULT_TOP_K = 10


@dataclass(frozen=True)
class Decision:
    """How outputs become what is shipped. Results take it from the ``ModelAdapter``.

    Attributes:
        task: ``"classification"``, ``"regression"`` or ``"ranking"``.
        thresholds: The probability from which an item is positive, or one for each label; empty for the likeliest
            class.
        tolerance: In regression, by how much two values may differ and still agree.
        top_k: In ranking, the length of a list.
    """

    task: TaskName = "classification"
    thresholds: tuple[float, ...] = ()
    tolerance: float | None = None
    top_k: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "thresholds", tuple(self.thresholds))  # JSON has lists alone


def decision_of(adapter: ModelAdapter) -> Decision:
    """The adapter is one that a batch has settled."""
    thresholds = () if adapter.threshold is None else check_thresholds(adapter.threshold)
    top_k = (adapter.top_k or DEFAULT_TOP_K) if adapter.task == "ranking" else None
    return Decision(adapter.task or "classification", thresholds, adapter.tolerance, top_k)


@dataclass(frozen=True)
class Answers:
    """Several models' answers for the same items. Each pair of a row and a label, target or candidate is an item."""

    decision: Decision
    values: Tensor
    """``[models, items, classes]`` probabilities, or ``[models, items, 1]`` values or scores."""
    target: Tensor | None
    labels: Tensor | None
    """``[items]``: the column, if the output has several labels or targets."""
    queries: Tensor | None

    def _thresholds(self) -> Tensor | None:
        thresholds = self.values.new_tensor(self.decision.thresholds)
        if len(thresholds) > 1 and self.labels is not None:
            return thresholds[self.labels]
        return thresholds.expand(self.values.size(1)) if len(thresholds) else None

    @cached_property
    def _lists(self) -> tuple[Tensor, Tensor]:
        queries = self.values.new_zeros(self.values.size(1), dtype=torch.long) if self.queries is None else self.queries
        return top_k_flags(self.values[..., 0], queries, self.decision.top_k or DEFAULT_TOP_K)

    @cached_property
    def decided(self) -> Tensor:
        """``[models, items]`` floats: the class, the value, or 1 for an item in its top k. NaN for a diverged model."""
        if self.decision.task == "regression":
            return self.values[..., 0]
        if self.decision.task == "ranking":
            return self._lists[0].to(self.values.dtype).masked_fill(self.values[..., 0].isnan(), math.nan)
        thresholds = self._thresholds()
        if thresholds is None:
            return Classification.decide_columns(self.values.mT)
        return positives(self.values, thresholds, from_logits=False)

    @property
    def is_binary(self) -> bool:
        return self.decision.task == "classification" and self.values.size(2) == 2

    def summary(self, inside: Tensor | None = None, *, warn: bool = False) -> StabilitySummary:
        """Every measure, over the flagged items. A ranking's lists are still those of all items."""
        among = slice(None) if inside is None else inside
        values, target = self.values[:, among], None if self.target is None else self.target[among]
        if self.decision.task == "ranking":
            flags, lengths = self._lists
            if warn:
                warn_if_all_are_listed(flags.size(1), int(flags[0].sum()), self.decision.top_k or DEFAULT_TOP_K)
            return top_k_values(flags[:, among], lengths[among], values[..., 0].isnan().sum(1)).summary(warn=warn)
        if self.decision.task == "regression":
            total = self.regression_tally(among)
            return regression_values(total, target is not None, self.decision.tolerance is not None).summary(warn=warn)
        thresholds, measures = self._thresholds(), Classification.measures(labelled=target is not None)
        scores = ClassScores(values, target, None if thresholds is None else thresholds[among])
        found = pair_values(tally(scores, False, measures), measures).summary(warn=warn)
        return merged(found, overlap_of(self.decided[:, among]).summary(warn=False)) if self.is_binary else found

    def regression_tally(self, among: Tensor | slice) -> RegressionTally:
        values, target = self.values[:, among, 0], None if self.target is None else self.target[among]
        labels = values.new_zeros(values.size(1), dtype=torch.long) if self.labels is None else self.labels[among]
        columns = labels.unique().tolist()
        total = RegressionTally.zeros(len(values), max(len(columns), 1), values.device)
        for place, own in enumerate(labels == column for column in columns):
            total.add(place, values[:, own], None if target is None else target[own], self.decision.tolerance)
        return total

    def of_models(self, values: Tensor) -> Self:
        return replace(self, values=values)
