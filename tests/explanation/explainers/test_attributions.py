"""Explainers of nodes, features, links, types and values, against Captum, PyG and loops."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from captum.attr import IntegratedGradients as CaptumsGradients
from support.brute_force import Item, as_mask, every_unit
from support.sweeps import crossed
from support.targets import TARGETS, Pooled, Target
from torch import nn
from torch_geometric import explain as pyg
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab.explanation.explainers import GNNExplainer, IntegratedGradients

MASKS = ("edges", "nodes", "features", "columns")


def explain(target, explainer, on, **options):
    return gs.explain(target.model, target.batch(), explainer, on=on, **target.arguments | options)


def assert_close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


def by_features(target):
    """The model as a function of the features of its first graph, for one copy at a time."""
    data = Batch.from_data_list(target.graphs[:1])

    def call(x):
        data.x = x[0]
        return target.model(data)

    return call, data.x.unsqueeze(0)


class ByArguments(nn.Module):
    """As PyG's Explainer calls a model."""

    def __init__(self, target):
        super().__init__()
        self.model, self.data = target.model, target.batch()

    def forward(self, x, edge_index, **others):
        data = copy.copy(self.data)
        if isinstance(x, dict):
            data.set_value_dict("x", x).set_value_dict("edge_index", edge_index)
        else:
            data.x, data.edge_index = x, edge_index
        return self.model(data)


def pygs(target, algorithm, level, mode="multiclass_classification", index=None, **masks):
    config, data = {"mode": mode, "task_level": level, "return_type": "raw"}, target.batch()
    explainer = pyg.Explainer(ByArguments(target), algorithm, "model", config, **masks)
    inputs = (data.x_dict, data.edge_index_dict) if hasattr(data, "node_types") else (data.x, data.edge_index)
    return explainer(*inputs, index=index)


def first_graph(name):
    target = TARGETS[name]()
    target.graphs, target.rows = target.graphs[:1], target.rows[:1]
    return target


@pytest.mark.parametrize("name", ["graphs", "regression"])
def test_integrated_gradients_of_features_are_captums(name):
    target = first_graph(name)
    call, x = by_features(target)
    expected = CaptumsGradients(call).attribute(x, target=int(call(x).argmax()), internal_batch_size=1)[0]
    assert_close(explain(target, "integrated_gradients", "features"), expected)
    assert_close(explain(target, "integrated_gradients", "nodes", chunk_size=40), expected.sum(1))
    assert_close(explain(target, "integrated_gradients", "columns"), expected.sum(0, keepdim=True))


def test_integrated_gradients_of_codes_are_captums_at_the_embeddings():
    target = first_graph("embedded integers")
    data, tables = target.batch(), target.model.encoder.tables
    embedded = torch.stack([table(column) for table, column in zip(tables, data.x.t(), strict=True)], 1).detach()

    def call(rows):
        hidden = target.model.conv(rows[0].sum(1), data.edge_index).tanh()
        return target.model.head(hidden.sum(0, keepdim=True))

    inputs = embedded.unsqueeze(0)
    expected = CaptumsGradients(call).attribute(inputs, target=int(call(inputs).argmax()), internal_batch_size=1)
    assert_close(explain(target, "integrated_gradients", "features"), expected[0].sum(-1))


def test_integrated_gradients_of_edges_are_captums_through_pyg():
    target = first_graph("graphs")
    expected = pygs(target, pyg.CaptumExplainer("IntegratedGradients"), "graph", edge_mask_type="object")
    assert_close(explain(target, "integrated_gradients", "edges"), expected.edge_mask)


