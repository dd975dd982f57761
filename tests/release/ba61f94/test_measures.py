"""Thresholds, regression, rankings and overlaps as release ba61f94 measured them. The record is never regenerated."""

import pytest

from lightning_gnnstab import stability, study
from release import inputs
from release.ba61f94 import shown
from release.ba61f94.tasks import TASKS, Shop, checkpoint
from release.pins import Pins

pins = Pins("ba61f94/measures")
LIMITS = {
    "classes": {"max_disagreement": 0.31, "max_negative_flips": 0.01, "min_accuracy": 0.21, "max_mae": 0.9},
    "multilabel": {"min_positive_overlap": 0.71, "min_average_precision": 0.11},
    "regression": {"max_mae": 0.1, "max_error": 3.0},
    "tolerance": {"max_disagreement": 0.91, "max_negative_flips": 0.01},
    "ranking": {"min_top_k_overlap": 0.31},
}


def outputs():
    """Four members' outputs for 30 items in three columns, and what they aim at."""
    shared = 2 * inputs.uniform(1, 30, 3)
    return shared + inputs.uniform(2, 4, 30, 3), shared + inputs.uniform(3, 30, 3)


def streamed(metric, *arguments):
    """The items are the first dimension of the last argument."""
    for rows in (slice(11), slice(11, None)):
        metric.update(*(each[:, rows] if len(each) == 4 else each[rows] for each in arguments))
    return metric


@pins.case
def thresholds():
    logits, signal = outputs()
    probs, flags, each = logits.sigmoid(), (signal > 0).long(), [0.3, 0.5, 0.8]
    return {
        "binary": stability.stability_metrics(probs[..., :1], flags[:, 0], threshold=0.3),
        "two columns": stability.stability_metrics(logits[..., :2], flags[:, 0], from_logits=True, threshold=0.3),
        "multilabel": stability.stability_summary(probs, flags, threshold=each).to_frame(),
        "metric": streamed(stability.StabilityMetrics(threshold=each), probs, flags).compute(),
        "flips": stability.flips(probs[0], probs[1], flags, threshold=each),
        "flip metric": streamed(stability.FlipMetrics(threshold=0.3), probs[0], probs[1], flags).compute(),
    }


@pins.case
def overlaps():
    logits, signal = outputs()
    probs, scores, queries = logits.sigmoid(), logits[..., 0], inputs.integers(4, 3, 30)
    positives = streamed(stability.PositiveOverlap([0.3, 0.5, 0.8]), probs, (signal > 0).long())
    lists = streamed(stability.TopKOverlap(3), scores, queries)
    return {
        "positive": stability.positive_overlap(probs[..., :1], 0.7),
        "of logits": stability.positive_overlap(logits, from_logits=True, multilabel=True),
        "top k": [stability.top_k_overlap(scores, 5), stability.top_k_overlap(scores, 3, queries)],
        "metrics": [[metric.compute(), metric.summary().estimates] for metric in (positives, lists)],
    }


@pins.case
def regression():
    values, target = outputs()
    target[::7, 1] = float("nan")
    metric = streamed(stability.RegressionMetrics(tolerance=0.5), values, target)
    return {
        "one target": stability.regression_metrics(values[..., 0]),
        "several": stability.regression_metrics(values, target, 0.5),
        "metric": [metric.compute(), metric.summary().estimates],
        "flips": [stability.regression_flips(*values[:2]), stability.regression_flips(*values[:2], target, 0.5)],
        "flip metric": streamed(stability.RegressionFlipMetrics(tolerance=0.5), *values[:2], target).compute(),
    }


def analysis(name):
    task = TASKS[name]
    a, b = (
        stability.analyze_stability(task.models(*seeds), task.data(), adapter=task.adapter, layers=[])
        for seeds in ((0, 1, 2, 3), (4, 5, 6))
    )
    difference = study.compare_stability(a, b)
    found = shown.stability(a) | {"difference": [difference.measure, difference.steadier, difference.to_frame()]}
    if name in ("classes", "multilabel", "tolerance"):
        found["by_class"] = shown.groups(a.by_class())
    if name in LIMITS:
        found["verdicts"] = shown.verdicts(study.check_limits(a, **LIMITS[name]))
    return found


def flips(name):
    task = TASKS[name]
    old, members, data = task.model(5), task.models(0, 1), task.data()
    references = {"module": old, "record": study.record_predictions(old, data, id_key="name", adapter=task.adapter)}
    if name == "classes":
        references["checkpoint"], data = checkpoint(old), Shop()
    return {
        form: study.examine(members, data, explainers=[], reference=reference, adapter=task.adapter).flips
        for form, reference in references.items()
    }


for name in TASKS:
    pins.add(f"analysis/{name}", analysis, name)
    pins.add(f"flips/{name}", flips, name)


@pins.case
def groups_of_an_analysis():
    task = TASKS["classes"]
    result = stability.analyze_stability(task.models(0, 1, 2, 3), task.data(), layers=[])
    first, second, *_ = result.by_class()
    difference = study.compare_stability(first, second, measure="mae", paired=True)
    verdicts = study.check_limits(result, group_limits={"max_disagreement": 0.01}, min_group_size=4)
    return [difference.mean, difference.low, difference.high, difference.p_value, shown.verdicts(verdicts)]


SWEPT = ["*/nodes", "*/column", "*/regression", "*/links", "flips/candidates"]


@pytest.mark.parametrize("name", pins.names(SWEPT))
def test_a_measure_keeps_its_value(name):
    pins.check(name)
