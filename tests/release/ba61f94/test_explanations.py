"""Masks of nodes and features, links and consensus in release ba61f94. The record is never regenerated.

No drawing of a regression is pinned, nor a node's recall: the release lost the sign of the one, and counted other
nodes' motifs in the other.
"""

import pytest
import torch

from lightning_gnnstab import explanation, study
from release import inputs
from release.ba61f94 import shown
from release.ba61f94.tasks import TASKS, Recommender, films
from release.pins import ROUNDING, TRAINED, Pins

pins = Pins("ba61f94/explanations")
EXPLAINERS = {
    "integrated_gradients": lambda: explanation.IntegratedGradients(4),
    "gnnexplainer": lambda: explanation.GNNExplainer(3),
}
FEW = {"num_samples": 4, "ratio": 0.4}


def mask(name, on):
    explainer = EXPLAINERS[name]() if name in EXPLAINERS else name
    return explanation.explain(inputs.model(), inputs.batch(1), explainer, on=on)


for name in ("saliency", "gradcam", "occlusion", "random", *EXPLAINERS):
    for on in ("nodes", "features", "columns"):
        pins.add(f"{name}/{on}", mask, name, on, tolerance=TRAINED if name == "gnnexplainer" else ROUNDING)
for name in ("occlusion", "integrated_gradients"):
    pins.add(f"{name}/edges", mask, name, "edges")


def scored(on, perturb):
    model, batch = inputs.model(), inputs.batch(2)
    batch.node_truth = inputs.uniform(13, batch.num_nodes) > 0
    masks = {
        "edges": {"edge_mask": inputs.importances(batch)},
        "nodes": {"node_mask": inputs.uniform(11, batch.num_nodes)},
        "features": {"node_mask": inputs.uniform(11, *batch.x.shape)},
        "columns": {"feature_mask": inputs.uniform(11, inputs.FEATURES)},
    }[on]
    options = masks | {"perturb": perturb} | ({"donors": inputs.graphs(3, 1)} if perturb == "features" else {})
    found = {
        "simoar": explanation.score_explanations(model, batch, **FEW, **options),
        "lift": explanation.lift(model, batch, num_random=2, **FEW, **options).values,
    }
    for function in ("fidelity", "unfaithfulness"):
        found[function] = getattr(explanation, function)(model, batch, **options)
    if on != "columns":
        found["truth"] = [
            f(model, batch, **masks) for f in (explanation.recall_precision, explanation.attribution_auroc)
        ]
    return found


for perturb in ("edges", "nodes", "features"):
    for on in ("edges", "nodes", "features", "columns")[: 4 if perturb == "features" else 2]:
        pins.add(f"scores/{on}/{perturb}", scored, on, perturb)


def of_a_task(name):
    task = TASKS[name]
    model, batch = task.model(), next(iter(task.loader()))
    options = {"adapter": task.adapter} | ({} if task.rows == "graphs" else {"index": [1, 7]})
    given = inputs.importances(batch) if task.rows == "graphs" else inputs.importances(batch, 2)
    scores = explanation.score_explanations(model, batch, given, **FEW, **options)
    masks = explanation.explain(model, batch, "saliency", on="nodes", **options)
    return [scores.to_frame(), masks.flatten()[:24]]


for name in ("threshold", "multilabel", "column", "regression", "links", "ranking"):
    pins.add(f"task/{name}", of_a_task, name)


@pins.case
def two_node_types():
    model = inputs.seeded(Recommender())
    masks = explanation.explain(model, films(), "occlusion", index=[1])
    return [masks, explanation.score_explanations(model, films(), masks, index=[1], **FEW).score]


@pins.case
def consensus():
    members, batch = inputs.members(), inputs.batch(1)
    return [explanation.explain_consensus(members, batch, on=on) for on in ("edges", "nodes")]


@pins.case
def table_of_members():
    table = explanation.compare_explainers(inputs.members(), inputs.graphs(3), ["saliency"], num_random=2, **FEW)
    return [shown.table(table), table.lift("saliency", "simoar"), table.of_member(1).estimate("saliency", "simoar")]


def named_study():
    task, names = TASKS["classes"], {"name_key": "name", "class_names": ["a", "b", "c"], "reference": inputs.model(5)}
    options = {"on": "nodes", "perturb": "nodes", "max_explanations": 3, "max_explaining_members": 2}
    return study.examine(task.models(0, 1, 2), task.data(), explainers=["saliency"], **names, **options, **FEW)


@pins.case
def study_of_nodes():
    result = named_study()
    return [shown.table(result.explainers), result.agreement, result.item_names, result.correlations()]


class GradientTimesInput(explanation.BatchedExplainer):
    def attribute(self, batch, seed):
        data = batch.to_data()
        data.x = data.x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(batch.logit(data).sum(), data.x)
        return (gradient * data.x).sum(1).abs()[batch.edge_index].sum(0)


@pins.case
def a_users_explainer():
    return explanation.explain(inputs.model(), inputs.batch(1), GradientTimesInput())


SWEPT = ["scores/edges/edges", "scores/nodes/nodes", "scores/edges/features", "task/column", "task/ranking"]


@pytest.mark.parametrize("name", pins.names(SWEPT))
def test_an_explanation_keeps_its_value(name):
    pins.check(name)
