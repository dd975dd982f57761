import zipfile
from collections import Counter

import networkx as nx
import pytest
import torch
from support import reference
from support.graphs import graphs, node_graph
from support.ignored import ignored_options, nothing_ignored
from support.models import make_trainer
from torch_geometric import datasets

from lightning_gnnstab import SparseFeatures, zoo

MOTIFS = {
    zoo.ba3: [nx.house_graph(), nx.grid_2d_graph(3, 3), nx.cycle_graph(5)],
    zoo.tr3: [nx.cycle_graph(5), nx.house_graph(), nx.complete_bipartite_graph(2, 3)],
}


def motif(data):
    return nx.Graph(list(reference.units(data, data.edge_truth)))


@pytest.mark.parametrize("generate", MOTIFS)
def test_generated_graphs_hold_their_motif(generate):
    for data, again in zip(generate(30, seed=1), generate(30, seed=1), strict=True):
        assert nx.is_isomorphic(motif(data), MOTIFS[generate][int(data.y)])
        assert data.is_undirected() and torch.equal(data.edge_index, again.edge_index)


def test_size_and_mean_degree_do_not_give_ba3s_class_away():
    train, test = zoo.ba3(1500), zoo.ba3(1500, seed=1)
    counts = Counter((g.num_nodes, g.num_edges, int(g.y)) for g in train)
    right = sum(max(range(3), key=lambda y: counts[g.num_nodes, g.num_edges, y]) == int(g.y) for g in test)
    assert right / 1500 < 0.38


@pytest.mark.sweep
def test_tr3_has_the_published_files_statistics(real_data):
    def statistics(graphs):
        degrees = torch.cat([g.edge_index[0].bincount() for g in graphs]).bincount(minlength=8)[:8]
        return [
            *(degrees / len(graphs)).tolist(),
            sum(g.num_nodes for g in graphs) / 3000,
            sum(g.num_edges for g in graphs) / 6000,
        ]

    real = zoo.graph_dataset("TR3", real_data)
    assert statistics(zoo.tr3()) == pytest.approx(statistics(real), abs=0.2)
    assert all(nx.is_isomorphic(motif(data), MOTIFS[zoo.tr3][int(data.y)]) for data in real[::30])


@pytest.mark.sweep
def test_mutagenicity_downloads_and_its_marks_are_on_nitrogen(real_data, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "Mutagenicity.zip", "w") as archive:
        for file in (real_data / "Mutagenicity" / "raw").iterdir():
            archive.write(file, f"Mutagenicity/{file.name}")
    monkeypatch.setattr(zoo.Mutagenicity, "url", (tmp_path / "Mutagenicity.zip").as_uri())
    graphs = zoo.graph_dataset("Mutagenicity", tmp_path / "root")
    marked = [data for data in graphs if data.edge_truth.any()]
    assert (len(graphs), len(marked), max(data.num_nodes for data in graphs)) == (4337, 1015, 417)
    bonds = {tuple(sorted(ends)) for g in marked for ends in g.x.argmax(1)[g.edge_index[:, g.edge_truth]].t().tolist()}
    assert bonds == {(1, 4), (3, 4)}  # oxygen and hydrogen with nitrogen


def test_superpixels(real_data):
    graphs = zoo.mnist_superpixels(real_data, 20)
    assert [int(data.y) for data in graphs[:5]] == [7, 2, 1, 0, 4]
    for data in graphs:
        assert 70 <= data.num_nodes <= 75 and nx.is_connected(nx.Graph(list(reference.units(data))))
        assert data.edge_truth.any() and (data.x[data.edge_index[:, data.edge_truth], 0] > 0.25).all()


def test_citeseer_splits(real_data):
    data = zoo.node_dataset("CiteSeer", real_data)
    assert [int(data[f"{stage}_mask"].sum()) for stage in ("train", "val", "test")] == [120, 500, 1000]
    data = zoo.node_dataset("CiteSeer", real_data, train_share=0.4)
    assert [float(data[f"{s}_mask"].float().mean()) for s in ("train", "val", "test")] == pytest.approx(
        [0.4, 0.15, 0.45], abs=0.002
    )


@pytest.mark.parametrize(("name", "loader"), [("CS", "Coauthor"), ("Photo", "Amazon")])
def test_data_sets_without_a_public_split(name, loader, tmp_path):
    import numpy as np
    from scipy.sparse import csr_matrix, eye

    source = node_graph(nodes=700, edges=900)
    parts = {"adj": csr_matrix((np.ones(1800), source.edge_index.numpy()), (700, 700)), "attr": eye(700, format="csr")}
    arrays = {
        f"{k}_{part}": getattr(m, part) for k, m in parts.items() for part in ("data", "indices", "indptr", "shape")
    }
    raw = tmp_path / loader / name / "raw"
    raw.mkdir(parents=True)
    np.savez(
        raw / {"CS": "ms_academic_cs.npz", "Photo": "amazon_electronics_photo.npz"}[name], labels=source.y, **arrays
    )
    data = zoo.node_dataset(name, tmp_path)
    assert data.y[data.train_mask].bincount().tolist() == [20] * 3 and (data.val_mask.sum(), data.test_mask.sum()) == (
        500,
        140,
    )
    assert torch.equal(data.edge_index, getattr(datasets, loader)(tmp_path / loader, name)[0].edge_index)


def test_the_papers_architectures():
    assert sum(p.numel() for p in zoo.GCN(3703, 6).parameters()) == 3703 * 64 + 64 + 64 * 6 + 6
    first, last = zoo.GAT(3703, 6).convs
    assert (first.heads, first.out_channels, first.dropout, last.heads, last.concat) == (8, 8, 0.6, 8, False)


def test_a_seed_for_a_public_split_is_named(real_data):
    with ignored_options() as names:
        zoo.node_dataset("Cora", real_data, seed=1)
        first, second = (zoo.node_dataset("Cora", real_data, train_share=0.1, seed=seed) for seed in (0, 1))
        zoo.node_dataset("Cora", real_data)
    assert names == ["seed"] and not torch.equal(first.train_mask, second.train_mask)


def test_a_root_for_ba3_and_a_width_without_a_hidden_layer_are_named():
    with ignored_options() as names:
        zoo.graph_dataset("BA3", "elsewhere", num_graphs=3)
        zoo.GCN(4, 3, width=8, depth=1), zoo.GAT(4, 3, width=8, depth=1)
    assert names == ["root", "width", "width"]
    with nothing_ignored():
        zoo.graph_dataset("BA3", num_graphs=3)
        zoo.GCN(4, 3, depth=1), zoo.GAT(4, 3, width=8), zoo.GIN(4, 3, width=8, depth=1)


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
@pytest.mark.parametrize("name", ["GCN", "GAT", "GIN"])
def test_gradients_are_clipped_in_every_precision(name, precision):
    model = getattr(zoo, name)(4, 3, width=8)
    data = zoo.GraphDataModule(graphs(20)) if name == "GIN" else zoo.NodeDataModule(SparseFeatures(1)(node_graph()))
    trainer = make_trainer(precision=precision, gradient_clip_val=0.01, max_epochs=1, limit_train_batches=1)
    trainer.fit(model, data)
    (adam,) = trainer.optimizers
    first_moment = torch.cat([state["exp_avg"].flatten().double() for state in adam.state.values()])
    assert float(first_moment.norm()) == pytest.approx(0.01 * (1 - adam.defaults["betas"][0]), rel=0.02)
