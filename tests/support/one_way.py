"""Models and graphs as users make them, and what a plain loop over their items finds."""

import math
import random
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from statistics import fmean

import lightning as L
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv, global_mean_pool

import lightning_gnnstab as gs

TOLERANCE, THRESHOLD, TOP_K = 0.8, 0.45, 2


@dataclass(frozen=True)
class Problem:
    level: str
    columns: int
    adapter: gs.ModelAdapter


PROBLEMS = {
    "classes of nodes": Problem("node", 3, gs.ModelAdapter()),
    "classes of graphs": Problem("graph", 4, gs.ModelAdapter()),
    "threshold": Problem("node", 1, gs.ModelAdapter(threshold=THRESHOLD, target="fraud")),
    "labels": Problem("graph", 3, gs.ModelAdapter(multilabel=True)),
    "values": Problem("node", 2, gs.ModelAdapter(tolerance=TOLERANCE)),
    "ranking": Problem("edge", 1, gs.ModelAdapter(top_k=TOP_K, level="edge")),
}


class Net(L.LightningModule):
    """``aggr`` changes the answers and leaves the weights' shapes alone."""

    def __init__(self, level, columns, aggr="mean"):
        super().__init__()
        self.save_hyperparameters()
        self.conv, self.head = SAGEConv(4, 8, aggr=aggr), torch.nn.Linear(8, columns, bias=False)

    def forward(self, data):
        hidden = self.conv(data.x, data.edge_index).tanh()
        if self.hparams.level == "edge":
            hidden = hidden[data.edge_label_index].prod(0)
        return 5 * self.head(global_mean_pool(hidden, data.batch) if self.hparams.level == "graph" else hidden)

    def training_step(self, batch, batch_idx):
        return 0 * self(batch).sum()

    def test_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def net(problem, seed, aggr="mean"):
    torch.manual_seed(seed)
    return Net(PROBLEMS[problem].level, PROBLEMS[problem].columns, aggr)


def _labels(problem, rows):
    if problem == "values":
        return torch.randn(rows, 2).masked_fill(torch.rand(rows, 2) < torch.tensor([0.1, 0.4]), math.nan)
    if problem == "labels":
        return torch.randint(2, (rows, 3)).float().masked_fill(torch.rand(rows, 3) < 0.2, math.nan)
    return torch.randint(max(PROBLEMS[problem].columns, 2), (rows,))


@cache
def _graphs(problem):
    level, made = PROBLEMS[problem].level, []
    ids = iter(random.Random(0).sample(range(10**6), 1000))
    torch.manual_seed(0)
    for size in [5, 8, 6, 7, 9] * (5 if level == "graph" else 1):
        graph = Data(x=torch.randn(size, 4), edge_index=torch.randint(size, (2, 3 * size)))
        if level == "graph":
            graph.uid, graph.y = f"graph {next(ids)}", _labels(problem, 1)
        else:
            graph.uid = torch.tensor([next(ids) for _ in range(size)])
        if level == "node":
            graph["fraud" if problem == "threshold" else "y"] = _labels(problem, size)
            graph.test_mask = torch.rand(size) < 0.8
        if level == "edge":
            graph.edge_label_index = torch.cartesian_prod(torch.arange(3), torch.arange(size)).t()
            graph.edge_label = _labels(problem, 3 * size).float()
        made.append(graph)
    return made


def graphs(problem, seed=0):
    """The same items, in an order of the seed's."""
    return random.Random(seed).sample([graph.clone() for graph in _graphs(problem)], len(_graphs(problem)))


class Module(L.LightningDataModule):
    def __init__(self, problem):
        super().__init__()
        self.stored = graphs(problem, 3)

    def setup(self, stage):
        self.graphs = self.stored

    def test_dataloader(self):
        return DataLoader(self.graphs, 3)

    train_dataloader = test_dataloader


def one_graph(problem):
    batch = Batch.from_data_list(graphs(problem, 1))
    if PROBLEMS[problem].level == "graph":
        return batch
    return Data(**{key: value for key, value in batch if key not in ("batch", "ptr")})


