"""The scores of explanations as release 0.1.0 gave them. The record is never regenerated.

No value is pinned for an option that the release accepted and ignored.
"""

import pytest
import torch
from torch_geometric.data import Batch

from lightning_gnnstab import core, explanation, zoo
from release import inputs
from release.pins import Pins, recorded

pins = Pins("scores")
SCORES = recorded("constants")["explanation:SCORES"]


def explained(task):
    """The model, the batch and the mask; and for a node task the targets, as a keyword."""
    if task == "node":
        graph = inputs.node_graph()
        return (inputs.model(pool=False), graph, inputs.importances(graph, 3)), {"index": inputs.TARGETS}
    batch = inputs.batch(task="multiclass" if task == "graph" else task)
    return (inputs.model(columns=1 if task == "binary" else 3), batch, inputs.importances(batch)), {}


def fitted(task, score):
    """What the score needs to have been trained."""
    level = "node" if task == "node" else "graph"
    if score == "dse":
        return {"generator": inputs.generator(level)}
    return {"ood": inputs.ood(level)} if score == "oar" else {}


def call(function, task, needs=None, **options):
    arguments, index = explained(task)
    return getattr(explanation, function)(*arguments, **index, **fitted(task, needs), **options)


def minimum(task, **options):
    found = call("minimum_perturbation", task, **{"budget": 100, "max_steps": 4} | options)
    return [found, found.status]


def metric(task, score, **options):
    arguments, index = explained(task)
    made = explanation.ExplanationMetric(score, **fitted(task, score), **options)
    made.update(*arguments, **index)
    return [made.compute(), made.higher_is_better]


for task in ("graph", "node", "binary", "multilabel"):
    pins.add(f"{task}/simoar", call, "score_explanations", task)
    pins.add(f"{task}/oar", call, "score_explanations", task, "oar")
    pins.add(f"{task}/label", call, "score_explanations", task, target="label")
    pins.add(f"{task}/generative_score", call, "generative_score", task, "dse")
    pins.add(f"{task}/minimum_perturbation", minimum, task)
    for function in ("removal_score", "fidelity", "robust_fidelity", "recall_precision", "lift"):
        pins.add(f"{task}/{function}", call, function, task)

DIRECTED = core.ModelAdapter(directed=True)
PERTURBATIONS = {
    "sampling": {"num_samples": 7, "ratio": 0.3, "seed": 5},
    "ranged": {"ratio": (0.1, 0.5)},
    "inserting": {"insert_ratio": 0.2},
    "only inserting": {"insert_ratio": 0.2, "ratio": 0},
    "induced": {"protect": "induced"},
    "drop_isolated": {"drop_isolated": True, "ratio": 0.6},
    "calibrated": {"weighting": "calibrated"},
    "directed": {"adapter": DIRECTED},
    "top_k count": {"top_k": 5},
    "top_k share": {"top_k": 0.5},
    "top_k truth": {"top_k": "truth"},
    "chunks": {"chunk_size": 300},
}
COMMON = {"top_k": 4, "target": "label", "adapter": DIRECTED}
VARIANTS = {
    "removal_score": {"drop_isolated": True},
    "fidelity": {"drop_isolated": True},
    "robust_fidelity": {"drop": 0.4, "num_samples": 6, "seed": 2},
    "recall_precision": {},
    "lift": {"num_random": 2, "num_samples": 5, "ratio": 0.3, "seed": 3, "protect": "induced"},
}
for task in ("graph", "node"):
    for name, options in PERTURBATIONS.items():
        pins.add(f"{task}/oar/{name}", call, "score_explanations", task, "oar", **options)
    for function, options in VARIANTS.items():
        pins.add(f"{task}/{function}/options", call, function, task, **COMMON, **options)
    options = {"num_samples": 3, "seed": 2, "drop_isolated": True}
    pins.add(f"{task}/generative_score/options", call, "generative_score", task, "dse", **COMMON, **options)
    pins.add(f"{task}/minimum_perturbation/options", minimum, task, **COMMON)
    pins.add(f"{task}/minimum_perturbation/insertions", minimum, task, insertions=True, budget=0, max_steps=2)
    for score in SCORES:
        pins.add(f"{task}/metric/{score}", metric, task, score)

