"""Each task's models and data, a month apart. The records depend on every number here."""

from copy import copy
from dataclasses import dataclass, field
from pathlib import Path

import lightning as L
import torch
from torch.nn import functional as F
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv, global_mean_pool

from lightning_gnnstab import core
from release import inputs

GRAPHS, NODES = inputs.graphs(15), inputs.node_graph()
REGIONS = ["north", "south", "=west"]
LIKES, LIKED = ("user", "likes", "film"), ("film", "rev_likes", "user")


class Net(inputs.Net):
    """Its own loss is the same for every task, and pulls the outputs towards 0."""

    def loss(self, data, stage):
        return self(data.x, data.edge_index, data.batch).square().mean()


class Linker(inputs.Net):
    def forward(self, x, edge_index, edge_label_index):
        sources, destinations = super().forward(x, edge_index)[edge_label_index]
        return (sources * destinations.roll(1, 1)).sum(1)

    def loss(self, data, stage):
        return F.binary_cross_entropy_with_logits(self(data.x, data.edge_index, data.edge_label_index), data.edge_label)


class Matcher(Net):
    """A score for every pair of nodes."""

    def forward(self, x, edge_index, batch=None):
        nodes = super().forward(x, edge_index)
        return nodes @ nodes.roll(1, 1).t()


class Plain(torch.nn.Module):
    """A graph classifier that is no LightningModule."""

    def __init__(self):
        super().__init__()
        self.conv = SAGEConv(inputs.FEATURES, inputs.CLASSES)

    def forward(self, x, edge_index, batch):
        return global_mean_pool(self.conv(x, edge_index), batch)


class Recommender(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.films = SAGEConv(inputs.FEATURES, 3), SAGEConv(inputs.FEATURES, 3)

    def forward(self, data):
        x, (user, film) = data.x_dict, data[LIKES].edge_label_index
        users = self.users((x["film"], x["user"]), data[LIKED].edge_index)
        films = self.films((x["user"], x["film"]), data[LIKES].edge_index)
        return (users[user].tanh() * films[film].tanh()).sum(1)


def films():
    pairs = torch.cartesian_prod(torch.arange(5), torch.arange(4)).t()
    edges, links = pairs[:, inputs.uniform(1, 20) > 0], pairs[:, ::2]
    data = HeteroData(
        user={"x": inputs.uniform(2, 5, inputs.FEATURES), "number": torch.arange(5) + 70},
        film={"x": inputs.uniform(3, 4, inputs.FEATURES), "title": ["Up", "Ran", "Z", "Amélie"]},
    )
    data[LIKES].edge_index, data[LIKED].edge_index = edges, edges.flip(0)
    data[LIKES].edge_label_index, data[LIKES].edge_label = links, (inputs.uniform(4, 10) > 0).float()
    return data


LABELS = {
    "class": lambda signal: signal.argmax(1),
    "flag": lambda signal: (signal[:, 0] > 0).long(),
    "flags": lambda signal: (signal > 0).float(),
    "value": lambda signal: signal[:, 0],
    "values": lambda signal: signal,
}


@dataclass(frozen=True)
class Task:
    """The items have the integer ids ``number`` and the string ids ``name``."""

    rows: str
    columns: int
    labels: str | None
    options: dict = field(default_factory=dict)

    @property
    def adapter(self):
        return core.ModelAdapter(**self.options)

    def model(self, seed=0):
        cls = {"links": Linker, "pairs": Matcher}.get(self.rows, Net)
        net = cls(self.columns, pool=self.rows == "graphs")
        net.load_state_dict(inputs.model(seed, columns=self.columns).state_dict())
        return net

    def models(self, *seeds):
        return [self.model(seed) for seed in seeds]

    def items(self, month=0):
        """A list of graphs. Month 1 has lost the first two items, has gained three, and comes in another order."""
        numbers = 2 + inputs.uniform(21, 13).argsort() if month else torch.arange(12)
        return self._graphs(numbers) if self.rows == "graphs" else [self._graph(numbers)]

    def data(self, month=0):
        return self.items(month) if self.rows == "graphs" else self.items(month)[0]

    def loader(self, month=0):
        return DataLoader(self.items(month), batch_size=8)

    def _graphs(self, numbers):
        graphs = [copy(graph) for graph in GRAPHS]
        for number, graph in enumerate(graphs):
            graph.y = LABELS[self.labels](graph.x[:4, :3].mean(0, keepdim=True))
            graph.number, graph.name, graph.region = torch.tensor([100 + number]), f"é{number}", REGIONS[number % 3]
        return [graphs[number] for number in numbers]

    def _graph(self, numbers):
        graph = Data(NODES.x, NODES.edge_index).subgraph(numbers)
        graph.num_nodes, graph.number = len(numbers), 100 + numbers
        graph.name, graph.region = [f"é{n}" for n in numbers.tolist()], [REGIONS[n % 3] for n in numbers.tolist()]
        if self.rows == "nodes":
            graph.y, graph.train_mask = LABELS[self.labels](graph.x[:, :3]), numbers % 2 == 0
            graph.val_mask, graph.test_mask = numbers % 4 > 0, numbers % 6 > 0
        if self.rows == "links":
            is_link = (numbers[:, None] % 4 == 0) & (numbers % 2 == 1)
            graph.edge_label_index = is_link.nonzero().t()
            graph.edge_label = (graph.x[graph.edge_label_index].prod(0)[:, 0] > 0).float()
        return graph


TASKS = {
    "classes": Task("graphs", 3, "class"),
    "nodes": Task("nodes", 3, "class"),
    "threshold": Task("nodes", 1, "flag", {"threshold": 0.45}),
    "multilabel": Task("graphs", 3, "flags", {"threshold": [0.4, 0.5, 0.6]}),
    "column": Task("graphs", 3, "flags", {"output_index": 1, "threshold": 0.5}),
    "regression": Task("nodes", 1, "value", {"task": "regression"}),
    "tolerance": Task("graphs", 3, "values", {"tolerance": 0.4}),
    "links": Task("links", 3, None, {"level": "edge"}),
    "ranking": Task("links", 3, None, {"top_k": 2}),
    "candidates": Task("pairs", 3, None, {"top_k": 3, "level": "node"}),
}


class Shop(L.LightningDataModule):
    def __init__(self, task: str = "classes", month: int = 0):
        super().__init__()
        self.task, self.month = TASKS[task], month

    def test_dataloader(self):
        return self.task.loader(self.month)

    train_dataloader = val_dataloader = test_dataloader


def checkpoint(module, path="old.ckpt"):
    torch.save({"state_dict": module.state_dict()}, path)
    return path


def assay():
    """Each molecule once, in RDKit's own spelling. Row 4 is invalid, and row 7 has no labels."""
    smiles = ["CCO", "Oc1ccccc1", "C1CC", "CCN", "CC(=O)O", "CCCl", "c1ccncc1", "CCCC", "CC#N", "C1CCCCC1", "CO", "CCS"]
    lines = ["smiles;Name;Activity;logS;oxygen;ring"]
    for row, each in enumerate(smiles):
        labels = f"{'active' if row % 2 else 'inactive'};{row - 4},5;{int('O' in each)};{int('1' in each)}"
        lines.append(f"{each};mol {row};{';;;' if row == 5 else labels}")
    Path("assay.csv").write_text("\n".join(lines), encoding="utf-8")
    return "assay.csv"
