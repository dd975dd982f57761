"""LastFM as a heterogeneous graph of users and artists, and a recommender for it."""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv

LISTENS, HEARD, FRIEND = ("user", "listens", "artist"), ("artist", "rev_listens", "user"), ("user", "friend", "user")


class LastFM:
    """The catalogue is the artists with the most listeners. `train`, `val` and `test` are [users, artists] flags."""

    def __init__(self, root, artists):
        listens, self.friends = (
            torch.from_numpy(np.loadtxt(Path(root, "LastFM", name), dtype=np.int64, usecols=(0, 1))).t() - 1
            for name in ("user_artist.tsv", "user_user.tsv")
        )
        heard = torch.zeros(*(listens.amax(1) + 1), dtype=torch.bool).index_put_(tuple(listens), torch.tensor(True))
        heard = heard[:, heard.sum(0).argsort(descending=True, stable=True)[:artists]]
        draw = torch.rand(heard.shape, generator=torch.Generator().manual_seed(0))
        self.train, self.val, self.test = (
            heard & (draw < 0.8),
            heard & (draw >= 0.8) & (draw < 0.9),
            heard & (draw >= 0.9),
        )

    def graph(self, known, wanted):
        """Messages pass along the known links. The wanted ones are to be told from as many others."""
        data = HeteroData(user={"x": torch.arange(len(known))}, artist={"x": torch.arange(known.size(1))})
        data[LISTENS].edge_index, data[HEARD].edge_index = known.nonzero().t(), known.t().nonzero().t()
        data[FRIEND].edge_index = self.friends
        candidates = wanted | (~known & (torch.rand(known.shape) < wanted.float().mean()))
        data[LISTENS].edge_label_index, data[LISTENS].edge_label = candidates.nonzero().t(), wanted[candidates].float()
        return data

    def training_batch(self, _):
        """A new fifth of the training links is to be found from the rest."""
        hidden = self.train & (torch.rand(self.train.shape) < 0.2)
        return self.graph(self.train & ~hidden, hidden)


class Recommender(nn.Module):
    """A node's `x` is its id, so that it keeps its embedding when the graph is cropped."""

    def __init__(self, users, artists, width=32):
        super().__init__()
        self.user, self.artist = nn.Embedding(users, width), nn.Embedding(artists, width)
        for table in (self.user, self.artist):
            nn.init.normal_(table.weight, std=0.1)
        self.conv = HeteroConv({relation: SAGEConv(width, width) for relation in (LISTENS, HEARD, FRIEND)})

    def forward(self, data):
        x = {"user": self.user(data["user"].x), "artist": self.artist(data["artist"].x)}
        x, (users, artists) = self.conv(x, data.edge_index_dict), data[LISTENS].edge_label_index
        return (x["user"][users] * x["artist"][artists]).sum(1)
