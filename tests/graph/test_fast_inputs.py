import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from support.graphs import node_graph
from support.models import NodeNet
from torch_geometric.loader import DataLoader
from torch_geometric.nn import ChebConv, GATConv, GCNConv, SAGEConv

import lightning_gnnstab as gs
from lightning_gnnstab.graph import LazyMatrix, dense


@pytest.fixture
def data():
    data = node_graph(nodes=90, edges=80)
    data.x = torch.rand(90, 130) * (torch.rand(90, 130) < 0.05)
    data.train_mask = torch.arange(90) < 6
    return data


def is_cheap(x):
    return isinstance(x, LazyMatrix) and x._dense is None


def loss_and_gradients(model, data):
    loss = model.eval().loss(data, data.train_mask)
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("conv", [GCNConv, GATConv, SAGEConv, lambda i, o: ChebConv(i, o, 2)])
@pytest.mark.parametrize("shortcut", ["sparse", "crop", "both"])
def test_outputs_and_gradients_equal_the_plain_path(data, conv, shortcut):
    model, fast = NodeNet(conv, 130), data if shortcut == "crop" else gs.SparseFeatures()(data)
    if shortcut != "sparse":
        fast = gs.CropToMask("train_mask", 2)(fast)
        assert fast.num_nodes < data.num_nodes and not (fast.val_mask & ~fast.train_mask).any()
        assert fast.n_id[fast.train_mask].tolist() == list(range(6))
    torch.testing.assert_close(loss_and_gradients(model, fast), loss_and_gradients(model, data))


def test_dropout_then_anything(data):
    x = F.dropout(gs.SparseFeatures()(data).x, 0.6)
    weight = torch.randn(5, 130, requires_grad=True)
    out = F.linear(x, weight)
    assert is_cheap(x)
    values = x + 0
    kept = values != 0
    torch.testing.assert_close(values[kept], data.x[kept] / 0.4)
    assert kept.sum() / data.x.count_nonzero() == pytest.approx(0.4, abs=0.06)
    torch.testing.assert_close(out, values @ weight.t())
    torch.testing.assert_close(torch.autograd.grad(out.square().sum(), weight)[0], 2 * out.t() @ values)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x.sum(1),
        lambda x: x[3:7, ::2],
        lambda x: torch.cat([x, x], dim=1),
        lambda x: torch.cat([x, x]),
        lambda x: torch.cat([x, torch.ones(1, 130)]),
        lambda x: x.t() @ x,
        lambda x: F.normalize(x),
        lambda x: x.double(),
        lambda x: x.to(torch.bool),
        lambda x: x.view(-1),
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: F.linear(torch.ones(2, 130), x),
        lambda x: F.dropout(x, 1.0),
    ],
)
def test_other_operations_get_the_dense_values(data, operation):
    torch.testing.assert_close(dense(operation(gs.SparseFeatures()(data).x)), operation(data.x))


def test_changes_in_place_and_input_gradients_are_honoured(data):
    x, weight = gs.SparseFeatures()(data).x, torch.randn(5, 130)
    x[0] = 1
    assert F.linear(x, weight)[0].tolist() == pytest.approx(weight.sum(1).tolist(), abs=1e-4)
    x = gs.SparseFeatures()(data).x
    x.requires_grad = True
    F.linear(x, weight).sum().backward()
    torch.testing.assert_close(x.grad, weight.sum(0).expand(90, -1))


@pytest.mark.parametrize(
    "change", [lambda x: x.data.add_(1), lambda x: setattr(x, "data", x + 1), lambda x: x.numpy().__iadd__(1)]
)
def test_changes_that_autograd_does_not_see_are_honoured(data, change):
    x, weight = gs.SparseFeatures()(data).x, torch.randn(5, 130)
    change(x)
    torch.testing.assert_close(F.linear(x, weight), F.linear(data.x + 1, weight))


@pytest.mark.parametrize(
    "alias",
    [
        lambda x: x.detach(),
        lambda x: torch.detach(x).detach().data,
        lambda x: x.detach().cpu().numpy(),
        lambda x: x[2:].numpy(),
        lambda x: x.detach().t().data,
        lambda x: x.split(4)[1].numpy(),
        lambda x: torch.from_dlpack(x),
        lambda x: x.clone().detach(),
        lambda x: x.detach().clone(),
    ],
)
def test_a_write_reaches_the_tensors_that_it_would_reach_if_dense(data, alias):
    weight = torch.randn(5, 130)

    def products(x):
        earlier, target = x.detach(), alias(x)
        F.linear(x, weight)
        target[0] = 2
        return [F.linear(each, weight) for each in (x, earlier, x.clone())]

    torch.testing.assert_close(products(gs.SparseFeatures()(data).x), products(data.x.clone()))


def test_reading_through_an_alias_keeps_the_shortcuts(data):
    x = gs.SparseFeatures()(data).x
    assert is_cheap(F.dropout(x.detach(), 0.5)) and is_cheap(x)
    x[:3].sum()
    x.detach().requires_grad_()
    assert is_cheap(F.dropout(x, 0.5)) and not x.requires_grad


@pytest.mark.parametrize(
    "journey",
    [
        lambda d: next(iter(DataLoader([d]))),
        lambda d: next(iter(DataLoader([d], num_workers=1))),
        lambda d: d.to("cpu"),
        lambda d: d.clone(),
        copy.deepcopy,
        lambda d: pickle.loads(pickle.dumps(d)),
    ],
)
def test_it_survives_without_a_dense_copy(data, journey):
    sparse = gs.SparseFeatures()(data)
    arrived = journey(sparse)
    NodeNet(GCNConv, 130).training_step(arrived).backward()
    assert is_cheap(sparse.x) and is_cheap(arrived.x)
    assert torch.equal(dense(arrived.x), data.x)


def test_scores_and_explanations_do_not_change(data):
    model, sparse, index = NodeNet(GCNConv, 130), gs.SparseFeatures()(data), [0, 1, 2]
    mask = gs.explain(model, data, "saliency", index=index)
    torch.testing.assert_close(gs.explain(model, sparse, "saliency", index=index), mask)
    torch.testing.assert_close(*(gs.score_explanations(model, d, mask, index=index).score for d in (data, sparse)))


def test_dense_features_stay_dense():
    assert type(gs.SparseFeatures()(node_graph()).x) is torch.Tensor
