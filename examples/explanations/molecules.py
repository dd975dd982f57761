"""Benzene and Mutagenicity with their true atoms, ESOL, and models for them. Needs the `chem` extra."""

from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from rdkit import Chem
from torch import nn
from torch_geometric.nn import GINEConv, global_add_pool
from torch_geometric.utils import from_smiles
from torch_geometric.utils.smiles import e_map, x_map
from training import ROOT, trained

import lightning_gnnstab as gs

WIDTH = 32


def benzene(count=4000):
    """The features are nine columns of integers for an atom and three for a bond. The truth is the rings' atoms."""
    ring, molecules = Chem.MolFromSmarts("c1ccccc1"), []
    for row in pd.read_csv(Path(ROOT, "Molecules", "benzene.csv"))[:count].itertuples():
        molecule = from_smiles(row.smiles)
        atoms = [atom for match in Chem.MolFromSmiles(row.smiles).GetSubstructMatches(ring) for atom in match]
        molecule.y = torch.tensor([row.label])
        molecule.node_truth = torch.isin(torch.arange(molecule.num_nodes), torch.tensor(atoms))
        molecules.append(molecule)
    return molecules


def mutagenicity():
    """The features are one-hot. The truth is the atoms of the NO2 and NH2 groups of mutagens."""
    molecules = gs.zoo.graph_dataset("Mutagenicity", ROOT)
    for molecule in molecules:
        molecule.node_truth = torch.isin(torch.arange(molecule.num_nodes), molecule.edge_index[:, molecule.edge_truth])
    return molecules


def esol():
    table = pd.read_csv(Path(ROOT, "Molecules", "esol.csv"))
    molecules = [from_smiles(smiles.strip()) for smiles in table["smiles"]]
    for molecule, solubility in zip(molecules, table["measured log solubility in mols per litre"], strict=True):
        molecule.y = torch.tensor([solubility])
    return molecules


class ColumnEncoder(nn.Module):
    """One embedding for each column, summed, as in OGB."""

    def __init__(self, categories):
        super().__init__()
        self.columns = nn.ModuleList(nn.Embedding(len(values), WIDTH) for values in categories.values())
        for column in self.columns:
            nn.init.xavier_uniform_(column.weight)

    def forward(self, x):
        return sum(embed(x[:, place]) for place, embed in enumerate(self.columns))


class GINE(nn.Module):
    """Three layers, sum pooling and one output."""

    def __init__(self, atoms, bonds):
        super().__init__()
        self.atoms, self.bonds, self.head = atoms, bonds, nn.Linear(WIDTH, 1)
        self.convs = nn.ModuleList(
            GINEConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))) for _ in range(3)
        )

    def forward(self, x, edge_index, edge_attr, batch):
        x, bonds = self.atoms(x), self.bonds(edge_attr)
        for conv in self.convs:
            x = conv(x, edge_index, bonds).relu()
        return self.head(global_add_pool(x, batch))


def data_and_models(name, args):
    """The data, split 80/10/10, and a model for each seed."""
    read, epochs = {"Benzene": (benzene, 15), "Mutagenicity": (mutagenicity, 50), "ESOL": (esol, 100)}[name]

    def member():
        if name == "Mutagenicity":
            model = GINE(nn.Linear(14, WIDTH), nn.Linear(3, WIDTH))
        else:
            model = GINE(ColumnEncoder(x_map), ColumnEncoder(e_map))
        if name == "ESOL":
            return gs.SupervisedModule(model, F.mse_loss, adapter=gs.ModelAdapter(task="regression"), lr=0.003)
        return gs.SupervisedModule(model, F.binary_cross_entropy_with_logits, lr=0.003)

    data = gs.zoo.GraphDataModule(read())
    return data, trained(name, member, epochs, args, data)
