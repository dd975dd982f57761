"""Time, and peak memory beyond the inputs, at one and ten times the usual size. It needs Linux and glibc."""

from functools import partial

import torch
from common import GraphModel, NodeModel, time_and_peak, trainer
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_undirected

import lightning_gnnstab as gs
from lightning_gnnstab import zoo


def show(name, work, repeats=3):
    print("| {} | {:.2f} | {:.0f} |".format(name, *time_and_peak(work, repeats)), flush=True)


def random_graph(nodes, edges, features):
    return Data(torch.randn(nodes, features), to_undirected(torch.randint(nodes, (2, edges))))


def score_graphs(graphs, **options):
    batch = Batch.from_data_list(graphs)
    return partial(gs.score_explanations, GraphModel(1, 3), batch, torch.rand(batch.num_edges), **options)


def score_nodes(edges, targets):
    graph = random_graph(edges // 4, edges, 32)
    masks = torch.zeros(1, graph.num_edges, dtype=torch.bool).expand(targets, -1)
    return partial(gs.score_explanations, NodeModel("GCN", 32, 5), graph, masks, index=torch.arange(targets))


def stacked(members):
    ensemble, loader = (
        gs.EnsembleModule(partial(GraphModel, 1, 3), members, runner="stacked"),
        DataLoader(zoo.tr3(640), 32),
    )
    return lambda: trainer("cpu", 1).fit(ensemble, loader)


def stream(items, probs, target):
    metric = gs.StabilityMetrics()
    for _ in range(items // len(target)):
        metric.update(probs, target)
    return metric.compute()


torch.manual_seed(0)
ood = gs.fit_ood(zoo.tr3(500))
score_graphs(zoo.tr3(256), ood=ood)()
print("| Work | Seconds | Peak MiB |\n|---|---|---|")
for count in (256, 2560):
    show(f"OAR, {count:,} graphs of 15 nodes, 20 samples", score_graphs(zoo.tr3(count), ood=ood))
for nodes in (150, 1500):
    show(
        f"OAR, 64 graphs of {nodes:,} nodes, 20 samples",
        score_graphs([random_graph(nodes, nodes * 11 // 10, 1) for _ in range(64)], ood=ood),
    )
for samples in (100, 1000):
    show(
        f"OAR, 64 graphs of 150 nodes, {samples:,} samples",
        score_graphs([random_graph(150, 165, 1) for _ in range(64)], ood=ood, num_samples=samples),
        1,
    )
for samples in (100, 1000):
    constant = [random_graph(150, 165, 1).update({"x": torch.ones(150, 1)}) for _ in range(64)]
    show(f"The same with shared rows, {samples:,} samples", score_graphs(constant, ood=ood, num_samples=samples), 1)
for edges, targets in ((100_000, 64), (100_000, 640), (1_000_000, 64)):
    show(f"SimOAR, {targets} nodes of a graph with {edges:,} edges", score_nodes(edges, targets))
for members in (20, 200):
    show(f"An epoch of {members} stacked GINs, 20 steps", stacked(members))
probs, target = torch.randn(100, 10_000, 10).softmax(-1), torch.randint(10, (10_000,))
for items in (100_000, 1_000_000):
    show(
        f"All measures, 100 members, {items:,} items of 10 classes, streamed", partial(stream, items, probs, target), 1
    )
