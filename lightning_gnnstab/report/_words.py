"""How numbers and names are written on the page."""

import math

from ..explanation import SCORE_REGISTRY, Drawing, ExplainerTable
from ..numerics import Estimate
from ..stability import Group
from ..study import StudyResult

MISSING = "n/a"
MEASURES = {
    "disagreement": ("Disagreement", "Two models predict different classes"),
    "lower_bound": ("Lower bound", "The least that the error rates allow"),
    "upper_bound": ("Upper bound", "The most that the error rates allow"),
    "normalized": ("Normalized", "Where disagreement lies between the bounds"),
    "true": ("True disagreement", "Among the items that a model gets right"),
    "false": ("False disagreement", "Among the items that a model gets wrong"),
    "mae": ("Output MAE", "Mean difference of two models' probabilities"),
    "symmetric_kl": ("Symmetric KL", "Between two models' probabilities, in nats"),
    "stable_fraction": ("Stable fraction", "All models predict the same class"),
    "accuracy": ("Accuracy", "Mean over the models"),
}
STATISTICS = {
    "pagerank": "PageRank",
    "degree": "degree",
    "clustering": "clustering",
    "k_core": "k-core",
    "nodes": "graph size",
}


def percent(value: float) -> str:
    return MISSING if math.isnan(value) else f"{100 * value:.1f}%"


def number(value: float, form: str = ".3f") -> str:
    return MISSING if math.isnan(value) else f"{round(value, 3) + 0.0:{form}}".replace("-", "−")


def interval(estimate: Estimate, as_percent: bool = False) -> str:
    write = percent if as_percent else number
    return "" if math.isnan(estimate.low) else f"{write(estimate.low)} to {write(estimate.high)}"


def span(group: Group) -> str:
    return f"{group.low:.3g}" if group.low == group.high else f"{group.low:.3g}–{group.high:.3g}"


def class_name(result: StudyResult, label: float | None) -> str:
    if label is None:
        return MISSING
    return result.class_names[int(label)] if label < len(result.class_names) else str(int(label))


def items(result: StudyResult) -> str:
    """What is classified, in the plural."""
    if result.stability is not None and result.stability.labels is not None:
        return "item-label pairs"
    part = result.stability or result.explainers
    return "items" if part is None else f"{part.level}s"


def score_label(name: str) -> str:
    """A stored table can hold a user's score that this process has not registered."""
    return (SCORE_REGISTRY[name].label if name in SCORE_REGISTRY else "") or name


def arrow(name: str) -> str:
    """It points to the better side, where that is known."""
    return "" if name not in SCORE_REGISTRY else "↑" if SCORE_REGISTRY[name].higher_is_better else "↓"


def drawn_value(table: ExplainerTable, explainer: str, drawing: Drawing) -> float:
    """The first score as the table has it; a drawing holds it signed."""
    values = table.values[explainer][table.scores[0]][table.ids == drawing.id]
    return drawing.score if bool((values == drawing.score).any()) else -drawing.score