for score in SCORES:
    pins.add(f"graph/lift/{score}", call, "lift", "graph", score, score=score, num_random=2)
for score in ("removal", "fidelity_minus", "robust_fidelity_minus", "dse"):
    pins.add(f"graph/metric/{score}/options", metric, "graph", score, drop_isolated=True, seed=4, top_k=3)
pins.add("graph/metric/lift", metric, "graph", "fidelity_minus", lift=True)
pins.add("graph/truth_key", call, "recall_precision", "graph", truth_key="edge_other", top_k="truth")


@pins.case
def oar_metrics():
    arguments, _ = explained("graph")
    return [
        explanation.SimOARMetric()(*arguments),
        explanation.SimOARMetric(7, 0.3, 5, top_k=2)(*arguments),
        explanation.SimOARMetric(lift=True)(*arguments),
        explanation.OARMetric(inputs.ood())(*arguments),
        explanation.OARMetric(inputs.ood(), 7, 0.3, 5, weighting="calibrated")(*arguments),
    ]


@pins.case
def boolean_mask_and_callable_ood():
    (model, batch, _), _ = explained("graph")

    def loss(graphs):
        return torch.bincount(graphs.batch[graphs.edge_index[0]], graphs.x[graphs.edge_index[0], 0].exp())

    return explanation.score_explanations(model, batch, batch.edge_truth, ood=loss)


@pins.case
def probabilities():
    adapter = core.ModelAdapter(output="probs", forward=lambda m, d: m(d.x, d.edge_index, d.batch).softmax(-1))
    return call("score_explanations", "graph", adapter=adapter)


@pins.case
def filled_edges():
    (model, batch, mask), _ = explained("graph")
    batch.edge_weight = inputs.uniform(12, batch.num_edges)

    def forward(module, data):
        return module(module.first(data.x, data.edge_index, data.edge_weight)[:, :4], data.edge_index, data.batch)

    options = {"adapter": core.ModelAdapter(forward=forward), "edge_fill": {"edge_weight": 0.5}}
    return [
        explanation.score_explanations(model, batch, mask, insert_ratio=0.2, **options),
        explanation.generative_score(model, batch, mask, inputs.generator(), **options),
        explanation.minimum_perturbation(model, batch, mask, insertions=True, budget=0, max_steps=2, **options),
    ]


@pins.case
def shared_rows():
    batch, model = Batch.from_data_list(zoo.ba3(200)), inputs.seeded(zoo.GIN(1, 3, 16), scale=0.22, noise=0.05)
    scores = explanation.score_explanations(model, batch, inputs.importances(batch))
    summary = {name: getattr(scores, name) for name in ("score", "confidence", "stderr")}
    return {"size": [batch.num_nodes, batch.num_edges]} | {
        name: [values.mean(), values.std(), values.min(), values.max(), *values[::50]]
        for name, values in summary.items()
    }


@pins.trained_case
def fit_ood():
    batch, options = inputs.batch(), {"epochs": 2, "seed": 3, "hidden": 8, "latent": 4, "structure": False}
    return {
        "loss": inputs.ood()(batch),
        "typicality": inputs.ood().typicality(batch),
        "from nodes": inputs.ood("node")(batch),
        "restored": explanation.OODScorer.from_state_dict(inputs.ood().state_dict())(batch),
        "options": explanation.fit_ood(inputs.loader(20), max_graphs=10, **options)(batch),
    }


@pytest.mark.parametrize("name", pins.cases)
def test_a_score_keeps_its_value(name):
    pins.check(name)
