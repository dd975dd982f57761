"""The layers that need PyG's compiled extras or take another path with them, checked as the other stock models are."""

import pytest
import torch
import torch_geometric
import torch_geometric.nn as G
from support.stock import (
    NEED_A_GPU,
    NEED_COMPILED_EXTRAS,
    STOCK,
    Classifier,
    Stock,
    after_conv,
    mlp,
    plain,
    stock_graph,
    then,
)
from support.stock_checks import (
    QUIET,
    check_churn,
    check_simoar_of_graphs,
    check_simoar_of_nodes,
    check_stacked_or_refused,
)
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.nn import models as M
from torch_geometric.utils import softmax

from lightning_gnnstab.explanation.engine import _cpu_executor, _messages

pytestmark = [pytest.mark.extras, QUIET]


def behind_conv(build, call, hops=None, **options):
    """A part that finds its own neighbours follows a convolution, so that the given edges matter too."""
    return Stock(lambda: after_conv(build()), then(call), hops, **options)


def of_atoms(part, h, d):
    energy = part(d.z, d.pos, d.batch)
    return G.global_mean_pool(h, d.batch) * (1 + (energy[0] if isinstance(energy, tuple) else energy).tanh())


DIMENET = {"num_spherical": 2, "num_radial": 2, "num_output_layers": 1, "output_initializer": "glorot_orthogonal"}
COMPILED = {
    "SplineConv": Stock(lambda: G.SplineConv(4, 4, 2, 3), lambda c, d: c(d.x, d.edge_index, d.edge_attr.sigmoid())),
    "PANConv": Stock(lambda: G.PANConv(4, 4, 2), lambda core, d: plain(core, d)[0], 3),  # its degrees count paths
    "GravNetConv": behind_conv(lambda: G.GravNetConv(4, 4, 2, 4, 3), lambda p, h, d: p(h, d.batch)),
    "DynamicEdgeConv": behind_conv(lambda: G.DynamicEdgeConv(mlp(8), 3), lambda p, h, d: p(h, d.batch)),
    "XConv": behind_conv(lambda: G.XConv(4, 4, 3, 2), lambda p, h, d: p(h, d.pos, d.batch)),
    "DimeNet": behind_conv(lambda: M.DimeNet(4, 4, 1, 2, **DIMENET), of_atoms, pools=True),
    "DimeNetPlusPlus": behind_conv(lambda: M.DimeNetPlusPlus(4, 4, 1, 2, 2, 4, **DIMENET), of_atoms, pools=True),
    "ViSNet": behind_conv(
        lambda: M.ViSNet(num_heads=2, num_layers=2, hidden_channels=8, num_rbf=4), of_atoms, pools=True
    ),
    "GNNFF": behind_conv(lambda: M.GNNFF(4, 4, 1), lambda p, h, d: h[:, :3] + p(d.z, d.pos, d.batch)),
    "Node2Vec": behind_conv(
        lambda: M.Node2Vec(torch.tensor([[0, 3], [3, 0]]), 4, 2, 2), lambda p, h, d: h + p(d.z), hops=1
    ),
}


def by_torch_scatter(name, is_sorted=False):
    """A user's layer that aggregates with a function of torch-scatter."""

    def call(lin, d):
        import torch_scatter

        source, target = d.edge_index[:, d.edge_index[1].argsort(stable=True)]
        function, messages = getattr(torch_scatter, name), lin(d.x)[source]
        if is_sorted:
            rows = function(messages, torch.searchsorted(target, torch.arange(d.num_nodes + 1)))
        else:
            rows = function(messages, target, 0, dim_size=d.num_nodes)
        return d.x + (rows[0] if isinstance(rows, tuple) else rows)

    return Stock(lambda: nn.Linear(4, 4), call)


def attending(gate, h, d):
    return G.global_add_pool(softmax(gate(h), ptr=d.ptr) * h, d.batch)


COMPILED |= {name: by_torch_scatter(name) for name in ("scatter_sum", "scatter_mean", "scatter_max")}
COMPILED |= {
    "segment_csr": by_torch_scatter("segment_csr", is_sorted=True),
    "softmax_csr": behind_conv(lambda: nn.Linear(4, 1), attending, pools=True),
    "MeanAggregation": behind_conv(G.MeanAggregation, lambda p, h, d: p(h, ptr=d.ptr), pools=True),
    "HeteroLinear": behind_conv(lambda: G.HeteroLinear(4, 4, 4), lambda p, h, d: p(h, d.z), hops=1),
    **{name: STOCK[name] for name in ("RGCNConv", "HGTConv", "HEATConv")},
}
# PyG chooses pyg-lib's products by size, or by timing them.
FORCED = {f"{name} with pyg-lib": COMPILED[name] for name in ("HeteroLinear", "RGCNConv", "HEATConv")}
FORCED["HeteroDictLinear"] = STOCK["HGTConv"]
COMPILED |= FORCED


@pytest.fixture(params=COMPILED)
def name(request, monkeypatch):
    monkeypatch.setattr(torch_geometric.backend, "use_segment_matmul", request.param in FORCED or None)
    try:
        Classifier(COMPILED[request.param], True)(Batch.from_data_list([stock_graph(0)]))
    except ImportError as error:  # PyG 2.7 uses torch-cluster and torch-spline-conv, and later ones need pyg-lib 0.6
        pytest.skip(str(error))
    return request.param


def test_the_table_is_complete():
    assert COMPILED.keys() >= NEED_COMPILED_EXTRAS - NEED_A_GPU


def test_churn(name):
    check_churn(COMPILED[name])


@pytest.mark.parametrize("as_if_large", [False, True])
def test_simoar_of_graphs(name, as_if_large, monkeypatch):
    if as_if_large:  # compiled code then meets shared rows and fused messages
        monkeypatch.setattr(_cpu_executor, "_MIN_SIZE", 0)
        monkeypatch.setattr(_cpu_executor, "_MIN_FUSED_SIZE", 0)
        monkeypatch.setattr(_messages, "_FEWEST_VALUES", 0)
    check_simoar_of_graphs(name, COMPILED[name])


@pytest.mark.parametrize("name", [name for name, stock in COMPILED.items() if not stock.pools], indirect=True)
def test_simoar_of_nodes(name):
    check_simoar_of_nodes(name, COMPILED[name])


def test_stacked_rightly_or_refused(name):
    check_stacked_or_refused(name, COMPILED[name])
