"""Ten GCNs on CiteSeer in one fit, with churn and disagreement in TensorBoard each epoch."""

import argparse
import os

import lightning as L
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv

import lightning_gnnstab as gs


class GCN(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = GCNConv(3703, 64), GCNConv(64, 6)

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
        return torch.optim.Adam(self.parameters(), lr=0.01)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=50)
epochs = parser.parse_args().epochs

graph = gs.zoo.node_dataset("CiteSeer", os.environ.get("GNNSTAB_DATA", "data"))
loader = DataLoader([gs.SparseFeatures()(graph)])
ensemble = gs.EnsembleModule(GCN, num_members=10, patience=40)
trainer = L.Trainer(max_epochs=epochs, devices=1, callbacks=[gs.ChurnCallback(), gs.DisagreementCallback()])
trainer.fit(ensemble, loader, loader)

result = gs.analyze_stability(ensemble, loader)
print("\n".join(gs.report.findings(result)))
print(f"tensorboard --logdir {trainer.log_dir}")
