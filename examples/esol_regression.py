"""Solubility on ESOL: by how many log units does another seed change a prediction? Needs the `chem` extra."""

import argparse
import os
from pathlib import Path

import lightning as L
import pandas as pd
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import AttentiveFP
from torch_geometric.utils import from_smiles

import lightning_gnnstab as gs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--members", type=int, default=5)
parser.add_argument("--epochs", type=int, default=60)
parser.add_argument("--molecules", type=int, help="use only so many")
args = parser.parse_args()

table = pd.read_csv(Path(os.environ.get("GNNSTAB_DATA", "data"), "Molecules", "esol.csv"))
table = table.sample(frac=1, random_state=0)[: args.molecules]
molecules = [from_smiles(smiles) for smiles in table["smiles"]]
for molecule, solubility in zip(molecules, table["measured log solubility in mols per litre"], strict=True):
    molecule.x, molecule.edge_attr, molecule.y = (
        molecule.x.float(),
        molecule.edge_attr.float(),
        torch.tensor([solubility]),
    )
tenth = len(molecules) // 10
test, val, train = molecules[: 2 * tenth], molecules[2 * tenth : 3 * tenth], molecules[3 * tenth :]

adapter = gs.ModelAdapter(task="regression", tolerance=0.5)  # half a log unit is a factor of three


def member():
    model = AttentiveFP(9, 32, 1, edge_dim=3, num_layers=2, num_timesteps=2)
    return gs.SupervisedModule(model, F.mse_loss, adapter=adapter, lr=0.005)


ensemble = gs.EnsembleModule(member, args.members, patience=15)
trainer = L.Trainer(max_epochs=args.epochs, devices=1, callbacks=[gs.DisagreementCallback(adapter=adapter)])
trainer.fit(ensemble, DataLoader(train, 64, shuffle=True), DataLoader(val, 256))

result = gs.analyze_stability(ensemble, test, adapter=adapter)
print(result.summary.to_frame().round(3))
for item in result.worst(3):
    values = f"{min(item.values):.1f} to {max(item.values):.1f}"
    print(f"{test[item.id].smiles.strip()}: measured {item.target:.1f}, predicted {values}")