@pytest.mark.parametrize("name", ["threshold", "one task", "nodes", "links", "HeteroConv links", "HGT graphs"])
def test_integrated_gradients_sum_to_the_rise_of_the_logit(name):
    target = first_graph(name)
    data, blank = target.batch(), target.batch()
    for store in blank.node_stores:
        store.x = store.x * 0
    row, column = (*target.rows, 0)[0], target.options.get("output_index", slice(None))
    raw, start = (target.model(each).detach().view(len(target.model(each)), -1)[row, column] for each in (data, blank))
    positive = float(raw.sigmoid().max()) >= target.options.get("threshold", 0.5)
    rise = (raw - start)[raw.argmax()] if raw.numel() > 1 else (raw - start).sum() * (1 if positive else -1)
    mask = explain(target, IntegratedGradients(100), "nodes")
    assert_close(sum(part.sum() for part in (mask.values() if isinstance(mask, dict) else [mask])), rise, 1e-3)


class Encoders:
    @staticmethod
    def one_hot(x):
        return F.one_hot(x[:, 0], 6).float() + F.one_hot(x[:, 1], 6)

    @staticmethod
    def table(x):
        return torch.eye(6)[x[:, 0]] + torch.eye(6).index_select(0, x[:, 1])

    @staticmethod
    def offsets(x):
        return F.embedding(x + torch.tensor([0, 6]), torch.eye(6).repeat(2, 1)).sum(1)

    @staticmethod
    def stored_as_floats(x):
        return sum(F.embedding(column, torch.eye(6)) for column in x.long().unbind(1))


@pytest.mark.parametrize("style", ["one_hot", "table", "offsets", "stored_as_floats"])
@pytest.mark.parametrize("explainer", ["integrated_gradients", "occlusion"])
def test_codes_are_followed_however_they_are_encoded(style, explainer):
    target = TARGETS["embedded integers"]()
    for table in target.model.encoder.tables:
        table.weight.data = torch.eye(6)
    expected = explain(target, explainer, "features")
    del target.model.encoder
    target.model.encoder = getattr(Encoders, style)
    for data in target.graphs if style == "stored_as_floats" else ():
        data.x = data.x.float()
    assert_close(explain(target, explainer, "features"), expected)


def test_codes_that_are_mixed_before_their_embedding_are_refused():
    graphs = TARGETS["embedded integers"]().graphs
    target = Target(Pooled(3, lambda x: F.embedding(x.sum(1), torch.eye(10, 6))), graphs)
    with pytest.raises(ValueError, match="cannot be followed to their embeddings"):
        explain(target, "integrated_gradients", "nodes")


@pytest.mark.parametrize(
    ("name", "on"), crossed(["graphs", "regression", "nodes", "links", "to_hetero nodes", "HeteroConv links"], MASKS)
)
def test_occlusion_equals_a_loop(name, on):
    target = TARGETS[name]()

    def falls(item):
        def strength(output):
            return output if isinstance(output, float) else math.log(1 / (1 - item.followed(output)) - 1)

        def without(unit):
            if on == "nodes" and unit in item.anchors:
                return item.output(edges={edge for edge in every_unit(item.data, "edges") if unit in edge[1]})
            if on in ("edges", "nodes"):
                return item.output(**{on: {unit} - item.fixed(on)})
            cells = [cell for cell in every_unit(item.data, "features") if unit in (cell, (cell[0][0], cell[1]))]
            return item.output(values=dict.fromkeys(cells, 0))

        return lambda unit: strength(item.intact) - strength(without(unit)) if unit in item.units(on) else 0.0

    expected = as_mask(target, on, [falls(Item(target, *item)) for item in target.items])
    assert_close(explain(target, "occlusion", on, chunk_size=100), expected, 1e-3)


def test_saliency_of_features_is_the_squared_gradient():
    target = first_graph("graphs")
    call, x = by_features(target)
    expected = torch.autograd.grad(call(x.requires_grad_()).max(), x)[0][0].square()
    target.graphs[0].x = x[0].detach()
    assert_close(explain(target, "saliency", "features"), expected)
    assert_close(explain(target, "saliency", "nodes"), expected.sum(1))


def test_gradcam_of_nodes_weights_the_last_layer():
    target, seen = first_graph("graphs"), []
    with target.model.conv.register_forward_hook(lambda *call: seen.append(call[-1])):
        gradient = torch.autograd.grad(target.model(target.batch()).max(), seen[0])[0]
    expected = (seen[0] @ gradient.mean(0)).relu().detach()
    assert expected.any()
    assert_close(explain(target, "gradcam", "nodes"), expected)
    assert_close(explain(target, "gradcam", "features").sum(1), expected)


