"""Scores with shared rows, against brute force and against ordinary tensors."""

import pytest
import torch
import torch.nn.functional as F
from support import reference
from support.graphs import graphs, node_graph
from support.models import EdgeFeatureNet, GraphNet, NodeNet
from support.sweeps import swept
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo
from lightning_gnnstab.explanation.engine import _cpu_executor, _forward_pass
from lightning_gnnstab.explanation.engine._shared_rows import SharedRows


@pytest.fixture(autouse=True)
def small_stacks_share_too(monkeypatch):
    monkeypatch.setattr(_cpu_executor, "_MIN_SIZE", 0)


def molecules(count=6, **options):
    items = graphs(count, **{"nodes": 12, "edges": 13} | options)
    for item in items:
        item.x, item.edge_attr = F.one_hot(item.x[:, :2].argmax(1), 4).float(), (item.edge_attr > 1).float()
    return items


def watched(layer):
    """The rows that the layer is given in each call, and how many of them it computes."""
    calls = []

    def record(module, inputs):
        x = inputs[0]
        calls.append((len(x), len(x._source) if isinstance(x, SharedRows) and x._dense is None else len(x)))

    layer.register_forward_pre_hook(record)
    return calls


def assert_exact(model, items, **options):
    batch = Batch.from_data_list(items)
    found = gs.score_explanations(model, batch, batch.edge_truth, ratio=0.15, num_samples=80, **options).score
    expected = [reference.robustness(model, g, reference.units(g, g.edge_truth), 0.15) for g in items]
    assert found.tolist() == pytest.approx(expected, abs=2e-6)


def both_ways(monkeypatch, work):
    shared = work()
    monkeypatch.setattr(_cpu_executor, "_MIN_SIZE", 10**9)
    explanation.clear_cache()  # or else the stacks with shared rows would serve again
    return shared, work()


def gin(before, after):
    return gnn.GINConv(gnn.MLP([before, after, after]), train_eps=True)


@pytest.mark.parametrize("conv", [gin, gnn.GCNConv, swept(gnn.SAGEConv), swept(gnn.GraphConv)])
def test_common_layers_compute_few_rows(conv):
    model = GraphNet(conv=conv)
    calls = watched(model.second)
    assert_exact(model, molecules(4))
    rows, computed = max(calls)
    assert rows > 2000 and computed < rows / 10


@pytest.mark.parametrize(
    "conv",
    [
        gnn.GATConv,
        swept(gnn.TransformerConv),
        swept(gnn.TAGConv),
        swept(lambda i, o: gnn.ChebConv(i, o, 2)),
        lambda i, o: gnn.SAGEConv(i, o, "max"),
        swept(lambda i, o: gnn.EdgeConv(nn.Linear(2 * i, o), "add")),
    ],
)
def test_other_layers(conv):
    assert_exact(GraphNet(conv=conv), molecules(2))


def test_edge_features():
    model = EdgeFeatureNet()
    calls = watched(model.conv.nn)
    assert_exact(model, molecules(4))
    assert max(calls)[1] < max(calls)[0] / 10


@pytest.mark.parametrize("conv", [gnn.GCNConv, gnn.SAGEConv])
@pytest.mark.parametrize("sparse", [False, True])
def test_wide_features_of_nodes(monkeypatch, conv, sparse):
    model, data, index = NodeNet(conv, 130), node_graph(nodes=60, edges=120), torch.arange(8)
    data.x = torch.rand(60, 130) * (torch.rand(60, 130) < 0.1)
    data, mask, before = gs.SparseFeatures()(data) if sparse else data, torch.rand(8, 240), data.x.clone()
    ood = gs.fit_ood(data, epochs=1, num_hops=2)
    scores = both_ways(monkeypatch, lambda: vars(gs.score_explanations(model, data, mask, index=index, ood=ood)))
    torch.testing.assert_close(*scores)
    assert torch.equal(data.x + 0, before)


@pytest.mark.parametrize(
    "score",
    [
        lambda *a: gs.score_explanations(*a, drop_isolated=True, ratio=0.5).score,
        lambda *a: gs.score_explanations(*a, insert_ratio=0.2, edge_fill={"edge_attr": 1}).score,
        lambda *a: gs.score_explanations(*a, ood=gs.fit_ood(molecules(), epochs=1)).score,
        lambda *a: explanation.robust_fidelity(*a),
        lambda *a: explanation.minimum_perturbation(*a, budget=20).changes,
    ],
)
def test_every_kind_of_score(monkeypatch, score):
    model, batch = EdgeFeatureNet(), Batch.from_data_list(molecules())
    torch.testing.assert_close(*both_ways(monkeypatch, lambda: score(model, batch, batch.edge_truth)))


def test_a_large_stack_at_the_default_size(monkeypatch):
    monkeypatch.undo()
    model, batch = zoo.GIN(1, 3, depth=3), Batch.from_data_list(zoo.ba3(200))
    calls = watched(model.convs[1])
    scores = both_ways(monkeypatch, lambda: gs.score_explanations(model, batch, batch.edge_truth).score)
    torch.testing.assert_close(*scores)
    assert max(calls)[0] > 2**16 and max(calls)[1] < 100


def refuse(x):
    if type(x) is not torch.Tensor:
        raise RuntimeError("no data pointer")
    return x


@pytest.mark.parametrize("step", [refuse, lambda x: x if type(x) is torch.Tensor else -x])
def test_a_model_that_needs_ordinary_tensors_gets_them(step):
    model = GraphNet()
    model.first.register_forward_hook(lambda module, inputs, out: step(out))
    assert_exact(model, molecules(2))


def test_a_users_ood_function_gets_ordinary_tensors():
    assert_exact(GraphNet(), molecules(2), ood=lambda batch: refuse(batch.x).new_ones(batch.num_graphs))


@pytest.mark.parametrize(("conv", "grows"), [(gin, True), (gnn.GATConv, False)])
def test_a_stack_outgrows_a_chunk_only_while_its_rows_are_shared(monkeypatch, conv, grows):
    monkeypatch.setattr(_forward_pass, "_CPU_CHUNK", 2000)
    model = GraphNet(conv=conv)
    calls = watched(model.second)
    assert_exact(model, molecules(4))
    assert (max(calls)[0] > 2000) == grows and max(computed for _, computed in calls) <= 2000
    calls.clear()
    assert_exact(model, molecules(4), chunk_size=1000)
    assert max(calls)[0] <= 1000


def test_scripted_layers():
    model = GraphNet()
    model.norm = torch.jit.script(nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), model.norm))
    assert_exact(model, molecules(2))


def test_an_isolated_node_in_the_first_graph_does_not_end_the_sharing():
    model, batch = GraphNet(), Batch.from_data_list(molecules(1, edges=4) + molecules())
    calls = watched(model.second)
    gs.score_explanations(model, batch, batch.edge_truth, drop_isolated=True, ratio=0.2)
    assert max(calls)[1] < max(calls)[0] / 10
