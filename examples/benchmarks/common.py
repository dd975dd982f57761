"""Timing, and models as a user would write them. Nothing in the package knows these classes."""

import argparse
import ctypes
import logging
import os
import re
import statistics
import time
import warnings
from pathlib import Path

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATConv, GCNConv, GINConv, global_add_pool

import lightning_gnnstab as gs

ROOT = os.environ.get("GNNSTAB_DATA", "data")
logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="lightning.pytorch")


def device_argument(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    return parser.parse_args().device


def seconds(work):
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def medians(*works, repeats=5):
    """The sides take turns, so that a change in the machine's speed hits them all."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def first_call(work):
    """Scoring keeps samples and checks for the next call on the same batch. This one finds none."""
    return lambda **options: (gs.explanation.clear_cache(), work(**options))[1]


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def time_and_peak(work, repeats=3):
    """Seconds, and the MiB of host memory beyond what was in use. It needs Linux and glibc."""
    gs.explanation.clear_cache()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before = megabytes("VmRSS")
    (time,) = medians(first_call(work), repeats=repeats)
    return time, megabytes("VmHWM") - before


def report(name, baseline, ours):
    print(f"{name}: baseline {1000 * baseline:.1f} ms, ours {1000 * ours:.1f} ms, {baseline / ours:.1f}x", flush=True)


def trainer(device, epochs, *callbacks, logger=False, profiler=None):
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    return L.Trainer(
        accelerator=device,
        devices=1,
        max_epochs=epochs,
        callbacks=list(callbacks),
        logger=logger,
        profiler=profiler,
        num_sanity_val_steps=0,
        **quiet,
    )


def whole(graph, device):
    """A loader of one graph. It lies on the device, or else copying it would be most of a GPU's epoch."""
    return DataLoader([graph.clone().to(device)])


class NodeModel(L.LightningModule):
    def __init__(self, kind, features, classes):
        super().__init__()
        if kind == "GCN":
            self.conv1, self.conv2 = GCNConv(features, 64), GCNConv(64, classes)
        else:
            self.conv1 = GATConv(features, 8, heads=8, dropout=0.6)
            self.conv2 = GATConv(64, classes, heads=8, concat=False, dropout=0.6)

    def forward(self, x, edge_index):
        x = self.conv1(F.dropout(x, 0.6, self.training), edge_index).relu()
        return self.conv2(F.dropout(x, 0.6, self.training), edge_index)

    def loss(self, data, mask):
        return F.cross_entropy(self(data.x, data.edge_index)[mask], data.y[mask])

    def training_step(self, data):
        return self.loss(data, data.train_mask)

    def validation_step(self, data):
        self.log("val_loss", self.loss(data, data.val_mask), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


class GraphModel(L.LightningModule):
    def __init__(self, features, classes):
        super().__init__()
        self.conv1, self.conv2 = (
            GINConv(nn.Sequential(nn.Linear(size, 32), nn.ReLU(), nn.Linear(32, 32))) for size in (features, 32)
        )
        self.head = nn.Linear(32, classes)

    def forward(self, x, edge_index, batch):
        return self.head(global_add_pool(self.conv2(self.conv1(x, edge_index).relu(), edge_index).relu(), batch))

    def training_step(self, data):
        return F.cross_entropy(self(data.x, data.edge_index, data.batch), data.y)

    def validation_step(self, data):
        self.log("val_loss", self.training_step(data), batch_size=data.num_graphs)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.005)
