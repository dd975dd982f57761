"""Every convolution and model of PyG, against brute force. What is refused stands in docs/limits.md."""

import pytest
import torch
import torch_geometric.nn as G
from support.stock import NEED_COMPILED_EXTRAS, NO_MODELS, STOCK
from support.stock_checks import LIMITS, QUIET, check_churn, check_simoar_of_graphs, check_simoar_of_nodes
from support.sweeps import sample_of
from torch_geometric.data import Data

import lightning_gnnstab as gs

pytestmark = QUIET
# Layers that normalise, attend, read edge features or types, reach far, see the whole graph, pool, or embed positions.
SAMPLE = ["GCNConv", "GATConv", "GINEConv", "RGCNConv", "HGTConv", "APPNP", "GPSConv", "GraphUNet", "LINKX", "PNA"]


def test_the_table_is_complete():
    listed = {*STOCK, *NEED_COMPILED_EXTRAS, *NO_MODELS, "MeshCNNConv"}
    assert {*G.conv.__all__, *G.models.__all__} - listed == set()


@pytest.mark.parametrize("name", sample_of(STOCK, SAMPLE))
def test_churn(name):
    check_churn(STOCK[name])


@pytest.mark.parametrize("name", sample_of(STOCK, SAMPLE))
def test_simoar_of_graphs(name):
    check_simoar_of_graphs(name, STOCK[name])


@pytest.mark.parametrize("name", sample_of([name for name, stock in STOCK.items() if not stock.pools], SAMPLE))
def test_simoar_of_nodes(name):
    check_simoar_of_nodes(name, STOCK[name])


def test_a_mesh_cannot_lose_an_edge():
    """MeshCNNConv needs four neighbours for each node."""
    conv, nodes = G.MeshCNNConv(4, 3), torch.arange(9)
    edge_index = torch.stack([(nodes.unsqueeze(1) + torch.tensor([1, 2, 7, 8])) % 9, nodes.unsqueeze(1).expand(9, 4)])
    mesh = Data(torch.randn(9, 4), edge_index.flatten(1))
    adapter = gs.ModelAdapter(forward=lambda conv, d: G.global_mean_pool(conv(d.x, d.edge_index), d.batch))
    with pytest.raises(ValueError, match="fails .* once edges are deleted"):
        gs.score_explanations(conv, mesh, torch.zeros(36).bool(), adapter=adapter)
    assert "`MeshCNNConv`" in LIMITS
