"""The instability measures as release 0.1.0 gave them. The record is never regenerated."""

import pytest

from lightning_gnnstab import core, stability
from release import inputs
from release.pins import Pins

pins = Pins("stability")
MEASURES = {
    "disagreement": "Disagreement",
    "normalized_disagreement": "NormalizedDisagreement",
    "true_disagreement": "TrueDisagreement",
    "false_disagreement": "FalseDisagreement",
    "output_mae": "OutputMAE",
    "symmetric_kl": "SymmetricKL",
    "stable_fraction": "StableFraction",
    "stability_metrics": "StabilityMetrics",
}
FORMS = ("probs", "logits", "ignored", "binary", "multilabel")


def predictions(form):
    """Five members' outputs for 40 items, the target, and the keywords that describe them."""
    shared = 2 * inputs.uniform(1, 40, 3)
    logits, signal = shared + inputs.uniform(2, 5, 40, 3), shared + 2 * inputs.uniform(3, 40, 3)
    target = signal.argmax(1)
    return {
        "probs": (logits.softmax(-1), target, {}),
        "logits": (logits, target, {"from_logits": True}),
        "ignored": (logits.softmax(-1), target.where(inputs.integers(4, 4, 40) > 0, -1), {"ignore_index": -1}),
        "binary": (logits[..., :1].sigmoid(), (signal[:, 0] > 0).long(), {}),
        "multilabel": (logits, (signal > 0).long(), {"from_logits": True, "multilabel": True}),
    }[form]


def streamed(metric, preds, target):
    metric.update(preds[:, :15], target[:15])
    metric.update(preds[:, 15:], target[15:])
    return metric


def functions(form):
    preds, target, options = predictions(form)
    return {name: getattr(stability, name)(preds, target, **options) for name in MEASURES}


def metrics(form):
    preds, target, options = predictions(form)
    return {name: streamed(getattr(stability, name)(**options), preds, target).compute() for name in MEASURES.values()}


def intervals(form):
    preds, target, options = predictions(form)
    return stability.stability_summary(preds, target, **options).estimates


def flips(form):
    preds, target, options = predictions(form)
    metric = stability.FlipMetrics(**options)
    for rows in (slice(15), slice(15, None)):
        metric.update(preds[0, rows], preds[1, rows], target[rows])
    return [stability.flips(preds[0], preds[1], target, **options), metric.compute()]


for form in FORMS:
    for measured in (functions, metrics, intervals, flips):
        pins.add(f"{measured.__name__}/{form}", measured, form)


@pins.case
def summary_of_a_metric():
    summary = streamed(stability.StabilityMetrics(), *predictions("probs")[:2]).summary()
    return [summary, summary["disagreement"]]


@pins.case
def partial_inputs():
    preds, target, _ = predictions("probs")
    return {
        "labels": stability.stability_metrics(preds.argmax(-1), target),
        "no target": stability.stability_metrics(preds),
        "multilabel without target": stability.stability_metrics(preds, multilabel=True),
        "chosen": list(stability.stability_metrics(preds, target, measures=["mae", "true"]).items()),
        "churn": stability.flips(preds[0].argmax(-1), preds[1].argmax(-1)),
    }


@pins.case
def linear_cka():
    activations, metric = inputs.uniform(5, 30, 4) + inputs.uniform(6, 3, 30, 4), stability.LinearCKA()
    return [metric(activations[:, :10]), metric(activations[:, 10:]), metric.compute()]


def _groups(groups):
    return [[g.low, g.high, g.summary.num_items, g.summary["disagreement"].mean, g.summary["mae"].mean] for g in groups]


def analysis(members, data, **options):
    result = stability.analyze_stability(members, data, **options)
    shown = ("target", "ids", "level", "labels", "statistics", "cka", "instability", "vote_entropy", "prevalence")
    return {name: getattr(result, name) for name in shown} | {
        "probs": result.probs[:, :2],
        "votes": result.votes[:4],
        "estimates": result.summary.estimates,
        "worst": result.worst(3),
        "by_class": _groups(result.by_class()),
        "by_statistic": {name: _groups(result.by_statistic(name)) for name in result.statistics},
        "ensemble_sizes": result.ensemble_sizes(),
    }


@pins.case
def analysis_of_graphs():
    return analysis(stability.EnsembleModule.from_members(inputs.members(4)), inputs.loader(20, shuffle=True))


@pins.case
def analysis_of_binary_graphs():
    return analysis(inputs.members(4, columns=1), inputs.graphs(20, task="binary"))


@pins.case
def analysis_of_multilabel_graphs():
    return analysis(inputs.members(4), inputs.graphs(8, task="multilabel"), layers=["head"])


@pins.case
def analysis_of_nodes():
    return analysis(inputs.members(4, pool=False), inputs.node_graph())


@pins.case
def analysis_of_cropped_sparse_nodes():
    graph = inputs.node_graph()
    graph.x = graph.x * (graph.x > 0.5)
    graph = core.CropToMask("val_mask", 2)(core.SparseFeatures()(graph))
    return analysis(inputs.members(4, pool=False), graph, stage="val", statistics=False)


@pytest.mark.parametrize("name", pins.cases)
def test_a_measure_keeps_its_value(name):
    pins.check(name)
