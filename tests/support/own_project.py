"""A user's project in the working directory, for ``gnnstab study``."""

import importlib
import sys
from pathlib import Path

from lightning_gnnstab.cli import main

FILES = {
    "losses.py": """
import torch
import torch.nn.functional as F

WEIGHTS = [1.0, 1.0, 2.0]

def weighted(logits, y):
    return F.cross_entropy(logits, y, torch.tensor(WEIGHTS))
""",
    "project.py": """
import lightning as L
import torch
import torch.nn.functional as F
import torchmetrics
from support.graphs import graphs
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv, global_mean_pool

STEPS = []

class Net(L.LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.conv, self.temperature = SAGEConv(-1, 8), 1.0
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def setup(self, stage):
        self.head = torch.nn.Linear(8, 3)

    def forward(self, data):
        hidden = F.dropout(self.conv(data.x, data.edge_index).relu(), 0.2, self.training)
        return self.head(global_mean_pool(hidden, data.batch)) / self.temperature

    def training_step(self, data):
        from losses import weighted

        print("step", self.global_step, "\\N{MINUS SIGN}")
        with open("steps.txt", "a") as steps:
            steps.write(".")
        self.temperature += 0.5
        return weighted(self(data), data.y)

    def validation_step(self, data):
        self.log("val_accuracy", self.accuracy(self(data), data.y), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)

class Graphs(L.LightningDataModule):
    def setup(self, stage):
        self.train, self.val = torch.utils.data.random_split(graphs(12), [6, 6])
        with open("shift.txt") as shift:
            self.train[5].x[-1, -1] += float(shift.read())

    def train_dataloader(self):
        return DataLoader(self.train, 6, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 6)

    def test_dataloader(self):
        return DataLoader(graphs(6, start=50), 6)
""",
    "shift.txt": "0",
    "steps.txt": "",
}
STUDY = ["study", "--out=o", "--model=project.Net", "--data=project.Graphs", "--seeds=2", "--max_epochs=1"]
STUDY += ["--progress=false", "--explainers=[]", "--trainer={logger: false}"]


class Project:
    def __init__(self, monkeypatch):
        for name, content in FILES.items():
            Path(name).write_text(content)
        monkeypatch.syspath_prepend(Path.cwd())
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        self.forget()

    def forget(self):
        for name in ("project", "losses"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def edit(self, file, old, new):
        text = Path(file).read_text()
        assert old in text
        Path(file).write_text(text.replace(old, new))
        self.forget()

    def study(self, *flags, status=0):
        """Returns how many training steps it took."""
        Path("steps.txt").write_text("")
        assert main([*STUDY, *flags, *["--traceback"] * (not status)]) == status
        return len(Path("steps.txt").read_text())
