"""The functions and Metrics of regression, thresholds and rankings."""

import math
import pickle

import pytest
import torch
from matplotlib.figure import Figure
from support import reference, task_reference
from support.ignored import ignored_options, nothing_ignored
from support.predictions import close, floats
from support.task_reference import mean_over_pairs
from support.tasks import with_gaps
from torchmetrics import MetricCollection

from lightning_gnnstab import stability


def overlap(probs, threshold, target=None):
    return mean_over_pairs(task_reference.thresholded, probs, threshold, target)["churn_positive_overlap"]


@pytest.mark.parametrize("targets", [(), (3,)])
@pytest.mark.parametrize("tolerance", [None, 0.0, 1.0])
@pytest.mark.parametrize("labels", ["none", "whole numbers", "gaps"])
def test_regression_equals_the_pair_loop(targets, tolerance, labels):
    preds = (2 * torch.randn(4, 30, *targets)).round() / 2  # so that differences equal the tolerance
    target = torch.randint(5, (30, *targets)) if labels == "whole numbers" else None
    target = with_gaps(torch.randn(30, *targets)) if labels == "gaps" else target
    expected = mean_over_pairs(task_reference.regression, preds, target, tolerance)
    for column in range(*targets or [0]):
        own = None if target is None else target[:, column]
        single = mean_over_pairs(task_reference.regression, preds[..., column], own, tolerance)
        expected |= {f"{key}_{column}": value for key, value in single.items()}
    assert floats(stability.regression_metrics(preds, target, tolerance)) == close(expected)
    found = stability.regression_flips(preds[0], preds[1], target, tolerance)
    assert floats(found) == close(task_reference.regression_flips(preds[0], preds[1], target, tolerance))


def test_a_target_without_any_label_is_left_out_of_the_mean():
    preds, target = torch.randn(3, 9, 2), torch.randn(9, 2).index_fill(1, torch.tensor([0]), math.nan)
    with pytest.warns(UserWarning, match="mae_0.* is NaN: it has no labelled item"):
        found = stability.regression_metrics(preds, target)
    assert found["mae"] == found["mae_1"] > 0 and found["mae_0"].isnan()


@pytest.mark.parametrize("form", ["one column", "two columns", "logits", "labels", "each label"])
@pytest.mark.parametrize("labelled", [False, True])
def test_thresholds_equal_the_pair_loop(form, labelled):
    threshold = [0.2, 0.5, 0.7] if form == "each label" else 0.25 if form == "logits" else 0.3
    probs = torch.randint(1, 10, (4, 30, 3 if "label" in form else 1)) / 10  # some lie on the threshold
    target = with_gaps(torch.randint(2, probs.shape[1:])).squeeze(1) if labelled else None
    given = {"two columns": torch.cat([1 - probs, probs], 2), "logits": probs.logit()}.get(form, probs)
    options = {"threshold": threshold, "from_logits": form == "logits"}
    expected = mean_over_pairs(task_reference.thresholded, probs, threshold, target)
    assert float(stability.positive_overlap(given, target=target, **options)) == close(
        overlap(probs, threshold, target)
    )
    assert float(stability.disagreement(given, target, **options)) == close(expected["churn"])
    flips = task_reference.thresholded(probs[0], probs[1], threshold, target)
    del flips["churn_positive_overlap"]
    assert floats(stability.flips(given[0], given[1], target, **options)) == close(flips)


def test_every_measure_of_decisions_follows_the_threshold():
    probs, target = torch.rand(4, 40, 1), torch.randint(2, (40,))
    moved = (probs - 0.2 + 0.5).clamp(0.01, 0.99)
    expected = reference.measures(torch.cat([1 - moved, moved], 2), target)
    expected |= {
        key: reference.measures(torch.cat([1 - probs, probs], 2), target)[key] for key in ("mae", "symmetric_kl")
    }
    with nothing_ignored():
        found = stability.stability_metrics(probs, target, threshold=0.2)
    assert floats(found) == pytest.approx(expected, abs=1e-5)
    with ignored_options() as names:
        stability.output_mae(probs, threshold=0.2), stability.SymmetricKL(threshold=0.2)
    assert names == ["threshold"] * 2


def test_pairs_without_positives_are_left_out():
    probs = torch.tensor([[0.1, 0.1], [0.2, 0.1], [0.9, 0.8], [0.9, 0.1]]).unsqueeze(-1)
    assert float(stability.positive_overlap(probs)) == close(0.5 / 5)
    with pytest.warns(UserWarning, match="no member predicts any item to be positive"):
        assert stability.positive_overlap(probs[:2]).isnan()


@pytest.mark.parametrize("k", [1, 3, 8])
@pytest.mark.parametrize("by_query", [False, True])
def test_top_k_equals_the_pair_loop(k, by_query):
    scores = torch.randint(4, (4, 60)).float().masked_fill(torch.arange(60) % 7 == 0, -math.inf)
    queries = torch.randint(-4, 5, (60,)) * 10**12 if by_query else None
    expected = mean_over_pairs(task_reference.top_k, scores, k, queries)
    assert float(stability.top_k_overlap(scores, k, queries)) == close(expected)


def test_lists_that_hold_every_item_draw_a_warning():
    with pytest.warns(UserWarning, match="No query has more than 3 items"):
        assert stability.top_k_overlap(torch.randn(2, 6), 3, torch.arange(6) % 2) == 1


