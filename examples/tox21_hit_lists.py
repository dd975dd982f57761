"""Twelve assays of Tox21: seeds agree on most answers, but do they flag the same molecules? Needs the `chem` extra."""

import argparse
import os
from pathlib import Path

import lightning as L
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, global_add_pool
from torch_geometric.utils import from_smiles
from torch_geometric.utils.smiles import x_map
from torchmetrics.functional.classification import binary_auroc

import lightning_gnnstab as gs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--members", type=int, default=5)
parser.add_argument("--epochs", type=int, default=25)
parser.add_argument("--molecules", type=int, help="use only so many")
args = parser.parse_args()

table = pd.read_csv(Path(os.environ.get("GNNSTAB_DATA", "data"), "Molecules", "tox21.csv"))
table = table.sample(frac=1, random_state=0)[: args.molecules]
assays = list(table.columns[:12])
labels = torch.tensor(table[assays].to_numpy(), dtype=torch.float32)  # NaN where an assay was not run
molecules = [from_smiles(smiles).update({"y": y[None]}) for smiles, y in zip(table["smiles"], labels, strict=True)]
molecules = [molecule for molecule in molecules if molecule.num_nodes]  # RDKit rejects a few
tenth = len(molecules) // 10
test, val, train = molecules[: 2 * tenth], molecules[2 * tenth : 3 * tenth], molecules[3 * tenth :]


class Net(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.atoms = nn.ModuleList(nn.Embedding(len(values), width) for values in x_map.values())
        self.gnn, self.head = GIN(width, width, num_layers=2, norm="batch_norm"), nn.Linear(width, len(assays))

    def forward(self, x, edge_index, batch):
        x = sum(embedding(column) for embedding, column in zip(self.atoms, x.t(), strict=True))
        return self.head(global_add_pool(self.gnn(x, edge_index), batch))


def member():
    return gs.SupervisedModule(Net(), F.binary_cross_entropy_with_logits, lr=0.005)


ensemble = gs.EnsembleModule(member, args.members, patience=5)
L.Trainer(max_epochs=args.epochs, devices=1).fit(ensemble, DataLoader(train, 128, shuffle=True), DataLoader(val, 256))

# Each assay's threshold flags as many validation molecules as are active, on average over the members.
tuning = gs.analyze_stability(ensemble, val, stage="val")
in_assay = [tuning.labels == assay for assay in range(len(assays))]
thresholds = [float(tuning.probs[:, own, 1].quantile(1 - tuning.target[own].float().mean())) for own in in_assay]

result = gs.analyze_stability(ensemble, test, adapter=gs.ModelAdapter(threshold=thresholds))
print(result.summary.to_frame().loc[["accuracy", "disagreement", "positive_overlap"]].round(3))
for assay, (name, group) in enumerate(zip(assays, result.by_class(), strict=True)):
    own = result.labels == assay
    auroc = sum(binary_auroc(probs[own, 1], result.target[own]) for probs in result.probs) / args.members
    changed, shared = (group.summary[measure].mean for measure in ("disagreement", "positive_overlap"))
    print(f"{name:14} AUROC {auroc:.2f}, {changed:.1%} of answers differ, hit lists overlap by {shared:.2f}")
