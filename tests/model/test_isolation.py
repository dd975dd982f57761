import copy
import random

import numpy as np
import pytest
import torch
from support.gnnexplainer import short_gnnexplainer
from support.graphs import batch_of, graphs, node_graph
from support.models import GraphNet, NodeNet, same_weights
from torch_geometric import explain as pyg
from torch_geometric.nn import APPNP, GCNConv, GraphConv, SGConv

import lightning_gnnstab as gs
from lightning_gnnstab.model import isolated, weights_of


def draws():
    return random.random(), np.random.rand(), float(torch.rand(1))


def test_random_generators_are_left_alone():
    def seeded(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        work()
        return draws()

    def noisy(model, batch):
        return torch.rand(batch.num_edges) * sum(draws())

    model, batch = GraphNet(), batch_of(3)
    expected = seeded(lambda: None)
    assert seeded(lambda: gs.explain(model, batch, noisy)) == expected
    assert seeded(lambda: gs.explain(model, batch, pyg.GNNExplainer(epochs=2))) == expected
    assert seeded(lambda: gs.fit_ood(graphs(4), epochs=1)) == expected
    assert seeded(lambda: gs.analyze_stability([model, model], graphs(4))) == expected


@pytest.mark.parametrize("fault", [RuntimeError, KeyboardInterrupt])
def test_a_rude_explainer_that_fails_leaves_the_model_as_it_was(fault):
    model, batch = GraphNet(), batch_of(3)
    model.loss(batch).backward()
    model.norm.eval()
    model.head.bias.requires_grad = False
    before, gradient = copy.deepcopy(model), model.head.weight.grad.clone()

    def rude(model, batch):
        model.train().requires_grad_().zero_grad()
        model.loss(batch).backward()
        model.first.register_forward_hook(lambda *args: 0)
        pyg.algorithm.utils.set_masks(model, torch.nn.Parameter(torch.ones(batch.num_edges)), batch.edge_index)
        batch.x.zero_()
        raise fault

    with pytest.raises(fault):
        gs.explain(model, batch, rude)
    assert same_weights(model, before) and torch.equal(model.head.weight.grad, gradient)
    assert model.training and not model.norm.training and not model.head.bias.requires_grad
    assert torch.equal(batch.x, batch_of(3).x)
    assert torch.equal(model.eval().loss(batch), before.eval().loss(batch))


def test_a_failed_algorithm_keeps_no_stale_mask():
    model, algorithm, calls = GraphNet(), pyg.GNNExplainer(epochs=5), []

    def flaky(module, data):
        calls.append(1)
        if len(calls) == 5:
            raise RuntimeError("flaky")
        return module(data.x, data.edge_index, data.batch)

    with pytest.raises(RuntimeError, match="flaky"):
        gs.explain(model, batch_of(1), algorithm, adapter=gs.ModelAdapter(forward=flaky))
    assert not any("mask" in key for key in model.state_dict())
    again = gs.explain(model, batch_of(2, start=5), algorithm)
    assert torch.equal(again, gs.explain(model, batch_of(2, start=5), pyg.GNNExplainer(epochs=5)))


@short_gnnexplainer()
def test_leftovers_of_pygs_gnnexplainer_do_not_cut_the_gradient():
    model, batch = GraphNet(), batch_of(1)
    expected = gs.explain(model, batch, "gnnexplainer")
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    pyg.Explainer(model, pyg.GNNExplainer(epochs=2), "model", config, edge_mask_type="object")(
        batch.x, batch.edge_index, batch=batch.batch
    )
    assert "_edge_mask" in model.first._parameters
    assert torch.equal(gs.explain(model, batch, "gnnexplainer"), expected)


@pytest.mark.parametrize("explainer", ["saliency", "gradcam", "gnnexplainer", lambda m, b: b.edge_attr[:, 0]])
@short_gnnexplainer()
def test_inference_mode_and_autocast_change_nothing(explainer):
    model = GraphNet()
    expected = gs.explain(model, batch_of(2), explainer)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(gs.explain(model, batch_of(2), explainer), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@short_gnnexplainer()
def test_the_batch_follows_the_models_dtype(dtype):
    model, batch = GraphNet(), batch_of(4)
    expected = gs.score_explanations(model, batch, batch.edge_truth).score
    model.to(dtype)
    found = gs.score_explanations(model, batch, batch.edge_truth).score
    assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-6 if dtype == torch.float64 else 0.02)
    assert gs.explain(model, batch, "gnnexplainer").isfinite().all()


def test_a_compiled_model_runs_eagerly():
    model, batch, compilations = GraphNet(), batch_of(3), []

    def backend(module, inputs):
        compilations.append(module)
        return module

    expected = gs.explain(model, batch, "saliency")
    model.head = torch.compile(model.head, backend=backend)
    assert torch.equal(gs.explain(torch.compile(model, backend=backend), batch, "saliency"), expected)
    assert not compilations


@pytest.mark.parametrize("build", [GCNConv, SGConv, lambda i, o, cached: APPNP(2, 0.1, cached=cached)])
def test_caches_are_neither_used_nor_poisoned(build):
    data, cached = node_graph(), NodeNet(build, cached=True).eval()
    plain = NodeNet(build, cached=False).eval()
    plain.load_state_dict(cached.state_dict())
    before = cached(data.x, data.edge_index)
    masks = torch.zeros(3, data.num_edges, dtype=torch.bool)
    scores = [gs.score_explanations(m, data, masks, index=[1, 2, 3]).score for m in (cached, plain)]
    assert torch.equal(*scores) and scores[0].abs().sum() > 0
    assert cached.first.cached and torch.equal(cached(data.x, data.edge_index), before)


def test_other_weights_stand_in_for_a_while():
    model, other, batch = GraphNet().eval(), GraphNet().eval(), batch_of(3)
    own = model.loss(batch)
    with isolated(model, weights=weights_of(other)):
        assert torch.equal(model.loss(batch), other.loss(batch))
    assert torch.equal(model.loss(batch), own)


def test_a_buffer_that_changes_in_evaluation_is_restored():
    model = GraphNet()
    model.head.register_buffer("calls", torch.tensor(0))

    def count(module, inputs):
        module.calls.add_(1)

    model.head.register_forward_pre_hook(count)
    gs.explain(model, batch_of(2), "saliency")
    assert model.head.calls == 0


def test_lazy_weights_that_were_made_in_inference_mode():
    model, batch = GraphNet(conv=lambda _, width: GraphConv(-1, width)), batch_of(2)
    model.head = torch.nn.LazyLinear(3)
    with torch.inference_mode():
        model.eval()(batch.x, batch.edge_index, batch.batch)
    weight, ordinary = model.head.weight, GraphNet()
    ordinary.load_state_dict(model.state_dict())
    torch.testing.assert_close(gs.explain(model, batch, "saliency"), gs.explain(ordinary, batch, "saliency"))
    assert model.head.weight is weight and weight.requires_grad