def cases():
    """For each Metric: how to build it, the members' outputs, what goes with each item, and the pair loop."""
    values, target = torch.randn(3, 40, 2), with_gaps(torch.randn(40, 2))
    probs, classes = torch.rand(3, 40, 2), with_gaps(torch.randint(2, (40, 2)))

    class Flips(stability.RegressionFlipMetrics):
        def update(self, preds, target):
            super().update(preds[0], preds[1], target)

    def regression(preds, y):
        return mean_over_pairs(task_reference.regression, preds, y, 0.5)

    def flips(preds, y):
        return task_reference.regression_flips(preds[0], preds[1], y, 0.5)

    def top_k(scores, queries):
        return mean_over_pairs(task_reference.top_k, scores, 2, queries)

    return {
        "regression": (stability.RegressionMetrics(0.5), values, target, regression),
        "flips": (Flips(0.5), values, target, flips),
        "positives": (stability.PositiveOverlap([0.3, 0.6]), probs, classes, lambda p, y: overlap(p, [0.3, 0.6], y)),
        "top k": (stability.TopKOverlap(2), values[..., 0].round(), torch.arange(40) % 4, top_k),
    }


def assert_equal(found, expected):
    if isinstance(expected, dict):
        assert {key: float(found[key]) for key in expected} == close(expected)
    else:
        assert float(found) == close(expected)


@pytest.mark.parametrize("name", ["regression", "flips", "positives", "top k"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_metric_streams(name, dtype):
    metric, preds, extra, loop = cases()[name]
    metric, preds = metric.to(dtype), preds.to(dtype)
    with torch.inference_mode():
        metric.update(preds[:, :0], extra[:0])
        metric.update(preds[:, :13], extra[:13])
    with pytest.raises(ValueError, match=r"does not fit|for each of"):
        metric(preds[:, :5], extra[:6])
    assert_equal(metric(preds[:, 13:30], extra[13:30]), loop(preds[:, 13:30].float(), extra[13:30]))
    metric = metric.clone() if name == "flips" else pickle.loads(pickle.dumps(metric))
    metric.update(preds[:, 30:], extra[30:])
    assert_equal(metric.compute(), loop(preds.float(), extra))
    metric.reset()
    metric.update(preds[:, 20:], extra[20:])
    assert_equal(metric.compute(), loop(preds[:, 20:].float(), extra[20:]))


@pytest.mark.parametrize("name", ["regression", "flips", "positives", "top k"])
def test_a_diverged_member_gives_nan(name):
    metric, preds, extra, _ = cases()[name]
    preds[1, 10] = math.nan
    metric.update(preds, extra)
    with pytest.warns(UserWarning, match="diverged"):
        found = metric.compute()
    assert all(value.isnan() for value in (found.values() if isinstance(found, dict) else [found]))


@pytest.mark.parametrize("name", ["regression", "flips", "positives", "top k"])
def test_a_metric_plots_and_its_state_does_not_grow(name):
    metric, preds, extra, _ = cases()[name]
    sizes = []
    for _ in range(3):
        metric.update(preds, extra)
        sizes.append([value.shape for value in metric.metric_state.values() if name != "top k"])
    assert sizes[0] == sizes[2]
    axes = Figure().add_subplot()
    assert metric.plot(ax=axes)[1].lines


def test_top_k_is_exact_after_pruning():
    scores, queries = torch.randint(300, (3, 9000)).float(), torch.randint(20, (9000,))
    metric = stability.TopKOverlap(5)
    for part in torch.arange(9000).split(50):
        metric.update(scores[:, part], queries[part])
    assert sum(map(len, metric.queries)) < 4500
    assert float(metric.compute()) == close(mean_over_pairs(task_reference.top_k, scores, 5, queries))


def test_a_collection_keeps_metrics_apart_that_agree_on_the_first_batch():
    builds = {
        "tolerance": (stability.RegressionMetrics, (0.1, 0.4), lambda p, t: stability.regression_metrics(p, None, t)),
        "threshold": (stability.PositiveOverlap, (0.2, 0.6), stability.positive_overlap),
        "k": (stability.TopKOverlap, (2, 5), stability.top_k_overlap),
    }
    preds = torch.cat([torch.ones(3, 1, 1), torch.rand(3, 30, 1)], 1)
    for build, settings, function in builds.values():
        collection = MetricCollection({f"m{number}": build(setting) for number, setting in enumerate(settings)})
        for part in preds.split([1, 15, 15], 1):
            collection.update(part)
        for metric, setting in zip(collection.values(), settings, strict=True):
            torch.testing.assert_close(metric.compute(), function(preds, setting))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stability.regression_metrics(torch.randn(3, 5, 2), torch.randn(5)), "does not fit"),
        (lambda: stability.regression_metrics(torch.randn(3, 5), tolerance=-1), "`tolerance`"),
        (lambda: stability.positive_overlap(torch.rand(3, 5)), "unsqueeze"),
        (lambda: stability.positive_overlap(torch.randn(3, 50, 1)), "from_logits"),
        (lambda: stability.positive_overlap(torch.rand(3, 50, 2)), "multilabel=True"),
        (lambda: stability.positive_overlap(torch.rand(3, 5, 3), [0.1, 0.2]), "2 values for 3"),
        (lambda: stability.positive_overlap(torch.rand(3, 5, 1), 20), "probability from 0 to 1"),
        (lambda: stability.disagreement(torch.rand(3, 5, 3), torch.arange(5) % 3, threshold=0.2), "two classes"),
        (lambda: stability.top_k_overlap(torch.rand(3, 5, 4), 2), "Flatten"),
        (lambda: stability.top_k_overlap(torch.rand(3, 5), 2, torch.rand(5)), "`indexes`"),
        (lambda: stability.TopKOverlap(0), "`k`"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
