"""The perturbed graphs as the model sees them."""

from collections import Counter

import pytest
import torch
from support import reference
from support.graphs import graph, graphs
from support.models import GraphNet
from support.sweeps import sample_of, swept
from torch_geometric.data import Batch
from torch_geometric.utils import is_undirected

import lightning_gnnstab as gs


def seen(data, mask, **options):
    found = []

    def watch(batch):
        found.extend(batch.to_data_list())
        return torch.ones(batch.num_graphs)

    gs.score_explanations(GraphNet(), data, mask, ood=watch, **options)
    return found


@pytest.mark.parametrize("seed", sample_of(range(12), range(4)))
def test_protected_edges_survive_and_undirected_stays_undirected(seed):
    data = graph(seed, nodes=10 + seed, edges=12 + 3 * seed, directed=seed % 4 == 3, loops=seed % 3)
    ratio, inserted = [0.05, 0.2, 0.45, 0.7][seed % 4], 0.2 * (seed % 2)
    before, kept = reference.units(data), reference.units(data, data.edge_truth)
    ends = {node for unit in kept for node in unit}
    for sample in seen(
        data,
        data.edge_truth,
        ratio=ratio,
        seed=seed,
        insert_ratio=inserted,
        edge_fill={"edge_attr": 7} if inserted else None,
    ):
        after = reference.units(sample)
        assert kept <= after and is_undirected(sample.edge_index) == (seed % 4 != 3)
        assert len(before - after) == min(max(1, round(ratio * len(before))), len(before - kept))
        assert len(after - before) == round(inserted * len(before))
        assert not any(set(unit) <= ends or unit[0] == unit[1] for unit in after - before)
        assert reference.units(sample, (sample.edge_attr == 7).all(1)) == after - before


def test_every_edge_goes_equally_often():
    data = graph(0, nodes=15, edges=40)
    samples = seen(data, torch.zeros(80, dtype=torch.bool))
    assert Counter(u for s in samples for u in reference.units(data) - reference.units(s)) == dict.fromkeys(
        reference.units(data), 2
    )


def test_a_range_of_ratios():
    samples = seen(graph(0, nodes=15, edges=40), torch.zeros(80, dtype=torch.bool), ratio=(0.1, 0.3), num_samples=300)
    assert {40 - len(reference.units(sample)) for sample in samples} == set(range(4, 13))


@pytest.mark.parametrize("nodes", [8, swept(120)])
def test_insertions_are_uniform(nodes):
    data, options = graph(0, nodes=nodes, edges=10), {"ratio": 0, "insert_ratio": 0.1, "edge_fill": {"edge_attr": 0}}
    nothing, old = torch.zeros(20, dtype=torch.bool), reference.units(data)
    new = [
        u
        for seed in range(150)
        for s in seen(data, nothing, num_samples=4, seed=seed, **options)
        for u in reference.units(s) - old
    ]
    free = [(u, v) for u in range(nodes) for v in range(u + 1, nodes) if (u, v) not in old]
    assert len(set(new)) >= min(len(free), 500)
    assert torch.tensor(new).float().mean(0).tolist() == pytest.approx(
        torch.tensor(free).float().mean(0).tolist(), abs=0.03 * nodes
    )


@pytest.mark.parametrize(
    ("edges", "ratio"), [swept(30, 0.03), (25, 0.1), swept(31, 0.1), swept(14, 0.3), swept(12, 0.6)]
)
def test_sampling_is_unbiased_and_its_intervals_cover(edges, ratio):
    model, batch = GraphNet(), Batch.from_data_list(graphs(10, nodes=14, edges=edges))
    nothing = torch.zeros(batch.num_edges, dtype=torch.bool)
    exact = gs.score_explanations(model, batch, nothing, ratio=ratio, num_samples=5000)
    assert not exact.stderr.any()
    runs = [gs.score_explanations(model, batch, nothing, ratio=ratio, seed=seed) for seed in range(60)]
    error, stderr = torch.stack([r.score for r in runs]) - exact.score, torch.stack([r.stderr for r in runs])
    assert (error.mean(0).abs() < 4 * error.std(0) / 60**0.5).all()
    assert 0.9 <= (error.abs() <= 1.96 * stderr).float().mean() <= 0.995
    assert stderr.square().mean().sqrt() < 2.5 * error.square().mean().sqrt()


def test_the_error_shrinks_as_single_edges_run_out():
    """Of 20 edges, 17 are drawn without replacement. Independent samples would claim 2.6 times the real spread."""
    model, data = GraphNet(), graph(0, nodes=12, edges=20)
    mask = torch.zeros(data.num_edges).bool()
    found = [gs.score_explanations(model, data, mask, ratio=0.01, num_samples=17, seed=seed) for seed in range(40)]
    spread, claimed = torch.cat([each.score for each in found]).std(), torch.cat([each.stderr for each in found]).mean()
    assert 0.7 < claimed / spread < 1.5
