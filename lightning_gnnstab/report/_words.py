"""How numbers and names are written on the page."""

import math
import re

import torch
from torch import Tensor

from .._numbers import counted, decimal, listed  # noqa: F401  # the page calls them as `words`
from ..explanation import SCORE_REGISTRY
from ..numerics import Estimate
from ..stability import Group, StabilityResult
from ..study import StudyResult
from ..tasks import TASKS

MISSING = "n/a"
MOVEMENTS = ("oar", "simoar")
"""The scores that are a change of the prediction, where 0 is best."""
STATISTICS = {
    "pagerank": "PageRank",
    "degree": "degree",
    "clustering": "clustering",
    "k_core": "k-core",
    "nodes": "graph size",
    "source_degree": "source degree",
}


def percent(value: float) -> str:
    """Only none reads as 0.0%, and only all as 100.0%."""
    if math.isnan(value):
        return MISSING
    if round(100 * value, 1) == 100 and value < 1 - 1e-9:
        return f"{100 * value:.{-math.floor(math.log10(100 - 100 * value) + 0.01)}f}%"
    return f"{decimal(round(100 * value, 10), 1)}%"


def number(value: float, places: int = 3) -> str:
    """A value that would keep only one digit gets a second."""
    if math.isnan(value):
        return MISSING
    return decimal(value, places + (0.5 <= abs(value) * 10**places < 9.5)).replace("-", "−")


def interval(estimate: Estimate, as_percent: bool = False) -> str:
    write = percent if as_percent else number
    return "" if math.isnan(estimate.low) else f"{write(estimate.low)} to {write(estimate.high)}"


def with_interval(estimate: Estimate, as_percent: bool = False) -> str:
    ends = interval(estimate, as_percent)
    return f" (95% interval {ends})" if ends else ""


def span(group: Group) -> str:
    low, high = (f"{end:,.0f}" if abs(end) >= 100 else f"{end:.3g}" for end in (group.low, group.high))
    return low if low == high else f"{low}{' to ' if group.low < 0 else '–'}{high}".replace("-", "−")


def class_name(result: StudyResult, label: float | None) -> str:
    if label is None:
        return MISSING
    return result.class_names[int(label)] if label < len(result.class_names) else str(int(label))


def item_name(result: StudyResult, item: int) -> str:
    """The user's; empty if there is none."""
    return result.item_names.get(str(item), "")


def is_multilabel(result: StudyResult) -> bool:
    if result.stability is not None:
        return result.stability.labels is not None and result.stability._task.has_classes
    table = result.explainers
    drawn = table.drawings.values() if table is not None and TASKS[table.task].has_classes else []
    return any(drawing.predicted is None for drawings in drawn for drawing in drawings)


def around_code(text: str) -> list[str]:
    """Text and code in turn. A user's name in quotation marks keeps its backticks."""
    return re.split(r"`([^`“”]+)`(?![^“]*”)", text)


def yes_or_no(answer: int | None) -> str:
    return MISSING if answer is None else "yes" if answer else "no"


def noun(level: str) -> str:
    return "link" if level == "edge" else level


def items(result: StudyResult) -> str:
    """What is predicted for, in the plural."""
    if result.stability is not None and result.stability.labels is not None:
        task = result.stability._task
        return f"{'query' if task.has_queries else 'item'}-{task.column} pairs"
    part = result.stability or result.explainers
    return "items" if part is None else f"{noun(part.level)}s"


def list_sizes(stability: StabilityResult) -> Tensor:
    """``[queries]``: how many candidates each has."""
    queries = torch.zeros_like(stability.ids) if stability.queries is None else stability.queries
    return queries.unique(return_counts=True)[1]


def score_label(name: str) -> str:
    """A stored table can hold a user's score that this process has not registered."""
    return (SCORE_REGISTRY[name].label if name in SCORE_REGISTRY else "") or name


def arrow(name: str) -> str:
    """It points to the better side, where that is known."""
    return "" if name not in SCORE_REGISTRY else "↑" if SCORE_REGISTRY[name].higher_is_better else "↓"
