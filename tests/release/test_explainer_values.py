"""Explainers, and their comparisons, as release 0.1.0 gave them. The record is never regenerated."""

from dataclasses import replace

import pytest
from torch_geometric.explain import Explainer, algorithm

from lightning_gnnstab import explanation, study
from release import inputs
from release.pins import ROUNDING, TRAINED, Pins, recorded

pins = Pins("explainers")
SCORES = recorded("constants")["explanation:SCORES"]
BY_NAME = ("saliency", "gradcam", "random")
INSTANCES = {
    "gnnexplainer": lambda: explanation.GNNExplainer(epochs=5),
    "pgexplainer": lambda: explanation.PGExplainer(epochs=2, edge_size=0.01),
    "cxplain": lambda: explanation.CXPlain(epochs=2),
    "refine": lambda: explanation.ReFine(epochs=2, steps=2, tuning_lr=0.01),
    "stock gnnexplainer": lambda: algorithm.GNNExplainer(epochs=3),
    "stock dummy": algorithm.DummyExplainer,
}
# The masks of CXPlain and ReFine differ by about 1e-4 between CPUs.
TOLERANCES = dict.fromkeys(INSTANCES, TRAINED) | {"cxplain": 5e-4, "refine": 2e-3}


def mask(name, level, **options):
    explainer = INSTANCES[name]() if name in INSTANCES else name
    if level == "graph":
        return explanation.explain(
            inputs.model(), inputs.batch(2), explainer, train_graphs=inputs.graphs(6, 1), **options
        )
    graph = inputs.node_graph()
    masks = explanation.explain(
        inputs.model(pool=False), graph, explainer, index=[3, 40], train_graphs=graph, **options
    )
    return {"shape": list(masks.shape), "edges": masks.nonzero()[:, 1], "values": masks[masks != 0]}


for name in (*BY_NAME, *INSTANCES):
    for level in ("graph", "node"):
        pins.add(f"{name}/{level}", mask, name, level, tolerance=TOLERANCES.get(name, ROUNDING))
pins.add("saliency/label", mask, "saliency", "graph", target="label")
pins.add("random/seed", mask, "random", "graph", seed=3)
pins.add("gnnexplainer/seed", mask, "gnnexplainer", "graph", seed=3, tolerance=TRAINED)


@pins.case
def inside_pyg_explainer():
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    model, batch = inputs.model(), inputs.batch(2)
    explainer = Explainer(model, explanation.SA(), "model", config, edge_mask_type="object")
    found = explainer(batch.x, batch.edge_index, batch=batch.batch)
    return [found.edge_mask, explanation.score_explanations(model, batch, found).score]


def by_position(model, batch):
    return inputs.importances(batch)


@pins.case
def table_of_graphs():
    fitted = {"ood": inputs.ood(), "generator": inputs.generator()}
    table = explanation.compare_explainers(
        inputs.model(), inputs.graphs(5), ["saliency", "gradcam", by_position], scores=SCORES, num_random=2, **fitted
    )
    return {
        "table": table,
        "scores": table.scores,
        "estimate": table.estimate("saliency", "oar"),
        "lift": table.lift("saliency", "oar"),
        "rank_consistency": {score: explanation.rank_consistency(table, score) for score in SCORES[:8]},
        "against removal": explanation.rank_consistency(table, "simoar", "removal"),
    }


@pins.case
def table_of_a_sample():
    options = {"max_explanations": 5, "top_k": "truth", "num_samples": 6, "ratio": 0.3, "seed": 2, "target": "label"}
    return explanation.compare_explainers(inputs.model(), inputs.loader(20), {"mine": "saliency"}, **options)


@pins.case
def table_of_nodes():
    model, options = inputs.model(pool=False), {"stage": "val", "max_explanations": 4, "ood": inputs.ood("node")}
    return explanation.compare_explainers(model, inputs.node_graph(), ["saliency"], num_random=2, **options)


@pins.case
def agreement_on_graphs():
    return explanation.explanation_agreement(inputs.members(), inputs.graphs(5), ood=inputs.ood())


@pins.case
def agreement_on_nodes():
    options = {"max_explanations": 4, "top_k": 3, "num_samples": 5, "ratio": 0.3, "seed": 1}
    return explanation.explanation_agreement(inputs.members(2, pool=False), inputs.node_graph(), **options)


@pins.case
def ladder_of_graphs():
    return explanation.recall_ladder(inputs.model(), inputs.graphs(5))


@pins.case
def ladder_of_nodes():
    options = {"scores": ["simoar", "removal"], "connected": True, "steps": [0.0, 0.5, 1.0], "max_explanations": 5}
    return explanation.recall_ladder(inputs.model(pool=False), inputs.node_graph(), stage="val", ratio=0.3, **options)


@pins.trained_case
def examine():
    options = {"train_graphs": inputs.graphs(4, 1), "reference": inputs.model(9), "num_samples": 5, "seed": 1}
    result = study.examine(inputs.members(), inputs.graphs(12), explainers=["saliency"], **options)
    on_one_member = replace(result, explainers=result.explainers.of_member(0))  # what `min_lift` judged in the release
    return {
        "title": result.title,
        "flips": result.flips,
        "agreement": result.agreement,
        "values": result.explainers.values,
        "links": result.links(),
        "verdicts": study.check_limits(on_one_member, max_disagreement=0.9, max_negative_flips=0.0, min_lift=-0.5),
    }


@pytest.mark.parametrize("name", pins.cases)
def test_an_explanation_keeps_its_value(name):
    pins.check(name)
