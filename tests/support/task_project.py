"""Models and data of tasks other than argmax, as users write them. ``gnnstab study`` imports them by class path."""

import lightning as L
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv, global_mean_pool

from support.graphs import graphs, node_graph


def molecules(count, start=0, assays=False):
    """Two properties on different scales, or two assays; the second is missing for every fourth."""
    found = graphs(count, start)
    for number, graph in enumerate(found):
        means = graph.x.mean(0, keepdim=True)[:, :2]
        graph.y = (means > 0.3).float() if assays else means * torch.tensor([1.0, 10.0])
        graph.y[0, 1] = graph.y[0, 1] if number % 4 else torch.nan
    return found


def listening():
    """Five users with eight candidates each."""
    graph = node_graph(nodes=30)
    graph.edge_label_index = torch.cartesian_prod(torch.arange(5), torch.arange(20, 28)).t()
    graph.edge_label = (torch.arange(40) % 3 == 0).float()
    del graph.y, graph.train_mask, graph.val_mask, graph.test_mask
    return graph


class Properties(L.LightningModule):
    def __init__(self, lr: float = 0.05, assays: bool = False):
        super().__init__()
        self.conv, self.out, self.lr = SAGEConv(4, 8), torch.nn.Linear(8, 2), lr
        self.loss = F.binary_cross_entropy_with_logits if assays else F.l1_loss

    def forward(self, batch):
        return 4 * self.out(global_mean_pool(self.conv(batch.x, batch.edge_index).tanh(), batch.batch))

    def training_step(self, batch):
        known = ~batch.y.isnan()
        return self.loss(self(batch)[known], batch.y[known])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=batch.num_graphs)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


class Recommender(Properties):
    def forward(self, x, edge_index, edge_label_index):
        users, artists = self.conv(x, edge_index)[edge_label_index]
        return (users * artists).sum(-1)

    def training_step(self, graph):
        return F.binary_cross_entropy_with_logits(
            self(graph.x, graph.edge_index, graph.edge_label_index), graph.edge_label
        )

    def configure_optimizers(self):
        return torch.optim.Adam(self.conv.parameters(), self.lr)


class Molecules(L.LightningDataModule):
    def __init__(self, assays: bool = False, count: int = 24):
        super().__init__()
        self.train, self.val = molecules(count, 0, assays), molecules(count, 1000, assays)

    def train_dataloader(self):
        return DataLoader(self.train, 24, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 24)


class Listening(L.LightningDataModule):
    def train_dataloader(self):
        return DataLoader([listening()])

    def val_dataloader(self):
        return DataLoader([listening()])
