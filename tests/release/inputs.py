"""Small graphs and models from seeded generators. The records depend on every number here.

Features are continuous and activations smooth, so that rounding decides no ranking of edges.
"""

from functools import cache

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv, global_mean_pool

from lightning_gnnstab import explanation

FEATURES, CLASSES, WIDTH = 4, 3, 6
TARGETS = [3, 17, 40]


def uniform(seed, *shape):
    """From -1 to 1. Unlike normal numbers, these have the same bits on every CPU."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1


def integers(seed, high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def _ring_with_chords(seed, nodes, chords):
    """Undirected edges, each in both directions."""
    pairs = [(i, (i + 1) % nodes) for i in range(nodes)] + integers(seed, nodes, chords, 2).tolist()
    ends = torch.tensor(sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})).t()
    return torch.cat([ends, ends.flip(0)], 1)


def graphs(count, seed=0, task="multiclass"):
    """Graphs of 8 to 12 nodes whose true edges are those among the first four."""
    found = []
    for number in range(1000 * seed, 1000 * seed + count):
        nodes = 8 + number % 5
        x, edges = uniform(number, nodes, FEATURES), _ring_with_chords(number, nodes, 6)
        signal = x[:4, :CLASSES].sum(0, keepdim=True)
        y = {"multiclass": signal.argmax(1), "binary": (signal[:, 0] > 0).long(), "multilabel": (signal > 0).float()}
        truths = {"edge_truth": (edges < 4).all(0), "edge_other": (edges > 3).all(0)}
        found.append(Data(x=x, edge_index=edges, y=y[task], **truths))
    return found


def batch(count=4, task="multiclass"):
    return Batch.from_data_list(graphs(count, task=task))


def loader(count=12, seed=0, task="multiclass", **options):
    return DataLoader(graphs(count, seed, task), batch_size=8, **options)


def node_graph():
    x, edges, part = uniform(7, 60, FEATURES), _ring_with_chords(7, 60, 25), torch.arange(60) % 3
    masks = {f"{stage}_mask": part == place for place, stage in enumerate(("train", "val", "test"))}
    return Data(x=x, edge_index=edges, y=x[:, :CLASSES].argmax(1), edge_truth=edges.sum(0) % 3 == 0, **masks)


def importances(data, *targets):
    return uniform(11, *targets, data.num_edges)


class Net(L.LightningModule):
    """A graph classifier, or without ``pool`` a node classifier."""

    def __init__(self, columns=CLASSES, pool=True, dropout=0.0, lr=0.05):
        super().__init__()
        self.first, self.second = GraphConv(FEATURES, WIDTH), GraphConv(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, columns)
        self.pool, self.dropout, self.lr = pool, dropout, lr

    def forward(self, x, edge_index, batch=None):
        x = F.dropout(self.first(x, edge_index).tanh(), self.dropout, self.training)
        x = self.second(x, edge_index).tanh()
        return self.head(global_mean_pool(x, batch) if self.pool else x)

    def loss(self, data, stage):
        rows = slice(None) if self.pool else data[f"{stage}_mask"]
        return F.cross_entropy(self(data.x, data.edge_index, data.batch)[rows], data.y[rows])

    def training_step(self, data):
        return self.loss(data, "train")

    def validation_step(self, data, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(data, "val"), batch_size=data.num_graphs)

    def test_step(self, data, batch_idx, dataloader_idx=0):
        self.log("test_loss", self.loss(data, "test"), batch_size=data.num_graphs)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.lr, momentum=0.5)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]


def seeded(module, seed=0, scale=0.6, noise=0.25):
    """The module with weights that all seeds share, plus ``noise`` of this seed's own."""
    with torch.no_grad():
        for place, (_, weight) in enumerate(sorted(module.named_parameters())):
            shared, own = uniform(place, *weight.shape), uniform(100 * (seed + 1) + place, *weight.shape)
            weight.copy_(scale * shared + noise * own)
    return module


def model(seed=0, **options):
    net = seeded(Net(**options), seed)
    with torch.no_grad():  # so that the graph decides the class, not the biases
        for layer in (net.first.lin_rel, net.second.lin_rel, net.head):
            layer.bias /= 8
        net.head.weight *= 2
    return net


def members(count=3, **options):
    return [model(seed, **options) for seed in range(count)]


@cache
def ood(level="graph"):
    if level == "node":
        graph = node_graph()
        graph.train_mask[:] = True  # calibration needs 50 receptive fields
        return explanation.fit_ood(graph, epochs=1, num_hops=2)
    return explanation.fit_ood(graphs(60, 1), epochs=1)


@cache
def generator(level="graph"):
    if level == "node":
        return explanation.fit_generator(node_graph(), epochs=1, num_hops=2)
    return explanation.fit_generator(graphs(16, 1), epochs=2)


QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


def trainer(*callbacks, **options):
    bare = {"logger": False, "enable_checkpointing": False, "num_sanity_val_steps": 0, "max_epochs": 1}
    return L.Trainer(callbacks=list(callbacks), **QUIET | bare | options)
