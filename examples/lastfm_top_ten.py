"""Recommending artists on LastFM: how much of a user's top ten does another seed keep?"""

import argparse
import os
from pathlib import Path

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import HeteroConv, SAGEConv

import lightning_gnnstab as gs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--members", type=int, default=5)
parser.add_argument("--epochs", type=int, default=150)
parser.add_argument("--artists", type=int, default=1000, help="the catalogue: those with the most listeners")
args = parser.parse_args()

folder = Path(os.environ.get("GNNSTAB_DATA", "data"), "LastFM")
listens, friends = (
    torch.from_numpy(np.loadtxt(folder / name, dtype=np.int64, usecols=(0, 1))).t() - 1
    for name in ("user_artist.tsv", "user_user.tsv")
)
listened = torch.zeros(*(listens.amax(1) + 1), dtype=torch.bool).index_put_(tuple(listens), torch.tensor(True))
listened = listened[:, listened.sum(0).argsort(descending=True, stable=True)[: args.artists]]  # [users, artists]
draw = torch.rand(listened.shape, generator=torch.Generator().manual_seed(0))
train, val, test = listened & (draw < 0.8), listened & (draw >= 0.8) & (draw < 0.9), listened & (draw >= 0.9)
LISTENS = ("user", "listens", "artist")


def graph(known, wanted, candidates):
    """Messages pass along the known links. The candidates are scored, and are positive if they are wanted."""
    data = HeteroData(user={"num_nodes": len(known)}, artist={"num_nodes": args.artists})
    data["user", "friend", "user"].edge_index = friends
    data[LISTENS].edge_index = known.nonzero().t()
    data["artist", "heard_by", "user"].edge_index = known.t().nonzero().t()
    data[LISTENS].edge_label_index, data[LISTENS].edge_label = candidates.nonzero().t(), wanted[candidates].float()
    return data


def with_negatives(known, wanted):
    return graph(known, wanted, wanted | (~known & (torch.rand(known.shape) < 4 * wanted.float().mean())))


def training_batch(_):
    """A new fifth of the training links is to be found from the rest."""
    hidden = train & (torch.rand(train.shape) < 0.2)
    return with_negatives(train & ~hidden, hidden)


class Recommender(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.user, self.artist = (nn.Parameter(0.1 * torch.randn(count, width)) for count in listened.shape)
        relations = [LISTENS, ("artist", "heard_by", "user"), ("user", "friend", "user")]
        self.conv = HeteroConv({relation: SAGEConv(width, width) for relation in relations})

    def forward(self, data):
        x = self.conv({"user": self.user, "artist": self.artist}, data.edge_index_dict)
        users, artists = data[LISTENS].edge_label_index
        return (x["user"] @ x["artist"].t())[users, artists]


adapter = gs.ModelAdapter(task="ranking", top_k=10)  # a link competes with the others from its source


def member():
    return gs.SupervisedModule(Recommender(), F.binary_cross_entropy_with_logits, adapter=adapter, lr=0.01)


torch.manual_seed(0)
train_loader = torch.utils.data.DataLoader(range(4), batch_size=None, collate_fn=training_batch)
ensemble = gs.EnsembleModule(member, args.members, patience=10)
L.Trainer(max_epochs=args.epochs, devices=1).fit(ensemble, train_loader, DataLoader([with_negatives(train, val)]))

# Each user's list is drawn from all artists of the catalogue that they are not known to listen to.
result = gs.analyze_stability(ensemble, graph(train, test, ~(train | val)), adapter=adapter)
print(result.summary.to_frame().round(3))
recall = (result.decisions * result.target).sum(1) / result.target.sum()
print(f"The members' lists hold {recall.min():.1%} to {recall.max():.1%} of the test links.")
