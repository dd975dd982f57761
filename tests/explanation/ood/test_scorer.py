import io

import pytest
import torch
from scipy.stats import mannwhitneyu
from support.graphs import graph, graphs, node_graph
from support.models import GraphNet
from torch.nn.functional import softplus
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import dropout_edge

import lightning_gnnstab as gs
from lightning_gnnstab import zoo
from lightning_gnnstab.explanation import OODScorer
from lightning_gnnstab.explanation.networks import _corpus
from lightning_gnnstab.explanation.ood._reconstruction import reconstruction_loss
from lightning_gnnstab.graph import Graphs


@pytest.mark.parametrize("scale", [0.7, 5])
def test_the_loss_equals_its_dense_definition(scale):
    items = [
        graph(0),
        graph(1, 19, 40, loops=3),
        graph(2, directed=True),
        graph(3, 4, 6),
        graph(4, edges=0),
        graph(5, 300, 9000),
        graph(6, 30, 434),
        graph(7, 1, 0),
    ]
    items[0] = items[0].edge_subgraph(torch.tensor([*range(14), 3, 3, 0]))  # parallel edges
    batch = Batch.from_data_list(items)
    z, expected = scale * torch.randn(batch.num_nodes, 3), []
    for data, own in zip(items, z.split(batch.ptr.diff().tolist()), strict=True):
        logits, size = own @ own.t(), len(own)
        joined, other = (
            torch.zeros(size, size).bool().index_put_(tuple(data.edge_index), torch.tensor(True)),
            ~torch.eye(size).bool(),
        )
        anchors = torch.zeros(size).bool().index_fill_(0, torch.arange(128) * size // 128, True)
        edges = data.edge_index[:, data.edge_index[0] != data.edge_index[1]]
        parts = softplus(-logits[*edges]), softplus(logits[~joined & other & anchors & anchors.unsqueeze(1)])
        expected.append(sum(part.mean().nan_to_num() for part in parts))
    found = reconstruction_loss(z, Graphs.from_data(batch))
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4 * scale**2, rtol=0)


@pytest.fixture(scope="module")
def scorer():
    return gs.fit_ood(zoo.tr3(1000))


def test_it_separates_real_from_damaged_graphs(scorer):
    real = Batch.from_data_list(zoo.tr3(200, seed=1), exclude_keys=["edge_truth"])
    damaged = real.clone()
    damaged.edge_index = dropout_edge(real.edge_index, 0.3, force_undirected=True)[0]
    assert mannwhitneyu(scorer(damaged), scorer(real)).statistic / 200**2 > 0.9
    assert float(scorer.typicality(real).mean()) == pytest.approx(0.5, abs=0.08)
    assert float(scorer.typicality(damaged).mean()) < 0.15


def test_calibrated_weights_are_the_typicality(scorer):
    model, batch = zoo.GIN(1, 3), Batch.from_data_list(zoo.tr3(9, seed=2))
    found = gs.score_explanations(model, batch, batch.edge_truth, ood=scorer, weighting="calibrated")
    expected = gs.score_explanations(model, batch, batch.edge_truth, ood=lambda b: 1 / scorer.typicality(b))
    torch.testing.assert_close(found.score, expected.score)
    assert found.ess.mean() < gs.score_explanations(model, batch, batch.edge_truth, ood=scorer).ess.mean() <= 20


def test_a_graphs_loss_is_its_own_and_survives_saving(scorer):
    items, file = zoo.tr3(6, seed=3), io.BytesIO()
    torch.save(scorer.state_dict(), file)
    loaded = OODScorer.from_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    torch.testing.assert_close(torch.cat([loaded(item) for item in items]), scorer(Batch.from_data_list(items)))
    with pytest.raises(ValueError, match="Upgrade"):
        OODScorer.from_state_dict(scorer.state_dict() | {"version": 2})


def test_lists_and_shuffled_loaders_give_one_scorer():
    items = graphs(20)
    losses = [gs.fit_ood(data, epochs=2)(items[0]) for data in (items, DataLoader(items, 3, shuffle=True))]
    assert torch.equal(*losses) and not torch.equal(losses[0], gs.fit_ood(items, epochs=2, seed=1)(items[0]))


def test_a_large_graph_needs_no_square():
    data = Data(torch.randn(200_000, 4), torch.randint(200_000, (2, 400_000)))
    assert gs.fit_ood(node_graph(), epochs=1, num_hops=2)(data).isfinite().all()


def test_bad_input(scorer):
    with pytest.raises(ValueError, match="empty"):
        gs.fit_ood([])
    with pytest.raises(ValueError, match="1 node features; got 4"):
        scorer(graph(0))
    with pytest.raises(ValueError, match="at least 50 graphs"):
        gs.score_explanations(
            GraphNet(), graph(0), graph(0).edge_truth, ood=gs.fit_ood(graphs(3), epochs=1), weighting="calibrated"
        )


def test_training_on_dense_neighbourhoods_is_bounded(monkeypatch):
    monkeypatch.setattr(_corpus, "MAX_TRAINING_SIZE", 5000)
    crops = _corpus.corpus(node_graph(nodes=90, edges=1000), 2000, 2, 0, None)
    assert len(crops) == 3 and crops.num_edges <= 3 * 2000
