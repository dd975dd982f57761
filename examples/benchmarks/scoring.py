"""SimOAR and OAR on 256 graphs with 20 samples, and SimOAR on nodes of Cora."""

from functools import partial

import torch
from common import ROOT, GraphModel, NodeModel, device_argument, first_call, medians, report, trainer
from torch_geometric.data import Batch, Data
from torch_geometric.utils import k_hop_subgraph

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE, SAMPLES, SEEDS = device_argument(__doc__), 20, 8
torch.manual_seed(0)


def perturbed(graph, explained, field=None):
    """Independent samples as edge lists. Both directions of an edge go together."""
    forward = graph.edge_index[0] < graph.edge_index[1]
    pairs, inside = graph.edge_index[:, forward], forward[forward] if field is None else field[forward]
    free = (inside & ~explained[forward]).nonzero().flatten()
    count = max(1, round(0.1 * int(inside.sum())))
    for _ in range(SAMPLES):
        keep = torch.ones_like(inside)
        keep[free[torch.randperm(len(free), device=free.device)[:count]]] = False
        yield torch.cat([pairs[:, keep], pairs[:, keep].flip(0)], 1)


def copies(graph):
    return [Data(graph.x, edges) for edges in perturbed(graph, graph.explained)]


def whole_copies(graph):
    """As a scorer for any model must: with every attribute of the graph."""
    source, destination = graph.edge_index
    unit = (torch.minimum(source, destination) * graph.num_nodes + torch.maximum(source, destination)).unique(
        return_inverse=True
    )[1]
    free, count = unit[~graph.explained].unique(), max(1, round(0.1 * graph.num_edges / 2))
    deleted = (free[torch.randperm(len(free), device=free.device)[:count]] for _ in range(SAMPLES))
    return [graph, *(graph.edge_subgraph(~torch.isin(unit, each)) for each in deleted)]


def lean_copies(graph):
    return [Data(graph.x, graph.edge_index), *copies(graph)]


@torch.no_grad()
def graph_by_graph(model, graphs, build=lean_copies):
    """The copies are cut on the host, which is faster than a GPU for graphs so small."""
    scores = []
    for graph in graphs:
        batch = Batch.from_data_list(build(graph)).to(DEVICE)
        probs = model(batch.x, batch.edge_index, batch.batch).softmax(1)
        followed = probs[:, probs[0].argmax()]
        scores.append(followed[1:].mean() - followed[0])
    return torch.stack(scores)


@torch.no_grad()
def bare_forward(model, batches):
    for batch in batches:
        model(batch.x, batch.edge_index, batch.batch)


def graph_task(name, classes, num_graphs=None):
    data = zoo.GraphDataModule(zoo.graph_dataset(name, ROOT, num_graphs=num_graphs))
    model = GraphModel(data.train[0].num_features, classes)
    trainer(DEVICE, 20).fit(model, data)
    model, graphs = model.eval(), data.test[:256]
    for graph in graphs:  # a fifth of the edges, by saliency
        importance = gs.explain(model, graph, "saliency")
        graph.explained = importance > importance.quantile(0.8)
    model, batch, ood = model.to(DEVICE), Batch.from_data_list(graphs).to(DEVICE), gs.fit_ood(data.train)
    again = partial(gs.score_explanations, model, batch, batch.explained)
    ours, loops = first_call(again), (partial(graph_by_graph, model, graphs, b) for b in (lean_copies, whole_copies))

    slow, slower, fast, repeated = medians(*loops, ours, again, repeats=5)
    report(f"{name}, SimOAR against copies of x and edge_index", slow, fast)
    report(f"{name}, SimOAR against copies by edge_subgraph", slower, fast)
    report(f"{name}, a repeated call against the first of those", slow, repeated)
    independent = torch.stack([graph_by_graph(model, graphs) for _ in range(SEEDS)])
    balanced = torch.stack([ours(seed=seed).score for seed in range(SEEDS)])
    gain = independent.var(0).mean() / balanced.var(0).mean()
    print(
        f"  means {independent.mean():.4f} and {balanced.mean():.4f}; "
        f"variance ratio {gain:.1f}; at equal error {gain * slow / fast:.0f}x"
    )

    prebuilt = [copy for graph in graphs for copy in copies(graph)]
    chunked = [
        [Batch.from_data_list(prebuilt[i : i + size]).to(DEVICE) for i in range(0, len(prebuilt), size)]
        for size in (640, 5120)
    ]
    *bare, fast, weighted = medians(
        *(partial(bare_forward, model, b) for b in chunked), ours, partial(ours, ood=ood), repeats=11
    )
    print(f"  bare forward (best batch size) {1000 * min(bare):.1f} ms; ours takes {fast / min(bare):.2f} of that")
    print(f"  OAR {1000 * weighted:.1f} ms, {weighted / fast:.1f} times SimOAR's {1000 * fast:.1f} ms")


def node_task(name, choose):
    graph = zoo.node_dataset("Cora", ROOT).to(DEVICE)
    model = NodeModel("GCN", graph.num_features, 7).eval().to(DEVICE)
    index = graph.test_mask.nonzero().flatten()[choose]
    importance = gs.explain(model, graph, "saliency", index=index)
    masks = torch.stack([row > row[row > 0].quantile(0.8) for row in importance])

    @torch.no_grad()
    def full_forwards():
        for node, mask in zip(index.tolist(), masks, strict=True):
            for edges in perturbed(graph, mask, k_hop_subgraph(node, 2, graph.edge_index)[3]):
                model(graph.x, edges)[node].softmax(0)

    ours = first_call(partial(gs.score_explanations, model, graph, masks, index=index))
    report(f"Cora, 32 {name}", *medians(full_forwards, ours, repeats=3))


graph_task("TR3", 3)
graph_task("Mutagenicity", 2)
graph_task("MNIST-sp", 10, 2560)  # continuous features: no rows are shared
node_task("random test nodes", torch.randperm(1000)[:32])
node_task("first test nodes, with large receptive fields", torch.arange(32))
