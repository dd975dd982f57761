"""One small model and graph for each thing that can be explained, in the styles that users write."""

from dataclasses import dataclass, field

import torch
from torch import nn
from torch_geometric.data import Batch, HeteroData
from torch_geometric.nn import GATConv, GCNConv, GraphConv, HeteroConv, HGTConv, SAGEConv, global_add_pool, to_hetero

from lightning_gnnstab import ModelAdapter
from support.graphs import graph

LIKES, LIKED, KNOWS = ("user", "likes", "film"), ("film", "rev_likes", "user"), ("user", "knows", "user")


class Pooled(nn.Module):
    def __init__(self, outputs, encoder=None):
        super().__init__()
        self.encoder, self.conv, self.head = encoder or nn.Linear(2, 6), GraphConv(6, 6), nn.Linear(6, outputs)

    def forward(self, data):
        return self.head(global_add_pool(self.conv(self.encoder(data.x), data.edge_index).tanh(), data.batch))


class AtomEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(5, 6) for _ in range(2))

    def forward(self, x):
        return sum(table(x[:, column]) for column, table in enumerate(self.tables))


class Nodes(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.first, self.second = GCNConv(2, 6), GCNConv(6, outputs)

    def forward(self, data):
        return 3 * self.second(self.first(data.x, data.edge_index).tanh(), data.edge_index)


class Links(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(2, 6)

    def forward(self, data):
        source, destination = self.conv(data.x, data.edge_index)[data.edge_label_index]
        return (source * destination).sum(1)


class TwoSages(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = SAGEConv((-1, -1), 6), SAGEConv((-1, -1), 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


class Converted(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = to_hetero(TwoSages(), audience().metadata())

    def forward(self, data):
        return 3 * self.net(data.x_dict, data.edge_index_dict)["user"]


class TypedLinks(nn.Module):
    def __init__(self):
        super().__init__()
        attention = GATConv((2, 3), 6, add_self_loops=False)
        self.conv = HeteroConv({LIKES: attention, LIKED: SAGEConv((3, 2), 6), KNOWS: GCNConv(2, 6)})

    def forward(self, data):
        x, (users, films) = self.conv(data.x_dict, data.edge_index_dict), data[LIKES].edge_label_index
        return (x["user"][users] * x["film"][films]).sum(1)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = HGTConv({"user": 2, "film": 3}, 6, audience().metadata(), heads=2), nn.Linear(6, 3)

    def forward(self, data):
        x = self.conv(data.x_dict, data.edge_index_dict)
        return 5 * self.head(sum(global_add_pool(x[kind], data[kind].batch, data.num_graphs) for kind in x))


def audience(seed=0, small=False):
    data, generator = HeteroData(), torch.Generator().manual_seed(seed)
    users, films = (3, 2) if small else (6, 4)
    data["user"].x = torch.randn(users, 2, generator=generator)
    data["film"].x = torch.randn(films, 3, generator=generator)
    likes = torch.tensor([[0, 1, 1, 2, 3, 4, 5], [0, 0, 1, 1, 2, 2, 3]])[:, : 4 if small else 7]
    knows = torch.tensor([[0, 2, 4], [1, 3, 5]])[:, : 1 if small else 3]
    data[LIKES].edge_index, data[LIKED].edge_index = likes, likes.flip(0).flip(1)
    data[KNOWS].edge_index = torch.cat([knows, knows.flip(0)], 1)
    return data


def _plain(seed, nodes=5, edges=6):
    data = graph(seed, nodes, edges)
    data.x, data.edge_attr, data.edge_truth, data.y = data.x[:, :2].clone(), None, None, None
    return data


def _coded(seed):
    data = _plain(seed)
    data.x = torch.randint(5, (5, 2), generator=torch.Generator().manual_seed(seed))
    return data


def _with_links(data, kind=None):
    """The first candidate is an edge of the graph, and the second is not."""
    store = data if kind is None else data[kind]
    store.edge_label_index = torch.cat([store.edge_index[:, :1], torch.tensor([[5], [0]])], 1)
    return data


@dataclass
class Target:
    """``rows`` are explained in each graph: nodes of the type ``kind``, or with ``links`` its candidates."""

    model: nn.Module
    graphs: list
    options: dict = field(default_factory=dict)
    rows: tuple = ()
    hops: int = 0
    kind: object = None
    links: bool = False

    def __post_init__(self):
        self.adapter = ModelAdapter(**self.options)
        self.model.eval()(self.batch())  # for the lazy layers

    def batch(self):
        return Batch.from_data_list(self.graphs)

    @property
    def arguments(self):
        return {"adapter": self.adapter} | ({"index": list(self.rows)} if self.rows else {})

    @property
    def items(self):
        return [(data, row) for data in self.graphs for row in self.rows or [None]]


def _two(make):
    return [make(1), make(2)]


TARGETS = {
    "graphs": lambda: Target(Pooled(3), _two(_plain)),
    "embedded integers": lambda: Target(Pooled(3, AtomEncoder()), _two(_coded)),
    "regression": lambda: Target(Pooled(1), _two(_plain), {"task": "regression"}),
    "one task": lambda: Target(Pooled(3), _two(_plain), {"multilabel": True, "output_index": 1}),
    "threshold": lambda: Target(Pooled(1), _two(_plain), {"threshold": 0.99}),
    "nodes": lambda: Target(Nodes(), [_plain(3, 14, 11)], rows=(0, 5), hops=2),
    "node regression": lambda: Target(Nodes(1), [_plain(3, 14, 11)], {"task": "regression"}, (0, 5), 2),
    "links": lambda: Target(Links(), [_with_links(_plain(3, 14, 11))], {}, (0, 1), 1, links=True),
    "to_hetero nodes": lambda: Target(Converted(), [audience()], {}, (0, 5), 2, "user"),
    "HeteroConv links": lambda: Target(TypedLinks(), [_with_links(audience(), LIKES)], {}, (0, 1), 1, LIKES, True),
    "HGT graphs": lambda: Target(Transformer(), _two(lambda seed: audience(seed, small=True))),
}
