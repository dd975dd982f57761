"""The Metrics inside torchmetrics' wrappers."""

import math
import pickle
import warnings

import pytest
import torch
from support import reference
from support.graphs import batch_of
from support.models import GraphNet
from support.predictions import close, floats, sample
from torchmetrics import MeanMetric, MetricCollection, wrappers

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, stability

MEASURES = {
    "disagreement": gs.Disagreement,
    "normalized": gs.NormalizedDisagreement,
    "true": gs.TrueDisagreement,
    "false": gs.FalseDisagreement,
    "mae": gs.OutputMAE,
    "symmetric_kl": stability.SymmetricKL,
    "stable_fraction": stability.StableFraction,
}
SCORES = {
    "simoar": gs.SimOARMetric,
    "oar": lambda: gs.OARMetric(lambda batch: 1.0 + batch.edge_index.new_ones(batch.num_graphs)),
    "fidelity_minus": lambda: explanation.ExplanationMetric("fidelity_minus"),
}


def items_first(metric):
    return wrappers.LambdaInputTransformer(metric, lambda preds: preds.transpose(0, 1))


def drawn_items(count, bootstraps):
    """What BootStrapper draws after ``manual_seed(1)``."""
    torch.manual_seed(1)
    draws = [torch.multinomial(torch.ones(count), count, replacement=True) for _ in range(bootstraps)]
    torch.manual_seed(1)
    return draws


def bootstrap(metric):
    return wrappers.BootStrapper(metric, 3, raw=True, sampling_strategy="multinomial")


@pytest.mark.parametrize("build", [*MEASURES.values(), stability.LinearCKA])
def test_bootstrapping_members_is_refused(build):
    with pytest.raises(TypeError, match=f"BootStrapper .* {build.__name__} is the members .*LambdaInput"):
        wrappers.BootStrapper(build())


@pytest.mark.parametrize(
    "build",
    [
        lambda: 1 - gs.Disagreement(),
        lambda: gs.StabilityMetrics()["mae"],
        lambda: wrappers.Running(stability.LinearCKA()),
        lambda: wrappers.LambdaInputTransformer(gs.Disagreement(), torch.clone),
    ],
)
@pytest.mark.parametrize("items", [1, 5, 40])
def test_bootstrapping_members_is_refused_through_other_wrappers(build, items):
    with pytest.raises(TypeError, match="is the members and not the items"):
        bootstrap(build()).clone().update(sample(items=items)[0])


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("members", [4, 12])
def test_bootstrapping_items_as_the_error_says(measure, members):
    (probs, target), metric = sample(members, items=12), bootstrap(items_first(MEASURES[measure]()))
    expected = [reference.measures(probs[:, drawn], target[drawn])[measure] for drawn in drawn_items(12, 3)]
    metric.update(probs.transpose(0, 1), target)
    assert metric.compute()["raw"].tolist() == close(expected)


def test_bootstrapping_a_users_subclass_that_takes_items_first():
    class ByItem(gs.Disagreement):
        def update(self, preds):
            super().update(preds.t())

    labels, metric = torch.randint(2, (9, 2)), bootstrap(ByItem())
    expected = [float(labels[drawn].diff().abs().float().mean()) for drawn in drawn_items(9, 3)]
    metric.update(labels)
    assert metric.compute()["raw"].tolist() == close(expected)


def test_a_users_subclass_of_the_wrapper_is_guarded_too():
    class Own(wrappers.BootStrapper):
        def __init__(self, metric):
            super().__init__(metric, 2)

    with pytest.raises(TypeError, match="is the members and not the items"):
        Own(gs.Disagreement())


def test_bootstrapping_flips():
    with pytest.raises(TypeError, match=r"Choose one: `FlipMetrics\(\)\['churn'\]`"):
        bootstrap(stability.FlipMetrics())
    (new, old), metric = torch.randint(3, (2, 20)), bootstrap(stability.FlipMetrics()["churn"])
    expected = [float((new != old)[drawn].float().mean()) for drawn in drawn_items(20, 3)]
    metric.update(new, old)
    assert metric.compute()["raw"].tolist() == close(expected)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("wrap", [wrappers.BootStrapper, lambda metric: wrappers.MultioutputWrapper(metric, 2)])
def test_slicing_a_model_and_graphs_is_refused(score, wrap):
    with pytest.raises(TypeError, match="takes a model and graphs. Wrap torchmetrics' `MeanMetric`"):
        wrap(SCORES[score]())


