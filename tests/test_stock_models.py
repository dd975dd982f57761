"""Every convolution and model of PyG, against brute force. What is refused stands in docs/limits.md."""

from functools import partial
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as G
from support import reference
from support.models import make_trainer
from support.stock import EDGE_KEYS, NEED_COMPILED_EXTRAS, NO_MODELS, NODES, STOCK, Classifier, stock_graph
from support.sweeps import sample_of
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

pytestmark = pytest.mark.filterwarnings("ignore:The model.*(slow|edge_index)", "ignore:.*`validation_step`")
ONE_AT_A_TIME = {"ratio": 1e-6, "num_samples": 64}
LIMITS = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
# Layers that normalise, attend, read edge features or types, reach far, see the whole graph, pool, or embed positions.
SAMPLE = ["GCNConv", "GATConv", "GINEConv", "RGCNConv", "HGTConv", "APPNP", "GPSConv", "GraphUNet", "LINKX", "PNA"]
delete = partial(reference.without, edge_keys=EDGE_KEYS)


def graphs_for(stock, count):
    return [stock_graph(seed, stock.nodes or 5 + seed % 3, 6 + seed % 3) for seed in range(count)]


def built(name, by_graph, data):
    torch.manual_seed(0)
    model = Classifier(STOCK[name], by_graph).eval()
    model(Batch.from_data_list([data]))
    return model


def test_the_table_is_complete():
    listed = {*STOCK, *NEED_COMPILED_EXTRAS, *NO_MODELS, "MeshCNNConv"}
    assert {*G.conv.__all__, *G.models.__all__} - listed == set()


@pytest.mark.parametrize("name", sample_of(STOCK, SAMPLE))
def test_churn(name):
    graphs = graphs_for(STOCK[name], 8)
    loader = DataLoader(graphs, 1 if STOCK[name].nodes else 4)
    model = built(name, True, graphs[0])

    def votes():
        with torch.no_grad():
            return torch.cat([model.eval()(batch).argmax(1) for batch in loader])

    before, trainer = votes(), make_trainer(gs.ChurnCallback(), max_epochs=1, num_sanity_val_steps=0)
    trainer.fit(model.train(), loader, loader)
    assert float(trainer.callback_metrics["val/churn"]) == float((before != votes()).float().mean())


@pytest.mark.parametrize("name", sample_of(STOCK, SAMPLE))
def test_simoar_of_graphs(name):
    graphs = graphs_for(STOCK[name], 1 if STOCK[name].nodes else 3)
    model, batch = built(name, True, graphs[0]), Batch.from_data_list(graphs)
    found = gs.score_explanations(model, batch, torch.zeros(batch.num_edges).bool(), **ONE_AT_A_TIME).score
    expected = [reference.one_deletion(lambda g: model(Batch.from_data_list([g])), g, delete=delete) for g in graphs]
    assert found.tolist() == pytest.approx(expected, abs=2e-6, rel=1e-3)
    assert name == "MLP" or max(map(abs, expected)) > 1e-5


@pytest.mark.parametrize("name", sample_of([name for name, stock in STOCK.items() if not stock.pools], SAMPLE))
def test_simoar_of_nodes(name):
    stock, data = STOCK[name], stock_graph(1, NODES, 34, directed=True)
    data.y = torch.arange(NODES) % 3
    model, batch, index = (
        built(name, False, data),
        Batch.from_data_list([data]),
        data.edge_index[1].bincount().topk(2)[1],
    )
    score = partial(gs.score_explanations, model, batch, torch.zeros(2, data.num_edges).bool(), index=index)
    if stock.hops is None:
        with pytest.raises(ValueError, match="reads the whole graph.*num_hops"):
            score(**ONE_AT_A_TIME)
        assert f"`{name}`" in LIMITS
        score = partial(score, adapter=gs.ModelAdapter(num_hops=2))
    both_ways, hops = stock.both_ways, 2 if stock.hops is None else stock.hops
    expected = [
        reference.one_deletion(
            lambda g, node=node: model(Batch.from_data_list([g]))[node],
            data,
            reference.field(data, node, hops, both_ways),
            delete,
        )
        for node in index.tolist()
    ]
    assert score(**ONE_AT_A_TIME).score.tolist() == pytest.approx(expected, abs=2e-6, rel=1e-3)
    assert name == "MLP" or max(map(abs, expected)) > 1e-5


def test_a_mesh_cannot_lose_an_edge():
    """MeshCNNConv needs four neighbours for each node."""
    conv, nodes = G.MeshCNNConv(4, 3), torch.arange(9)
    edge_index = torch.stack([(nodes.unsqueeze(1) + torch.tensor([1, 2, 7, 8])) % 9, nodes.unsqueeze(1).expand(9, 4)])
    mesh = Data(torch.randn(9, 4), edge_index.flatten(1))
    adapter = gs.ModelAdapter(forward=lambda conv, d: G.global_mean_pool(conv(d.x, d.edge_index), d.batch))
    with pytest.raises(ValueError, match="fails .* once edges are deleted"):
        gs.score_explanations(conv, mesh, torch.zeros(36).bool(), adapter=adapter)
    assert "`MeshCNNConv`" in LIMITS
