"""Modules as users write them."""

import os

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GCNConv, GINEConv, GraphConv, global_add_pool


class GraphNet(L.LightningModule):
    def __init__(self, classes=3, dropout=0.3, lr=0.02, conv=GraphConv, norm=True):
        super().__init__()
        self.first, self.second, self.head = conv(4, 8), conv(8, 8), nn.Linear(8, classes)
        self.norm = nn.BatchNorm1d(8) if norm else nn.Identity()
        self.dropout, self.lr = dropout, lr

    def forward(self, x, edge_index, batch):
        x = F.dropout(self.norm(self.first(x, edge_index)).tanh(), self.dropout, self.training)
        return self.head(global_add_pool(self.second(x, edge_index).tanh(), batch))

    def loss(self, data):
        return F.cross_entropy(self(data.x.to(self.dtype), data.edge_index, data.batch), data.y)

    def training_step(self, data, batch_idx):
        loss = self.loss(data)
        self.log("train_loss", loss, batch_size=data.num_graphs)
        return loss

    def validation_step(self, data, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(data), batch_size=data.num_graphs)

    def test_step(self, data):
        self.log("test_loss", self.loss(data), batch_size=data.num_graphs)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


class Reporting(GraphNet):
    """Remembers the process that trained it."""

    def __init__(self, lr=0.02):
        super().__init__(lr=lr)
        self.register_buffer("process", torch.tensor(0))

    def on_fit_start(self):
        self.process.fill_(os.getpid())


class NodeNet(L.LightningModule):
    def __init__(self, conv=GCNConv, features=4, classes=3, dropout=0.3, **options):
        super().__init__()
        self.first, self.second = conv(features, 8, **options), conv(8, classes, **options)
        self.dropout = dropout

    def forward(self, x, edge_index):
        x = self.first(F.dropout(x, self.dropout, self.training), edge_index)
        return 3 * self.second(x.tanh(), edge_index)

    def loss(self, data, mask):
        edges = data.edge_index if "edge_index" in data else data.adj_t
        return F.cross_entropy(self(data.x, edges)[mask], data.y[mask])

    def training_step(self, data):
        return self.loss(data, data.train_mask)

    def validation_step(self, data):
        self.log("val_loss", self.loss(data, data.val_mask), batch_size=1)

    def test_step(self, data):
        self.log("test_loss", self.loss(data, data.test_mask), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class EdgeFeatureNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = GINEConv(nn.Linear(4, 8), edge_dim=2), nn.Linear(8, 3)

    def forward(self, data):
        return self.head(global_add_pool(self.conv(data.x, data.edge_index, data.edge_attr).tanh(), data.batch))


def make_trainer(*callbacks, trainer_class=L.Trainer, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults = {"accelerator": "cpu", "max_epochs": 2, "enable_checkpointing": False}
    return trainer_class(callbacks=list(callbacks), **quiet | defaults | options)


class Curves(L.Callback):
    """What was logged at each validation."""

    def __init__(self):
        self.rows = []

    def on_validation_end(self, trainer, module):
        if not trainer.sanity_checking:
            self.rows.append({key: float(value) for key, value in trainer.callback_metrics.items() if "val" in key})


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