@pytest.mark.parametrize(
    ("on", "kind"), [("nodes", "object"), ("features", "attributes"), ("columns", "common_attributes")]
)
def test_gnnexplainer_equals_pygs_from_the_same_start(on, kind, monkeypatch):
    target = first_graph("graphs")
    monkeypatch.setattr(torch, "randn", lambda *shape, **options: torch.zeros(*shape, **options))
    expected = pygs(target, pyg.GNNExplainer(20), "graph", node_mask_type=kind).node_mask
    monkeypatch.setattr(GNNExplainer, "_start", lambda self, batch, seed: torch.zeros(batch.units.shape))
    assert_close(explain(target, GNNExplainer(20), on).flatten(), expected.flatten())


@pytest.mark.parametrize(
    ("name", "on"), crossed(["embedded integers", "regression", "links", "to_hetero nodes", "HeteroConv links"], MASKS)
)
@pytest.mark.parametrize("explainer", ["saliency", IntegratedGradients(4), GNNExplainer(3), "random"], ids=str)
def test_an_explanation_does_not_depend_on_its_batch_mates(name, on, explainer):
    target = TARGETS[name]()
    together = explain(target, explainer, on)
    target.graphs, target.rows = target.graphs[:1], target.rows[:1]
    alone = explain(target, explainer, on)
    together, alone = (mask if isinstance(mask, dict) else {None: mask} for mask in (together, alone))
    assert any(part.any() for part in alone.values())
    assert_close({kind: part[: len(alone[kind])] for kind, part in together.items()}, alone)


@pytest.mark.parametrize(
    ("name", "level", "algorithm", "masks"),
    [
        ("nodes", "node", pyg.GNNExplainer(3), {"node_mask_type": "object"}),
        ("graphs", "graph", pyg.GNNExplainer(3), {"node_mask_type": "common_attributes"}),
        ("graphs", "graph", pyg.CaptumExplainer("Saliency"), {"node_mask_type": "attributes"}),
        ("to_hetero nodes", "node", pyg.CaptumExplainer("Saliency"), {"node_mask_type": "attributes"}),
        ("to_hetero nodes", "node", pyg.CaptumExplainer("Saliency"), {"edge_mask_type": "object"}),
        ("links", "edge", pyg.GNNExplainer(3), {"edge_mask_type": "object"}),
    ],
)
def test_pygs_explanations_are_scored_as_they_come(name, level, algorithm, masks):
    target, key = first_graph(name), next(iter(masks)).removesuffix("_type")
    mode = "binary_classification" if target.links else "multiclass_classification"
    explanation = pygs(target, algorithm, level, mode, *target.rows, **masks)
    donors = {"donors": target.graphs} if key == "node_mask" else {}
    mask = explanation.collect(key) if target.kind else explanation[key]
    expected = gs.score_explanations(target.model, target.batch(), **{key: mask}, **target.arguments, **donors)
    assert expected.score.abs() > 0
    assert_close(gs.score_explanations(target.model, target.batch(), explanation, **donors).score, expected.score)


@pytest.mark.parametrize(
    ("name", "explainer", "on", "cause"),
    [
        ("HGT graphs", "gradcam", "nodes", "heterogeneous model has one for each"),
        ("HGT graphs", "gnnexplainer", "edges", "masks the layer of each edge type"),
        ("HGT graphs", pyg.GNNExplainer(1), "edges", "not run on heterogeneous"),
        ("graphs", "cxplain", "nodes", "edges of homogeneous node and graph classifiers"),
        ("regression", "refine", "edges", "edges of homogeneous node and graph classifiers"),
    ],
)
def test_what_an_explainer_cannot_do_is_refused_by_name(name, explainer, on, cause):
    with pytest.raises(NotImplementedError, match=cause):
        explain(TARGETS[name](), explainer, on)
