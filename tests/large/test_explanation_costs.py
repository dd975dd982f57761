"""The shortcuts for large graphs give the plain way's numbers, and give way where they would not."""

import lightning as L
import pytest
import torch
from support.models import make_trainer
from torch_geometric import nn as G
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import k_hop_subgraph

import lightning_gnnstab as gs
from lightning_gnnstab.explanation.engine import _forward_pass, _merging, _messages
from lightning_gnnstab.graph import Cropper, Graphs

NODES = 3000
SWITCH, SIZES = {"scale": 1.0}, []


def large():
    torch.manual_seed(0)
    edges = torch.randint(NODES, (2, 3 * NODES))
    times = torch.randint(10, (NODES,))
    return Data(torch.randn(NODES, 4), torch.cat([edges, edges.flip(0)], 1), y=torch.arange(NODES) % 3, time=times)


class Net(L.LightningModule):
    def __init__(self, stock=G.GraphSAGE, trims=False, head=None):
        super().__init__()
        self.gnn, self.trims, self.head = stock(4, 8, 2, 3), trims, head
        SIZES.clear()

    def forward(self, batch):
        SIZES.append(batch.num_nodes)
        x = batch.x * SWITCH["scale"]
        if "seed_time" in batch:
            x = x + (batch.seed_time[batch.batch] - batch.time).view(-1, 1) / 10
        nodes, edges = (batch.num_sampled_nodes, batch.num_sampled_edges) if self.trims else (None, None)
        out = 3 * self.gnn(x, batch.edge_index, num_sampled_nodes_per_hop=nodes, num_sampled_edges_per_hop=edges)
        return out if self.head is None else self.head(out, batch)

    def validation_step(self, batch):
        """The callback does the work."""


def explained(model, data, node):
    mask = gs.explain(model, data, "saliency", index=[node])
    return mask, gs.score_explanations(model, data, mask, index=[node], num_samples=4).score


@pytest.fixture
def keeping(monkeypatch):
    monkeypatch.setattr(_forward_pass, "_KEPT_EDGES", _forward_pass._FUSED_EDGES)
    gs.explanation.clear_cache()


def assert_plain(found, model, data, node):
    with gs.no_shortcuts():
        torch.testing.assert_close(found, explained(model, data, node), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("stock", [G.GCN, pytest.param(G.GAT, marks=pytest.mark.sweep)])
def test_the_whole_graph_runs_once_for_several_nodes(keeping, stock):
    data, model = large(), Net(stock)
    found = [explained(model, data, node) for node in range(3)]
    assert SIZES.count(NODES) == 1
    explained(model, data, 3)
    assert SIZES.count(NODES) == 2  # in the 8th call
    assert_plain(found[2], model, data, 2)


@pytest.mark.parametrize("change", ["a weight", "a global", "a feature"])
def test_a_kept_answer_does_not_outlive_a_change(keeping, change, monkeypatch):
    data, model = large(), Net()
    before = explained(model, data, 5)
    if change == "a global":
        monkeypatch.setitem(SWITCH, "scale", -2.0)
    else:
        (model.gnn.convs[0].lin_l.weight.data if change == "a weight" else data.x).numpy()[:] *= -2
    found = explained(model, data, 5)
    assert found[1] != before[1]
    assert_plain(found, model, data, 5)


def test_a_wrong_fused_pass_gives_way(keeping, monkeypatch):
    data, model, right = large(), Net(), _messages.gathered_sum
    monkeypatch.setattr(_messages, "gathered_sum", lambda *args: 2 * right(*args))
    assert_plain(explained(model, data, 5), model, data, 5)


def test_a_model_that_reads_all_of_a_large_graph_is_refused(keeping):
    model = Net(head=lambda out, batch: out + (batch.num_nodes >= NODES) * out.max(0).values)
    for _ in range(2):
        with pytest.raises(ValueError, match="changes when the graph is cropped"):
            explained(model, large(), 5)


def test_crops_are_the_same_before_and_after_the_edges_are_sorted():
    data = large()
    cropper = Cropper(Graphs.from_data(data), ["source_to_target"])
    for node in range(8):
        crop, _, in_field = cropper.crop(torch.tensor([node]), 2, 2)
        near = k_hop_subgraph(node, 2, data.edge_index)[0]
        assert torch.equal(crop.node_ids[in_field], near)
        assert torch.equal(crop.edge_ids, torch.isin(data.edge_index, near).any(0).nonzero().flatten())


def logged(model, batches):
    callback = gs.OARCallback(ood=None, max_explanations=16, num_samples=4, scores=["simoar", "fidelity_plus"])
    loader = torch.utils.data.DataLoader(batches, None, collate_fn=lambda batch: batch)
    return make_trainer(callback).validate(model, loader, verbose=False)[0]


@pytest.mark.extras
@pytest.mark.parametrize(
    ("build", "options", "merges"),
    [
        (Net, {}, True),
        (lambda: Net(G.GCN, trims=True), {}, True),
        (lambda: Net(G.GCN), {"time_attr": "time"}, True),
        (lambda: Net(head=lambda out, batch: out * batch.temperature), {}, False),
    ],
    ids=["plain", "trimmed", "temporal", "an attribute of the batch"],
)
def test_seeds_of_many_batches_are_explained_together(build, options, merges):
    data, model = large(), build()
    batches = list(NeighborLoader(data, [4, 3], torch.arange(1200), batch_size=100, **options))
    for number, batch in enumerate(() if merges else batches):
        batch.temperature = 1 + number / 10

    found = logged(model, batches)
    whole = sum(batch.num_nodes in SIZES for batch in batches)
    assert whole <= 4 if merges else whole >= 8
    with gs.no_shortcuts():
        assert found == pytest.approx(logged(model, batches), abs=1e-6)


@pytest.mark.extras
def test_wrongly_merged_batches_give_way(monkeypatch):
    def spoilt(*args):
        data, rows = right(*args)
        return data.update({"x": -data.x}), rows

    data, model, right = large(), Net(), _merging._as_one
    batches = list(NeighborLoader(data, [4, 3], torch.arange(600), batch_size=200))
    wanted = logged(model, batches)
    monkeypatch.setattr(_merging, "_as_one", spoilt)
    assert logged(model, batches) == pytest.approx(wanted, abs=1e-6)


@pytest.mark.extras
def test_the_callbacks_brief_vgae_leaves_oar_within_its_error():
    data, model, callback = large(), Net(), gs.OARCallback(max_explanations=2)
    loader = NeighborLoader(data, [4, 3], torch.arange(512), batch_size=256)
    with pytest.warns(UserWarning, match="learns from the evaluated graphs"):
        make_trainer(callback).validate(model, loader, verbose=False)
    batch, index = next(iter(loader)), torch.arange(32)
    mask = gs.explain(model, batch, "saliency", index=index)
    brief, long = (
        gs.score_explanations(model, batch, mask, index=index, ood=ood)
        for ood in (callback.ood, gs.fit_ood(loader, num_hops=2))
    )
    error = long.score.std() / len(index) ** 0.5
    assert 0 < (brief.score - long.score).abs().mean() < error / 2
