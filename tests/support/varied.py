"""A module with many settings that no plain attribute shows, and much that differs between processes and is none."""

import itertools
import os
import sys
import time
import uuid
from dataclasses import dataclass

import lightning as L
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, GraphConv, Linear, Sequential, global_mean_pool
from torchmetrics import Accuracy

import lightning_gnnstab as gs
from support.graphs import graphs

INSTANCES = itertools.count(os.getpid())


@dataclass
class Schedule:
    warm_up: int


def varied(
    dropout=0.0,
    act=F.relu,
    weights=(1.0, 1.0, 1.0),
    frozen=False,
    smoothing=0.0,
    gain=1.0,
    warm_up=5,
    max_lr=0.1,
    names=("a", "b", "c", "d"),
    needs_a_fit=False,
    lazy=True,
):
    class Varied(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.conv = Sequential("x, edge_index", [(GraphConv(4, 8), "x, edge_index -> x")])
            self.head, self.unused = MLP([8, 8, 3], dropout=dropout, norm=None), Linear(-1, 4) if lazy else None
            self.conv.requires_grad_(not frozen)
            self.head.lins[0].weight.data *= gain
            self.act, self._schedule, self.names = act, Schedule(warm_up), set(names)
            self.register_buffer("weights", torch.tensor(weights))
            self.accuracy = Accuracy("multiclass", num_classes=3)
            self.born, self.number, self.notes = time.time(), next(INSTANCES), {"id": uuid.uuid4().hex}

        def on_train_start(self):
            self.started = True

        def training_step(self, data, batch_idx):
            assert not needs_a_fit or self.started
            logits = self.head(global_mean_pool(self.act(self.conv(data.x, data.edge_index)), data.batch))
            scale = 1 + (self.current_epoch > self._schedule.warm_up)
            return scale * F.cross_entropy(logits, data.y, self.weights, label_smoothing=smoothing)

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]

    return Varied


def fit_varied(folder, seeds=2, callbacks=(), **settings):
    options = {"max_epochs": 1, "progress": False, "accelerator": "cpu", "callbacks": list(callbacks)}
    return gs.fit_seeds(varied(**settings), DataLoader(graphs(12), 3), seeds=seeds, dirpath=folder, **options)


if __name__ == "__main__":
    fit_varied(sys.argv[1])
