"""A shop's customers, a month apart, and a model with an embedding for each of them."""

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv

REGIONS = ["north", "=SUM(A1)", "<b>|*south*"]


def customers(month):
    """Month 0 has customers 0 to 299. Month 1 has lost the first 20, gained 60, and lists them in another order."""
    draw = torch.Generator().manual_seed(0)
    y = torch.randint(2, (360,), generator=draw)
    x = torch.randn(360, 4, generator=draw) + 1.5 * y.unsqueeze(1)
    graph = Data(x, torch.randint(360, (2, 700), generator=draw), y=y, number=torch.arange(360))
    graph.test_mask = graph.number % 3 > 0
    graph.train_mask = ~graph.test_mask
    graph = graph.subgraph(20 + torch.randperm(340, generator=draw) if month else torch.arange(300))
    graph.customer = [f"=c{number}" for number in graph.number.tolist()]
    graph.region = [REGIONS[number // 3 % 3] for number in graph.number.tolist()]
    return graph


class Customers(L.LightningDataModule):
    def __init__(self, month: int):
        super().__init__()
        self.graph = customers(month)

    def train_dataloader(self):
        return DataLoader([self.graph])

    def test_dataloader(self):
        return DataLoader([self.graph])


class Scorer(L.LightningModule):
    def __init__(self, num_customers: int = 1):
        super().__init__()
        self.save_hyperparameters()
        self.table, self.conv = nn.Embedding(num_customers, 4), SAGEConv(4, 2)
        nn.init.zeros_(self.table.weight)

    def forward(self, x, edge_index):
        return self.conv(x + self.table(torch.arange(len(x))), edge_index)

    def training_step(self, data):
        return F.cross_entropy(self(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask])

    def configure_optimizers(self):
        return torch.optim.Adam(self.conv.parameters(), 0.2)


class Reads(nn.Module):
    """Answers with an attribute of the data, so that a test sets every output."""

    def __init__(self, key, store=None):
        super().__init__()
        self.key, self.store = key, store

    def forward(self, data):
        return (data if self.store is None else data[self.store])[self.key]
