import threading
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities import CombinedLoader
from support.graphs import graphs, node_graph, sampled
from torch import nn
from torch_geometric import transforms
from torch_geometric.datasets import KarateClub
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAT, GCNConv

from lightning_gnnstab.identity import (
    differences,
    digest_of_content,
    fingerprint_of_code,
    fingerprint_of_data,
    fingerprint_of_loaders,
    fingerprint_of_module,
)


def scaled(factor):
    return lambda x: factor * x


def seeded(build):
    def built(choice):
        torch.manual_seed(0)
        return build(choice)

    return built


KINDS = {
    "a function of torch": (lambda act: act, torch.relu, torch.tanh),
    "a partial": (lambda p: partial(F.dropout, p=p), 0.1, 0.2),
    "a closure": (scaled, 2, 3),
    "a closure over a tensor": (lambda factor: scaled(torch.tensor(factor)), 2.0, 3.0),
    "a bound method": (lambda value: transforms.Constant(value).forward, 1, 2),
    "an array": (np.array, [1.0, 2.0], [1.0, 3.0]),
    "a set beside a lock": (lambda name: [{name, "z"}, threading.Lock()], "a", "b"),
    "class weights": (lambda w: nn.CrossEntropyLoss(torch.tensor([1.0, w])), 1.0, 2.0),
    "a frozen layer": (lambda flag: nn.Linear(2, 2).requires_grad_(flag), True, False),
    "a lazy layer": (lambda flag: GCNConv(-1, 2, bias=flag), True, False),
    "a stock model": (lambda act: GAT(4, 4, 2, act=act), "relu", "elu"),
    "a sparse tensor": (lambda value: (value * torch.eye(2)).to_sparse_csr(), 1, 2),
}
LOADERS = {
    "an order of batches": (lambda shuffle: DataLoader(graphs(3), shuffle=shuffle), True, False),
    "a transform": (lambda v: DataLoader(KarateClub(transforms.Constant(v))), 1, 2),
    "a sampled graph": (lambda seed: sampled(node_graph(seed), torch.arange(4)), 0, 1),
    "a collation": (lambda keys: DataLoader(graphs(3), follow_batch=keys), ["x"], ["edge_attr"]),
    "one of several loaders": (lambda start: {"a": DataLoader(graphs(3)), "b": DataLoader(graphs(3, start))}, 0, 1),
    "a combined loader": (lambda start: CombinedLoader([DataLoader(graphs(3, start))]), 0, 1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_equal_things_have_one_digest_and_others_another(kind):
    build, usual, other = KINDS[kind]
    first, again, changed = (of_value(seeded(build)(choice)) for choice in (usual, usual, other))
    assert not differences(first, again) and differences(first, changed)


def of_value(value):
    return fingerprint_of_module(value) if isinstance(value, nn.Module) else {"all": digest_of_content(value)}


def of_loader(loader):
    return fingerprint_of_loaders({"train": loader}) | fingerprint_of_data({"train": loader})


@pytest.mark.parametrize("kind", LOADERS)
def test_equal_loaders_have_one_fingerprint_and_others_another(kind):
    build, usual, other = LOADERS[kind]
    first, again, changed = (of_loader(seeded(build)(choice)) for choice in (usual, usual, other))
    assert not differences(first, again) and differences(first, changed)


@pytest.mark.parametrize("build", [lambda: (graph for graph in graphs(2)), lambda: torch.jit.script(nn.ReLU())])
def test_what_cannot_be_seen_into_is_refused(build):
    with pytest.raises(TypeError, match="cannot be compared"):
        fingerprint_of_code([], build())


def test_a_stream_cannot_be_compared_in_full():
    with pytest.raises(TypeError, match="the stream .* cannot be compared"):
        of_loader(iter(graphs(2)))
