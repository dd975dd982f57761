"""Every operation on shared rows must give what it gives on the dense matrix."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.utils import scatter

from lightning_gnnstab.explanation.engine._distinct import distinct, multiset_keys
from lightning_gnnstab.explanation.engine._shared_rows import SharedRows, at_most, share_rows
from lightning_gnnstab.graph import dense
from lightning_gnnstab.numerics import OutOfRoomError

ROWS = 600
SEEDED = {"generator": torch.Generator().manual_seed(0)}
WEIGHT, VECTOR = torch.randn(4, 4, **SEEDED) / 2, torch.rand(4, **SEEDED) + 0.5
COLUMN = torch.randint(1, 3, (ROWS, 1), **SEEDED) / 2
SENDER, RECEIVER = torch.randint(ROWS, (2, 500), **SEEDED)


def features(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(3, 4, generator=generator)[torch.randint(3, (ROWS,), generator=generator)]


def add_in_place(a, b):
    a += b
    return a


KEEP_SHARING = {
    "linear": lambda a, b: F.linear(a, WEIGHT, VECTOR),
    "matmul": lambda a, b: a @ WEIGHT,
    "sum": lambda a, b: a + b,
    "difference": lambda a, b: torch.sub(a, b, alpha=0.5),
    "product": lambda a, b: a.tanh() * b.sigmoid(),
    "constants": lambda a, b: (0.5 * VECTOR[:1]) * a / VECTOR + VECTOR.unsqueeze(0) - 1,
    "column": lambda a, b: COLUMN * a,
    "expanded column": lambda a, b: a / (COLUMN + 1).expand_as(a),
    "activations": lambda a, b: F.gelu(F.elu(F.leaky_relu(a, 0.2), 0.5)) + F.prelu(b, VECTOR).clamp(min=-0.1),
    "dropout": lambda a, b: F.dropout(a, 0.5, training=False),
    "norms": lambda a, b: F.normalize(F.layer_norm(F.batch_norm(a, VECTOR, VECTOR), [4], eps=0.1), eps=0.1),
    "softmax": lambda a, b: F.log_softmax(a, dim=1) + b.softmax(-1),
    "cat": lambda a, b: torch.cat([a, b, a], dim=-1) @ WEIGHT.repeat(3, 1) / 3,
    "casts": lambda a, b: a.double().to(torch.float32).float().contiguous(),
    "itself": lambda a, b: a.float().detach().contiguous(),
    "clone": lambda a, b: a.clone(),
    "negative rows": lambda a, b: a[torch.arange(ROWS) - 7],
    "neighbour sum": lambda a, b: scatter(a.index_select(-2, SENDER), RECEIVER, -2, ROWS),
    "neighbour mean": lambda a, b: scatter(a[SENDER], RECEIVER, 0, ROWS, "mean") + a,
    "sum onto": lambda a, b: a.scatter_add_(0, RECEIVER.unsqueeze(1).expand(-1, 4), b[SENDER]),
    "+=": add_in_place,
    "relu_": lambda a, b: a.relu_(),
    "in-place modules": lambda a, b: nn.Sequential(nn.LeakyReLU(0.3, True), nn.SiLU(True), nn.ELU(0.4, True))(a),
}
NEED_VALUES = {
    "over rows": lambda a, b: a.softmax(0) + F.normalize(b, dim=0, eps=0.1) - a.mean(0),
    "batch statistics": lambda a, b: F.batch_norm(a, None, None, training=True, eps=0.1),
    "whole layer norm": lambda a, b: F.layer_norm(a, [ROWS, 4], eps=0.1),
    "one row for all": lambda a, b: a + b[torch.tensor([5])],
    "dense operand": lambda a, b: a + torch.arange(4 * ROWS).view(ROWS, 4) / ROWS,
    "as weight": lambda a, b: F.linear(torch.eye(4), a).t(),
    "matrix on the left": lambda a, b: torch.eye(ROWS).flip(0) @ a,
    "vector": lambda a, b: (a @ VECTOR).unsqueeze(1) * b.tanh(),
    "columns": lambda a, b: a.index_select(1, torch.tensor([3, 2, 1, 0])),
    "stacked": lambda a, b: torch.cat([a, b])[::2],
    "maximum": lambda a, b: scatter(a[SENDER], RECEIVER, 0, ROWS, "max"),
    "by cell": lambda a, b: a.scatter_add_(0, (RECEIVER.unsqueeze(1) + torch.arange(4)) % ROWS, b[SENDER]),
    "reshaped in place": lambda a, b: (lambda c: (c.unsqueeze_(1), b * c.dim())[1])(a.clone()),
    "view": lambda a, b: a.view(-1, 4),
    "through a view": lambda a, b: (a[:, 0].mul_(-1), a)[1],
    "through data": lambda a, b: (a.data.mul_(0.5), a)[1],
    "assignment": lambda a, b: (a.__setitem__(3, VECTOR), a)[1],
    "out": lambda a, b: torch.add(b, 1, out=a),
    "into a dense one": lambda a, b: torch.ones(ROWS, 4).add_(a),
}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", KEEP_SHARING | NEED_VALUES)
def test_each_operation(name):
    operation, shared = (KEEP_SHARING | NEED_VALUES)[name], [share_rows(features(seed)) for seed in (0, 1)]
    plain = [features(0), features(1)]
    found = operation(*shared)
    if name in KEEP_SHARING:
        assert all(isinstance(each, SharedRows) and each._dense is None for each in (found, *shared))
        assert len(found._source) < ROWS / 4
    torch.testing.assert_close([dense(each) for each in (found, *shared)], [operation(*plain), *plain])


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_with_aliases_and_changes_in_place(seed):
    rng = random.Random(seed)
    shared, plain = [share_rows(features(i)) for i in range(2)], [features(i) for i in range(2)]
    for _ in range(12):
        name = rng.choice([*KEEP_SHARING] * 3 + [*NEED_VALUES])
        first, second = rng.sample(range(len(plain)), 2)
        if plain[first].data_ptr() != plain[second].data_ptr():
            for values in (shared, plain):
                values.append((KEEP_SHARING | NEED_VALUES)[name](values[first], values[second]))
    torch.testing.assert_close([dense(each) for each in shared], plain, atol=1e-4, rtol=1e-4)


def test_gradients_still_flow():
    weight = WEIGHT.clone().requires_grad_()
    with torch.enable_grad():
        losses = [F.linear(x, weight).relu().mean() for x in (share_rows(features(0)), features(0))]
    torch.testing.assert_close(*(torch.autograd.grad(loss, weight) for loss in losses))


def test_only_equal_rows_are_shared():
    x = torch.tensor([[1e30, 0.0], [1e30, 1.0]]).repeat(9, 1)  # a weighted sum cannot tell these apart
    assert torch.equal(dense(share_rows(x)), x)
    for other in (torch.randn(20, 4), torch.ones(20, 4).long(), torch.full((20, 4), torch.nan)):
        assert share_rows(other) is other


@pytest.mark.parametrize("kinds", [1, 50, 5000])
def test_distinct_equals_unique(kinds):
    keys = torch.randint(kinds, (3000,)) << torch.randint(2, (3000,)) * 40  # half of them fall into one slot
    first, number = distinct(keys)
    assert torch.equal(keys[first][number], keys) and len(first) == len(keys.unique())


def test_different_multisets_have_different_keys():
    kinds = 5000  # one, two and three times each kind
    receiver = torch.arange(3 * kinds).repeat_interleave(torch.arange(3 * kinds) // kinds + 1)
    keys = multiset_keys(torch.zeros(3 * kinds).long(), receiver, receiver % kinds, kinds)
    assert len(keys.unique()) == 3 * kinds


def test_the_room_is_kept():
    x = share_rows(features(0))
    with at_most(5):
        assert len(x.relu() @ WEIGHT) == ROWS
        for too_large in (lambda: x.t(), lambda: x + share_rows(features(1)), lambda: KEEP_SHARING["sum onto"](x, x)):
            with pytest.raises(OutOfRoomError):
                too_large()
