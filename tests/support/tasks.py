"""Models and data of regression, multi-label and ranking tasks, as users write them."""

import math

import lightning as L
import torch
from torch import nn
from torch_geometric.data import Batch, HeteroData
from torch_geometric.nn import SAGEConv, global_mean_pool

from support.graphs import graphs, node_graph


class Evaluated(L.LightningModule):
    def validation_step(self, *arguments): ...

    def test_step(self, *arguments): ...


class PropertyNet(Evaluated):
    """One value or several for each graph."""

    def __init__(self, columns=1, finish=lambda out: out):
        super().__init__()
        self.conv, self.head, self.finish = SAGEConv(4, 8), nn.Linear(8, columns), finish

    def forward(self, data):
        return self.finish(4 * self.head(global_mean_pool(self.conv(data.x, data.edge_index), data.batch))).squeeze(-1)

    def training_step(self, data):
        out = self(data).view_as(data.y)
        return (out - data.y)[~data.y.isnan()].square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class LinkNet(Evaluated):
    def __init__(self):
        super().__init__()
        self.conv = SAGEConv(4, 6)

    def forward(self, x, edge_index, edge_label_index):
        z = self.conv(x, edge_index)
        return (z[edge_label_index[0]] * z[edge_label_index[1]]).sum(-1)


class Recommender(Evaluated):
    """It scores the given links, or else every film for every user."""

    def __init__(self):
        super().__init__()
        self.user, self.film = nn.Linear(4, 6), nn.Linear(4, 6)

    def forward(self, data):
        scores = self.user(data["user"].x) @ self.film(data["film"].x).t()
        links = data["user", "likes", "film"].get("edge_label_index")
        return scores if links is None else scores[links[0], links[1]]


def labelled_graphs(labels):
    """One for each row of the labels, or without labels for a count. ``name`` is each one's id."""
    items = graphs(labels if isinstance(labels, int) else len(labels))
    for number, item in enumerate(items):
        item.y, item.name = None if isinstance(labels, int) else labels[number : number + 1], f"graph {number}"
    return items


def with_gaps(labels):
    """Every fourth label is missing, and the whole of the first three rows."""
    missing = (torch.arange(labels.numel()) % 4 == 1).view_as(labels)
    missing[:3] = True
    return labels.float().masked_fill(missing, math.nan)


def candidate_links(sources=5, destinations=8):
    """Each source with each destination, in a mixed order."""
    links = torch.cartesian_prod(torch.arange(sources), torch.arange(destinations)).t()
    return links[:, torch.randperm(links.size(1), generator=torch.Generator().manual_seed(0))]


def link_graph(links, seed=0):
    data = node_graph(seed, 12, 20)
    data.edge_label_index, data.edge_label = links, (links.sum(0) % 3 == 0).float()
    return data


def films(links=None):
    data, generator = HeteroData(), torch.Generator().manual_seed(0)
    data["user"].x, data["film"].x = torch.randn(5, 4, generator=generator), torch.randn(8, 4, generator=generator)
    data["user", "likes", "film"].edge_index = torch.tensor([[0, 0, 0, 1, 1, 2, 3], [0, 1, 2, 3, 4, 5, 6]])
    if links is not None:
        data["user", "likes", "film"].edge_label_index = links
        data["user", "likes", "film"].edge_label = (links.sum(0) % 3 == 0).float()
    return data


def sampled_films(links, batch_size):
    """As a link sampler gives them: each batch numbers its own nodes, and ``n_id`` has their ids."""
    whole, parts = films(), []
    for input_id in torch.arange(links.size(1)).split(batch_size):
        (users, source), (chosen, destination) = (ends.unique(return_inverse=True) for ends in links[:, input_id])
        part = HeteroData(user={"x": whole["user"].x[users], "n_id": users})
        part["film"].x, part["film"].n_id = whole["film"].x[chosen], chosen
        store = part["user", "likes", "film"]
        store.edge_index, store.input_id = links[:, :0], input_id
        store.edge_label_index, store.edge_label = torch.stack([source, destination]), torch.ones(len(input_id))
        parts.append(part)
    return parts


@torch.no_grad()
def outputs_of(models, data):
    data = Batch.from_data_list(data) if isinstance(data, list) else data
    inputs = (data.x, data.edge_index, data.edge_label_index) if isinstance(models[0], LinkNet) else (data,)
    return torch.stack([model(*inputs) for model in models])
