"""What a large graph costs, each time as a ratio to the plain work. It needs pyg-lib, Linux and glibc."""

import argparse
from functools import partial

import lightning as L
import torch
import torch.nn.functional as F
from common import first_call, medians, time_and_peak, trainer
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv

import lightning_gnnstab as gs

FEATURES, CLASSES, MEMBERS = 32, 4, 3


def generated(nodes):
    """Ten edges for each node, in no order. The labels follow from the neighbours' features."""
    torch.manual_seed(0)
    x, edges = torch.randn(nodes, FEATURES), torch.randint(nodes, (2, 5 * nodes))
    edges = torch.cat([edges, edges.flip(0)], 1)
    y = x[:, :CLASSES].index_add(0, edges[1], x[edges[0], :CLASSES]).argmax(1)
    part = torch.randperm(nodes) % 10
    return Data(x, edges, y=y, train_mask=part < 6, val_mask=(part == 6) | (part == 7), test_mask=part > 7)


class Sage(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = SAGEConv(FEATURES, 64), SAGEConv(64, CLASSES)

    def forward(self, x, edge_index):
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)

    def training_step(self, batch):
        return F.cross_entropy(self(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=batch.batch_size)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


@torch.no_grad()
def forward(models, graph):
    for model in models:
        model(graph.x, graph.edge_index)


def show(name, plain, ours, repeats, per=1):
    times, peaks = zip(*(time_and_peak(work, 1) for work in (plain, ours)), strict=True)
    # A single run is timed as its memory is measured, which halves the wait on the largest graphs.
    baseline, total = times if repeats == 1 else medians(plain, ours, repeats=repeats)
    own = total / per
    print(
        f"| {name} | {baseline:.2f} | {own:.2f} | {own / baseline:.2f}× | {peaks[0]:.0f} | {peaks[1]:.0f} |", flush=True
    )


def analysis(graph, repeats):
    members = [Sage().eval() for _ in range(MEMBERS)]
    ours = first_call(partial(gs.analyze_stability, members, graph))
    show(
        f"`analyze_stability`, over {MEMBERS} members' forward passes", partial(forward, members, graph), ours, repeats
    )


def sampled_fit(graph, repeats):
    loader = partial(NeighborLoader, graph, [10, 5], batch_size=1024)
    loaders = loader(input_nodes=graph.train_mask, shuffle=True), loader(input_nodes=graph.val_mask)

    def fit(*callbacks):
        trainer("cpu", 3, *(callback() for callback in callbacks)).fit(Sage(), *loaders)

    watched = first_call(partial(fit, gs.ChurnCallback, gs.OARCallback))
    show("A sampled fit of 3 epochs with two callbacks, over a plain one", fit, watched, repeats)


def one_node(graph, repeats):
    model = Sage().eval()

    def explained(count):
        for index in torch.arange(count).view(-1, 1):
            gs.score_explanations(model, graph, gs.explain(model, graph, "saliency", index=index), index=index)

    for name, count in (("one node", 1), ("each of ten nodes in turn", 10)):
        ours = first_call(partial(explained, count))
        show(
            f"Explaining and scoring {name}, over a forward pass",
            partial(forward, [model], graph),
            ours,
            repeats,
            count,
        )


if __name__ == "__main__":
    rows = {row.__name__: row for row in (analysis, sampled_fit, one_node)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    arguments = parser.parse_args()
    graph = generated(arguments.nodes)
    print(f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges, {torch.get_num_threads()} thread(s)")
    print("| Work | Plain seconds | Our seconds | Ratio | Plain peak MiB | Our peak MiB |\n|---|---|---|---|---|---|")
    for name in arguments.rows:
        rows[name](graph, arguments.repeats)
