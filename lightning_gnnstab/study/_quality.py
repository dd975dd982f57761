"""How good one model's answers are, by torchmetrics."""

import math
from collections.abc import Iterator
from statistics import fmean

import torch
from torch import Tensor
from torchmetrics.functional import mean_absolute_error
from torchmetrics.functional.classification import binary_average_precision, multiclass_accuracy
from torchmetrics.retrieval import RetrievalMAP

from ..numerics import Estimate, t_quantile
from ..stability import Answers

_JACKKNIFE_PARTS = 20


def places_by(group: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each number that occurs, with its places in order."""
    ordered, order = group.sort(stable=True)
    numbers, counts = ordered.unique_consecutive(return_counts=True)
    return zip(numbers.tolist(), order.split(counts.tolist()), strict=True)


def says_relevance(target: Tensor) -> bool:
    """Whether a ranking's labels are grades from 0, for irrelevant, upwards."""
    return bool(((target >= 0) & (target == target.round())).all())


def quality_names(answers: Answers) -> list[str]:
    """Those that the task and its labels allow. The first is the one that a drop in quality is of."""
    if answers.target is None:
        return []
    if answers.decision.task == "ranking":
        return ["average_precision"] if says_relevance(answers.target) else []
    if answers.decision.task == "regression":
        return ["error"]
    return ["average_precision", "accuracy"] if answers.is_binary else ["accuracy"]


def _mean_average_precision(scores: Tensor, relevant: Tensor, queries: Tensor) -> float:
    if not relevant.any():
        return math.nan
    # torchmetrics takes a score of 0 or less for no hit. Of equal scores, the earlier item comes first.
    ranks = len(scores) - scores.argsort(descending=True, stable=True).argsort()
    metric = RetrievalMAP(empty_target_action="skip", sync_on_compute=False)
    metric.update(ranks.float(), relevant, queries)
    return float(metric.compute())


def quality(name: str, answers: Answers, model: int, among: Tensor | slice = slice(None)) -> float:
    """Of one model on these items. ``error`` and ``average_precision`` are means over the labels or targets."""
    assert answers.target is not None
    values, target = answers.values[model, among], answers.target[among]
    if not len(target) or values.isnan().any():
        return math.nan
    if name == "accuracy":
        decided, classes = answers.decided[model, among].long(), values.size(1)
        return float(multiclass_accuracy(decided, target.long(), classes, average="micro", validate_args=False))
    if answers.decision.task == "ranking":
        queries = torch.zeros(len(target), dtype=torch.long) if answers.queries is None else answers.queries[among]
        return _mean_average_precision(values[:, 0], target > 0, queries)
    columns: list[Tensor | slice] = [slice(None)]
    if answers.labels is not None:
        columns = [own for _, own in places_by(answers.labels[among])]
    if name == "error":
        return fmean(float(mean_absolute_error(values[own, 0], target[own])) for own in columns)
    mixed = [own for own in columns if target[own].min() != target[own].max()]
    found = [float(binary_average_precision(values[own, 1], target[own].long(), validate_args=False)) for own in mixed]
    return fmean(found) if found else math.nan


def estimate_quality(name: str, answers: Answers, units: Tensor) -> Estimate:
    """Of the first model, with a jackknife over parts of the items. Those of one unit stay together."""
    mean, (names, unit) = quality(name, answers, 0), units.unique(return_inverse=True)
    parts = min(_JACKKNIFE_PARTS, len(names))
    if parts < 2:
        return Estimate(mean)
    part = torch.randperm(len(names), generator=torch.Generator().manual_seed(0))[unit] % parts
    without = torch.tensor([quality(name, answers, 0, (part != p).nonzero().flatten()) for p in range(parts)])
    half = t_quantile(parts - 1) * float(without.std()) * (parts - 1) / math.sqrt(parts)
    return Estimate(mean, math.nan, max(mean - half, 0.0), min(mean + half, math.inf if name == "error" else 1.0))
