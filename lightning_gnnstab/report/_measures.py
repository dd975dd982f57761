"""Each task's measures as the page names, explains and writes them. One key can mean two things, as ``mae`` does."""

import math
from dataclasses import dataclass, replace

from ..numerics import Estimate
from ..stability import Decision, StabilityResult
from ._words import interval, number, percent


@dataclass(frozen=True)
class Measure:
    name: str
    meaning: str
    is_share: bool = True

    def write(self, value: float) -> str:
        return percent(value) if self.is_share else number(value)

    def interval(self, estimate: Estimate) -> str:
        return interval(estimate, self.is_share)

    def deviation(self, estimate: Estimate) -> str:
        return "" if math.isnan(estimate.std) else self.write(estimate.std)


_CLASSIFICATION = {
    "disagreement": Measure("Disagreement", "Two models predict different classes"),
    "positive_overlap": Measure("Overlap of positives", "Of what either of two models calls positive, both do"),
    "lower_bound": Measure("Lower bound", "The least that the error rates allow"),
    "upper_bound": Measure("Upper bound", "The most that the error rates allow"),
    "normalized": Measure("Normalized", "Where disagreement lies between the bounds"),
    "true": Measure("True disagreement", "Among the items that a model gets right"),
    "false": Measure("False disagreement", "Among the items that a model gets wrong"),
    "mae": Measure("Output MAE", "Mean difference of two models' probabilities"),
    "symmetric_kl": Measure("Symmetric KL", "Between two models' probabilities, in nats", is_share=False),
    "stable_fraction": Measure("Stable fraction", "All models predict the same class"),
    "accuracy": Measure("Accuracy", "Mean over the models"),
    "error_rate": Measure("Error rate", "Mean over the models"),
}
_MULTILABEL_MEANINGS = {
    "disagreement": "Two models differ on whether a label applies",
    "true": "Among the item-label pairs that a model gets right",
    "false": "Among the item-label pairs that a model gets wrong",
    "stable_fraction": "All models agree on whether a label applies",
    "accuracy": "Of the item-label pairs, as a mean over the models",
}
_REGRESSION = {
    "mae": Measure("Mean difference", "Between two models' values, in the target's unit", is_share=False),
    "rmse": Measure("Root mean square difference", "It weighs large differences more", is_share=False),
    "normalized": Measure("Normalized", "Where the mean difference lies between the bounds that the errors allow"),
    "disagreement": Measure("Disagreement", "Two models differ by more than the tolerance"),
    "stable_fraction": Measure("Stable fraction", "All models are within the tolerance of each other"),
    "error": Measure("Mean absolute error", "Against the true values, as a mean over the models", is_share=False),
}
_RANKING = {"top_k_overlap": Measure("Overlap of the top lists", "The share of a query's list that two models share")}


def measures_for(decision: Decision) -> dict[str, Measure]:
    return {"classification": _CLASSIFICATION, "regression": _REGRESSION, "ranking": _RANKING}[decision.task]


def measures_of(stability: StabilityResult) -> dict[str, Measure]:
    if stability.decision.task != "classification" or stability.labels is None:
        return measures_for(stability.decision)
    return {key: replace(m, meaning=_MULTILABEL_MEANINGS.get(key, m.meaning)) for key, m in _CLASSIFICATION.items()}
