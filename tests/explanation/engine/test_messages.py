"""Fused messages give what the same code gives on ordinary tensors."""

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter

from lightning_gnnstab.explanation.engine import _messages
from lightning_gnnstab.explanation.engine._messages import FusedMessages

NODES, EDGES, WIDTH = 300, 2100, 16


@pytest.fixture
def fused(monkeypatch):
    """The sums that were taken as a sparse product."""
    calls, gathered_sum = [], _messages.gathered_sum
    monkeypatch.setattr(_messages, "gathered_sum", lambda *args: calls.append(1) or gathered_sum(*args))
    return calls


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("build", "fuses"),
    [
        (lambda: pyg.GCNConv(WIDTH, WIDTH), True),
        (lambda: pyg.GINConv(torch.nn.Identity()), True),
        (lambda: pyg.SAGEConv(WIDTH, WIDTH), True),
        (lambda: pyg.APPNP(3, 0.1), True),
        (lambda: pyg.SAGEConv(WIDTH, WIDTH, aggr="max"), False),
        (lambda: pyg.EdgeConv(torch.nn.Linear(2 * WIDTH, 3)), False),
        (lambda: pyg.GATConv(WIDTH, WIDTH), False),
    ],
)
@torch.no_grad()
def test_layers(build, fuses, dtype, fused):
    layer, x, edge_index = build().to(dtype), torch.randn(NODES, WIDTH).to(dtype), torch.randint(NODES, (2, EDGES))
    with FusedMessages():
        found = layer(x, edge_index)
    loose = {"atol": 0.3, "rtol": 0.05} if dtype == torch.bfloat16 else {}
    torch.testing.assert_close(found, layer(x, edge_index), **loose)
    assert type(found) is torch.Tensor and bool(fused) == fuses


@pytest.mark.parametrize(
    "message",
    [
        lambda rows, weights: weights * rows * weights,
        lambda rows, weights: rows.relu_() * weights,
        lambda rows, weights: rows.mul_(weights),
        lambda rows, weights: (rows[:, :3].zero_(), rows)[1],
        lambda rows, weights: (rows * weights, rows.zero_())[0],
        lambda rows, weights: rows * rows,
        lambda rows, weights: rows * weights.double(),
    ],
)
@torch.no_grad()
def test_what_a_model_may_do_with_its_messages(message):
    x, (source, destination), weights = (
        torch.randn(NODES, WIDTH),
        torch.randint(NODES, (2, EDGES)),
        torch.randn(EDGES, 1),
    )

    def summed():
        return scatter(message(x.index_select(0, source), weights), destination, dim_size=NODES)

    with FusedMessages():
        found = summed()
    torch.testing.assert_close(found, summed())


@torch.no_grad()
def test_a_source_that_changes_before_its_rows_are_used_is_an_error():
    x, index = torch.randn(NODES, WIDTH), torch.randint(NODES, (EDGES,))
    with FusedMessages(), pytest.raises(RuntimeError, match="changed a tensor in place"):
        rows = x.index_select(0, index)
        x.zero_()
        scatter(rows, index)


@pytest.mark.parametrize(
    "pick",
    [
        lambda values: values[0][torch.tensor([2, 2, 0])],
        lambda values: values[0][torch.tensor([-1, 2])],
        lambda values: values[:, torch.tensor([True, True, True])],
        lambda values: values[1:, torch.tensor([True, True, True])],
        lambda values: values[:, torch.tensor([True, False, True])],
        lambda values: values[torch.tensor([1, 0]), torch.tensor([True, False, True])],
    ],
)
def test_indexing_gives_a_copy_of_the_same_values(pick):
    values = torch.arange(1.0, 7.0).view(2, 3)
    with FusedMessages():
        found = pick(values)
    assert torch.equal(found, pick(values))
    found.zero_()
    assert values.all()


@pytest.mark.parametrize("pick", [lambda v: v[0][torch.tensor([3])], lambda v: v[:, torch.tensor([True, True])]])
def test_an_index_that_does_not_fit_is_still_an_error(pick):
    with FusedMessages(), pytest.raises(IndexError):
        pick(torch.ones(2, 3))