def test_bootstrapping_scores_as_the_error_says():
    batch, metric = batch_of(6), bootstrap(MeanMetric())
    scores = gs.score_explanations(GraphNet(), batch, batch.edge_truth).score
    expected = [float(scores[drawn].mean()) for drawn in drawn_items(6, 3)]
    metric.update(scores)
    assert metric.compute()["raw"].tolist() == close(expected)


def tracked(metric, steps, **options):
    tracker = wrappers.MetricTracker(metric, **options)
    for arguments in steps:
        tracker.increment()
        tracker.update(*arguments)
    return tracker


def test_tracking_finds_each_measures_best_step():
    steps = [sample() for _ in range(3)]
    curves = {measure: [reference.measures(*step)[measure] for step in steps] for measure in MEASURES}
    best = {measure: (max if measure == "stable_fraction" else min)(curve) for measure, curve in curves.items()}
    assert tracked(MetricCollection({k: build() for k, build in MEASURES.items()}), steps).best_metric() == close(best)
    assert tracked(gs.StabilityMetrics()["mae"], steps, maximize=False).best_metric() == close(best["mae"])
    alone = MetricCollection([gs.StabilityMetrics(measures=["stable_fraction"])])
    assert tracked(alone, steps).best_metric() == close({"stable_fraction": best["stable_fraction"]})
    lowest = tracked(MetricCollection([gs.StabilityMetrics()]), steps, maximize=False).best_metric()
    assert lowest["true"] == close(best["true"])


@pytest.mark.parametrize("wrap", [lambda metric: metric, lambda metric: MetricCollection([metric])])
@pytest.mark.parametrize("kind", ["disagreement", "churn"])
def test_tracking_a_dict_gives_its_curves_and_no_best(wrap, kind):
    steps = [sample(members=2) for _ in range(3)]
    expected = [reference.measures(*step)["disagreement"] for step in steps]
    if kind == "churn":
        tracker = tracked(wrap(stability.FlipMetrics()), [(*probs, target) for probs, target in steps])
    else:
        tracker = tracked(wrap(gs.StabilityMetrics()), steps)
    assert tracker.compute_all()[kind].tolist() == close(expected)
    for each in (tracker, pickle.loads(pickle.dumps(tracker))):
        with pytest.raises(TypeError, match=f"best_metric needs one value.*'{kind}'"):
            each.best_metric()


@pytest.mark.parametrize("score", SCORES)
def test_scores_in_the_wrappers_that_pass_their_input_on(score):
    model, batches = GraphNet(), [batch_of(2, start=start) for start in (0, 10, 20)]
    steps = [(model, batch, batch.edge_truth) for batch in batches]
    each = [float(SCORES[score]()(*step)) for step in steps]
    assert tracked(SCORES[score](), steps).best_metric() == close((min if score == "fidelity_minus" else max)(each))
    running, extremes = wrappers.Running(SCORES[score](), 2), wrappers.MinMaxMetric(SCORES[score]())
    for step in steps:
        running.update(*step)
        extremes.update(*step)
    assert [float(running.compute()), float(extremes.compute()["raw"])] == close([sum(each[1:]) / 2, sum(each) / 3])


@pytest.mark.parametrize("count", [1, 3])
def test_a_running_window(count):
    steps, running = [sample() for _ in range(count)], wrappers.Running(gs.StabilityMetrics(), 2)
    for step in steps:
        running(*step)
    probs, target = zip(*steps[-2:], strict=True)
    expected = reference.measures(torch.cat(probs, 1), torch.cat(target))
    assert {k: v for k, v in floats(running.compute()).items() if k in MEASURES} == close(
        {measure: expected[measure] for measure in MEASURES}
    )


def test_several_tasks_and_outputs():
    (first, first_target), (second, second_target) = tasks = sample(), sample()
    expected = [reference.measures(*task)["true"] for task in tasks]
    by_name = wrappers.MultitaskWrapper({"a": gs.TrueDisagreement(), "b": gs.TrueDisagreement()})
    by_name.update({"a": first, "b": second}, {"a": first_target, "b": second_target})
    assert list(floats(by_name.compute()).values()) == close(expected)
    with pytest.warns(UserWarning, match="Pass `remove_nans=False`"):
        wrappers.MultioutputWrapper(gs.Disagreement(), 2).clone().update(torch.stack([first, second], -1))
    with warnings.catch_warnings(action="error"):
        by_column = wrappers.MultioutputWrapper(gs.TrueDisagreement(), 2, remove_nans=False)
        target = torch.stack([first_target, second_target], -1).float()
        target[0, 1], expected[1] = math.nan, reference.measures(second[:, 1:], second_target[1:])["true"]
        by_column.update(torch.stack([first, second], -1), target)
    assert by_column.compute().tolist() == close(expected)