DATA = {
    "one graph": one_graph,
    "list": lambda problem: graphs(problem, 2),
    "shuffled loader": lambda problem: DataLoader(graphs(problem), 2, shuffle=True),
    "data module": Module,
}


@dataclass
class Answer:
    value: list
    """Probabilities, or one value or score."""
    target: float
    column: int
    query: object = None
    decided: float = math.nan


@torch.no_grad()
def answers(problem, models, every=False):
    """By id and column: what the average of the models says of each labelled test item, or of ``every`` item."""
    found, level = {}, PROBLEMS[problem].level
    for graph in _graphs(problem):
        outputs = torch.stack([model(graph) for model in models]).double()
        if problem in ("threshold", "labels"):
            values = torch.stack([1 - outputs.sigmoid(), outputs.sigmoid()], -1)
        else:
            values = outputs.softmax(-1).unsqueeze(2) if problem.startswith("classes") else outputs.unsqueeze(-1)
        labels = graph.get("fraud", graph.get("edge_label", graph.get("y"))).view(values.size(1), -1)
        ids = [graph.uid] if level == "graph" else graph.uid.tolist()
        if level == "edge":
            ids = [tuple(ends) for ends in graph.uid[graph.edge_label_index].t().tolist()]
        for row, item in enumerate(ids):
            for column, target in enumerate(labels[row].tolist()):
                if every or (not math.isnan(target) and (level != "node" or graph.test_mask[row])):
                    query = item[0] if level == "edge" else None
                    found[item, column] = Answer(values.mean(0)[row, column].tolist(), target, column, query)
    for own in found.values():
        if problem == "ranking":
            own.decided = sum(o.value > own.value for o in found.values() if o.query == own.query) < TOP_K
        elif problem == "threshold":
            own.decided = own.value[1] >= THRESHOLD
        else:
            own.decided = own.value[0] if problem == "values" else own.value.index(max(own.value))
    return found


def change(problem, new, old):
    """By the keys of logs."""
    pairs = [(new[key], old[key]) for key in new]
    if problem == "ranking":
        return {"churn_top_k_overlap": fmean(b.decided for a, b in pairs if a.decided)}
    parts = [[p for p in pairs if p[0].column == c] for c in (0, 1)] if problem == "values" else [pairs]

    def mean(of):
        return fmean(fmean(of(a, b) for a, b in part) for part in parts)

    def differ(first, second):
        return abs(first - second) > (TOLERANCE if problem == "values" else 0)

    found = {
        "churn": mean(lambda a, b: differ(a.decided, b.decided)),
        "negative_flips": mean(lambda a, b: differ(a.decided, a.target) and not differ(b.decided, a.target)),
        "positive_flips": mean(lambda a, b: differ(b.decided, a.target) and not differ(a.decided, a.target)),
    }
    if problem == "values":
        found["churn_mae"] = mean(lambda a, b: abs(a.decided - b.decided))
    if problem in ("threshold", "labels"):
        found["churn_positive_overlap"] = fmean(a.decided and b.decided for a, b in pairs if a.decided or b.decided)
    return found


def disagreement(problem, members):
    """The first measure of a change, as a mean over pairs. Each member is a list of models to average."""
    each = [answers(problem, models) for models in members]
    return fmean(next(iter(change(problem, *pair).values())) for pair in combinations(each, 2))


def distillation(problem, student, teachers, recorded):
    """The term of one step on all graphs. A record knows the test rows alone."""
    new, old = answers(problem, [student], every=True), answers(problem, teachers, every=True)
    masked = recorded and PROBLEMS[problem].level == "node"
    known = {uid for graph in _graphs(problem) for uid in graph.uid[graph.test_mask].tolist()} if masked else None
    pairs = [(new[key].value, old[key].value) for key in new if known is None or key[0] in known]
    if problem in ("values", "ranking"):
        return fmean((own[0] - goal[0]) ** 2 for own, goal in pairs)
    return fmean(sum(q * math.log(q / p) for p, q in zip(own, goal, strict=True)) for own, goal in pairs)
