"""Models and functions that a GPU treats otherwise than a CPU does."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import degree

from lightning_gnnstab import ModelAdapter
from lightning_gnnstab.model.stacking._rules import StackedRules

from .graphs import batch_of, node_graph


class ByPosition(nn.Module):
    """A learned row for each of 40 nodes, and no features."""

    def __init__(self):
        super().__init__()
        self.rows, self.net = nn.Embedding(40, 4), pyg.GraphSAGE(4, 8, 2, 3)

    def forward(self, edge_index):
        return self.net(self.rows.weight, edge_index)


class Light(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = pyg.LightGCN(40, 4, 2)

    def forward(self, edge_index, edge_label_index):
        return 50 * self.net(edge_index, edge_label_index)


class ByDegree(nn.Module):
    """Its table is no larger than its graph needs."""

    def __init__(self, data):
        super().__init__()
        self.rows, self.net = nn.Embedding(int(degree(data.edge_index[1]).max()) + 1, 4), pyg.GraphSAGE(4, 8, 2, 3)

    def forward(self, x, edge_index):
        return self.net(x + self.rows(degree(edge_index[1], len(x), torch.long)), edge_index)


class Regions(nn.Module):
    """For one graph of 7 nodes at a time."""

    def __init__(self):
        super().__init__()
        self.rows, self.conv = nn.Parameter(torch.randn(7, 4)), pyg.SAGEConv(4, 3)

    def forward(self, x, edge_index, batch):
        x = x + self.rows[torch.arange(len(x), device=x.device)]
        return pyg.global_mean_pool(self.conv(x, edge_index), batch)


def _links():
    data = copy.copy(node_graph(edges=40))
    del data.y
    data.edge_label_index, data.edge_label = torch.tensor([[0, 1, 2], [5, 6, 7]]), torch.tensor([1.0, 0, 1])
    return data


_TWO_HOPS = {"index": 1, "adapter": ModelAdapter(num_hops=2)}
WITH_TABLES = {
    "position": lambda: (ByPosition(), node_graph(edges=40), _TWO_HOPS),
    "LightGCN": lambda: (Light(), _links(), _TWO_HOPS),
    "degree": lambda: (ByDegree(node_graph(edges=40)), node_graph(edges=40), {"index": 1}),
    "regions": lambda: (Regions(), batch_of(1, nodes=7), {}),
}
"""A model whose table a test graph overruns, its graph, and the options for scoring it."""


class Wide(nn.Module):
    """Large enough for a GPU's matrix units, and for the order of its sums to show."""

    def __init__(self, reads_edges=True, reads_features=True, coupling=0.0):
        super().__init__()
        self.net, self.head = pyg.GraphSAGE(4, 256, 2), nn.Linear(256, 3)
        self.reads_edges, self.reads_features, self.coupling = reads_edges, reads_features, coupling

    def forward(self, x, edge_index, batch):
        x = x - self.coupling * x.mean(0) if self.reads_features else torch.ones_like(x)
        rows = self.net(x, edge_index if self.reads_edges else edge_index[:, :0])
        return self.head(pyg.global_add_pool(rows, batch)) / 5


class Convolved(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GraphConv(4, 512)
        self.head = nn.Sequential(
            nn.Conv1d(64, 128, 3), nn.ReLU(), nn.Conv1d(128, 128, 3), nn.Flatten(), nn.Linear(512, 3)
        )

    def forward(self, x, edge_index, batch):
        return 10 * self.head(pyg.global_mean_pool(self.conv(x, edge_index), batch).view(-1, 64, 8))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.pool, self.head = pyg.GCNConv(4, 8), pyg.Set2Set(8, 2), nn.Linear(16, 3)

    def forward(self, x, edge_index, batch):
        return 5 * self.head(self.pool(self.conv(x, edge_index), batch))


def _ones(rows, *shape):
    return torch.ones(shape, device=rows.device)


def _attended(rows):
    weights = _ones(rows, 24, 8) / 8, _ones(rows, 24), None, None, False, 0.0, _ones(rows, 8, 8), _ones(rows, 8)
    return F.multi_head_attention_forward(rows, rows, rows, 8, 2, *weights)[0]


UNDER_AUTOCAST = {
    "layer_norm": lambda h: F.layer_norm(h, (8,), _ones(h, 8), _ones(h, 8)),
    "group_norm": lambda h: F.group_norm(h, 2),
    "rms_norm": lambda h: F.rms_norm(h, (8,)),
    "batch_norm": lambda h: F.batch_norm(h, None, None, _ones(h, 8), _ones(h, 8), True),
    "softmax": lambda h: h.softmax(1),
    "log_softmax": lambda h: F.log_softmax(h, 1),
    "softmin": lambda h: F.softmin(h, 1),
    "sum": lambda h: h.sum(1),
    "norm": lambda h: h.norm(dim=1),
    "normalize": F.normalize,
    "cosine_similarity": lambda h: F.cosine_similarity(h, h.flip(0)),
    "cdist": lambda h: torch.cdist(h, h + 1),
    "cdist by a product": lambda h: torch.cdist(h.repeat(5, 1), h + 1),
    "dist": lambda h: torch.dist(h, h + 1),
    "linear": lambda h: F.linear(h.float(), _ones(h, 8, 8), _ones(h, 8)),
    "matmul": lambda h: h @ _ones(h, 8, 8),
    "addmm": lambda h: torch.addmm(_ones(h, 8), h.float(), _ones(h, 8, 8)),
    "einsum": lambda h: torch.einsum("ij,j->ij", h, _ones(h, 8)),
    "tensordot": lambda h: torch.tensordot(h.float(), _ones(h, 8, 8), 1),
    "conv1d": lambda h: F.conv1d(h.unsqueeze(1).float(), _ones(h, 2, 1, 3), _ones(h, 2)),
    "attention": lambda h: F.scaled_dot_product_attention(*[h.float().view(1, 1, -1, 8)] * 3),
    "multi_head_attention": _attended,
    "mse_loss": lambda h: F.mse_loss(h, h.float() + 1),
}
"""Functions of ``[rows, 8]``."""


def stacked_and_in_turn(function, device):
    """What the function gives under bfloat16 autocast for two members' rows."""

    def ruled(rows):
        with StackedRules(2):
            return function(rows)

    rows = torch.rand(2, 6, 8).to(device, torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        return torch.vmap(ruled)(rows), torch.stack([function(own) for own in rows])
