"""Every keyword that release 0.1.0 took through ``**options`` can still be passed, even where it was ignored."""

import pytest

from lightning_gnnstab import callbacks, core, explanation, stability, study
from release import inputs

pytestmark = pytest.mark.filterwarnings("ignore")  # an option without effect may warn

METRIC_KEYWORDS = {
    "compute_on_cpu": False,
    "compute_with_cache": False,
    "dist_sync_fn": None,
    "dist_sync_on_step": False,
    "distributed_available_fn": lambda: False,
    "process_group": None,
    "sync_on_compute": False,
}
FORMAT = {"from_logits": True, "multilabel": False, "ignore_index": -1}


@pytest.fixture(params=["defaults", "changed"])
def options(request):
    both = {
        "top_k": (None, 3),
        "adapter": (None, core.ModelAdapter(level="graph")),
        "target": ("predicted", "label"),
        "truth_key": ("edge_truth", "edge_other"),
        "chunk_size": (None, 4096),
        "protect": ("edges", "induced"),
        "drop_isolated": (False, True),
        "insert_ratio": (0.0, 0.1),
        "edge_fill": (None, {"edge_other": False}),
        "weighting": ("inverse", "calibrated"),
        "ood": (None, inputs.ood()),
        "generator": (None, inputs.generator()),
        "num_samples": (20, 3),
        "ratio": (0.1, (0.1, 0.3)),
        "seed": (0, 1),
    }
    return {name: values[request.param == "changed"] for name, values in both.items()}


def explained():
    batch = inputs.batch(2)
    return inputs.model(), batch, inputs.importances(batch)


def predictions():
    return inputs.uniform(0, 3, 10, 3), inputs.integers(0, 4, 10) - 1


@pytest.mark.parametrize(
    "name",
    [
        "score_explanations",
        "removal_score",
        "fidelity",
        "robust_fidelity",
        "generative_score",
        "recall_precision",
        "minimum_perturbation",
        "lift",
    ],
)
def test_a_scoring_function(name, options):
    own = {"generative_score": {"generator": inputs.generator()}, "minimum_perturbation": {"budget": 20}}
    getattr(explanation, name)(*explained(), **options | own.get(name, {}))


@pytest.mark.parametrize("score", ["simoar", "oar", "removal", "robust_fidelity_plus", "dse", "recall"])
def test_the_metric_of_a_score(score, options):
    needed = {"oar": {"ood": inputs.ood()}, "dse": {"generator": inputs.generator()}}.get(score, {})
    metric = explanation.ExplanationMetric(score, **options | needed, **METRIC_KEYWORDS)
    assert metric(*explained()).isfinite() and metric.sync_on_compute is False


@pytest.mark.parametrize("name", ["SimOARMetric", "OARMetric"])
def test_an_oar_metric(name, options):
    needed = {"ood": inputs.ood()} if name == "OARMetric" else {}
    metric = getattr(explanation, name)(lift=True, **options | needed, **METRIC_KEYWORDS)
    assert metric(*explained()).isfinite() and metric.sync_on_compute is False


def test_compare_explainers(options):
    explanation.compare_explainers(inputs.model(), inputs.graphs(2), ["saliency"], num_random=1, **options)


def test_explanation_agreement(options):
    explanation.explanation_agreement(inputs.members(2), inputs.graphs(2), **options)


def test_recall_ladder(options):
    passed_on = {"stage": "val", "train_graphs": inputs.graphs(2)}
    explanation.recall_ladder(inputs.model(), inputs.graphs(2), steps=[1.0], **passed_on, **options)


def test_examine(options):
    study.examine(inputs.members(2), inputs.graphs(2), explainers=["saliency"], **options)


def test_the_oar_callback(options):
    trainer = inputs.trainer(callbacks.OARCallback(**options))
    trainer.validate(inputs.model(), inputs.loader(2), verbose=False)
    assert trainer.callback_metrics["val/simoar"].isfinite()


def test_the_coefficients_of_pgexplainer():
    explanation.PGExplainer(1, edge_size=0.1, edge_ent=0.5, temp=[4.0, 1.0], bias=0.02)


@pytest.mark.parametrize(
    "name",
    [
        "disagreement",
        "normalized_disagreement",
        "true_disagreement",
        "false_disagreement",
        "output_mae",
        "symmetric_kl",
        "stable_fraction",
        "stability_metrics",
        "stability_summary",
    ],
)
def test_a_stability_function(name):
    getattr(stability, name)(*predictions(), **FORMAT)
    logits, target = predictions()
    getattr(stability, name)(logits.softmax(-1), target.abs(), from_logits=False, multilabel=None, ignore_index=None)


@pytest.mark.parametrize(
    "name",
    [
        "Disagreement",
        "NormalizedDisagreement",
        "TrueDisagreement",
        "FalseDisagreement",
        "OutputMAE",
        "SymmetricKL",
        "StableFraction",
        "StabilityMetrics",
    ],
)
def test_a_stability_metric(name):
    metric = getattr(stability, name)(**FORMAT, **METRIC_KEYWORDS)
    metric(*predictions())
    assert metric.sync_on_compute is False


def test_flips():
    logits, target = predictions()
    stability.flips(logits[0], logits[1], target, **FORMAT)
    stability.FlipMetrics(**FORMAT, **METRIC_KEYWORDS)(logits[0], logits[1], target)


def test_linear_cka():
    stability.LinearCKA(**METRIC_KEYWORDS)(predictions()[0])
