"""A release's life on a graph that is served by NeighborLoader: train, record, gate, distil, and gate again.

It needs pyg-lib or torch-sparse, as the loader does.
"""

import argparse

import lightning as L
import pandas as pd
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import lightning_gnnstab as gs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=50_000)
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

# Accounts whose class follows from their neighbours' features, and from chance.
L.seed_everything(0)
size = options.nodes
x, edges = torch.randn(size, 16), torch.randint(size, (2, 10 * size))
y = (x[:, :3].index_add(0, edges[1], x[edges[0], :3]) + 2 * torch.randn(size, 3)).argmax(1)
graph = Data(x, edges, y=y)
graph.account = pd.Series([f"acct-{number:07}" for number in range(size)])  # the loader would fail on a list
train_nodes, val_nodes, test_nodes = torch.randperm(size).tensor_split([size // 2, size * 6 // 10])

train = NeighborLoader(graph, [10, 5], train_nodes, batch_size=128, shuffle=True)
val = NeighborLoader(graph, [10, 5], val_nodes, batch_size=1024)
sampled = NeighborLoader(graph, [5, 5], test_nodes, batch_size=1024, shuffle=True)
exact = NeighborLoader(graph, [-1, -1], test_nodes, batch_size=1024)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = GraphSAGE(16, 64, num_layers=2, out_channels=3)

    def forward(self, x, edge_index):
        return self.net(x, edge_index)

    def training_step(self, batch):
        return F.cross_entropy(self(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=batch.batch_size)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.005)


def trained(seed, *callbacks):
    L.seed_everything(seed)
    model = Classifier()
    L.Trainer(max_epochs=options.epochs, devices=1, callbacks=list(callbacks), enable_checkpointing=False).fit(
        model, train, val
    )
    return model


def gate(title, change):
    verdicts = gs.check_release(change, max_churn=0.06)
    print(f"{title}: {'passes' if all(verdicts) else 'fails'} with a churn of {verdicts[-1].value:.1%}.")
    print(f"    {verdicts[-1].reason or 'No sampling is in that figure.'}")
    return change


deployed = trained(1, gs.ChurnCallback())  # logs val/churn, and val/sampling_churn beside it
retrained = trained(2, gs.ChurnCallback(deployed))
distilled = trained(2, gs.DistillationCallback(deployed))

# With five neighbours of each node, the deployed model fails against its own record, and the verdict says why.
noisy = gs.record_predictions(deployed, sampled, id_key="account")
reshuffled = NeighborLoader(graph, [5, 5], test_nodes, batch_size=500)
unchanged = gate("The deployed model, sampled", gs.compare_release(deployed, noisy, reshuffled))

# With all neighbours, what changes is the model's.
gs.save_result(gs.record_predictions(deployed, exact, id_key="account"), "releases/march")
plain = gate("A retrained model", gs.compare_release(retrained, "releases/march", exact))
cured = gate("A distilled model", gs.compare_release(distilled, "releases/march", exact))
print(cured.changed().head())
