"""The papers' classifiers as ordinary LightningModules. Their defaults are the papers' settings."""

from itertools import pairwise
from typing import Literal

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, elu, relu
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, GINConv, global_add_pool

from .._checks import check_choice, check_count, check_share

OptimizerName = Literal["adam", "sgd", "sgd_momentum"]


class _Classifier(LightningModule):
    def _record(self, optimizer: OptimizerName, lr: float, weight_decay: float, depth: int) -> None:
        check_choice("optimizer", optimizer, ("adam", "sgd", "sgd_momentum"))
        check_count("depth", depth)
        self.optimizer, self.lr, self.weight_decay = optimizer, lr, weight_decay

    def _outputs(self, data: Data, stage: str) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _evaluate(self, data: Data, stage: str) -> None:
        logits, y = self._outputs(data, stage)
        self.log(f"{stage}_loss", cross_entropy(logits, y), batch_size=len(y), sync_dist=True)
        self.log(f"{stage}_accuracy", (logits.argmax(1) == y).float().mean(), batch_size=len(y), sync_dist=True)

    def training_step(self, data: Data) -> Tensor:
        return cross_entropy(*self._outputs(data, "train"))

    def validation_step(self, data: Data) -> None:
        self._evaluate(data, "val")

    def test_step(self, data: Data) -> None:
        self._evaluate(data, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.optimizer == "adam":
            return torch.optim.Adam(self.parameters(), self.lr, weight_decay=self.weight_decay, fused=True)
        momentum = 0.9 if self.optimizer == "sgd_momentum" else 0.0
        return torch.optim.SGD(self.parameters(), self.lr, momentum, weight_decay=self.weight_decay)


class _NodeClassifier(_Classifier):
    convs: nn.ModuleList
    dropout: float

    def _activate(self, x: Tensor) -> Tensor:
        return relu(x)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for layer, conv in enumerate(self.convs):
            x = conv(dropout(self._activate(x) if layer else x, self.dropout, self.training), edge_index)
        return x

    def _outputs(self, data: Data, stage: str) -> tuple[Tensor, Tensor]:
        mask = data[f"{stage}_mask"]
        return self(data.x, data.edge_index)[mask], data.y[mask]


class GCN(_NodeClassifier):
    """A node classifier with dropout before every layer."""

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        width: int = 64,
        depth: int = 2,
        dropout: float = 0.6,
        optimizer: OptimizerName = "adam",
        lr: float = 0.01,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self._record(optimizer, lr, weight_decay, depth)
        check_share("dropout", dropout, allow_zero=True)
        self.dropout = dropout
        sizes = [in_channels, *[width] * (depth - 1), num_classes]
        self.convs = nn.ModuleList(GCNConv(before, after) for before, after in pairwise(sizes))


class GAT(_NodeClassifier):
    """A node classifier whose ``width`` is split over ``heads``; the output heads are averaged."""

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        width: int = 64,
        depth: int = 2,
        dropout: float = 0.6,
        heads: int = 8,
        optimizer: OptimizerName = "adam",
        lr: float = 0.01,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self._record(optimizer, lr, weight_decay, depth)
        check_share("dropout", dropout, allow_zero=True)
        if width % heads:
            raise ValueError(f"`width` must be a multiple of `heads`; got {width} and {heads}.")
        self.dropout = dropout
        *hidden, last = [in_channels, *[width] * (depth - 1)]
        self.convs = nn.ModuleList(GATConv(size, width // heads, heads, dropout=dropout) for size in hidden)
        self.convs.append(GATConv(last, num_classes, heads, concat=False, dropout=dropout))

    def _activate(self, x: Tensor) -> Tensor:
        return elu(x)


class GIN(_Classifier):
    """A graph classifier with sum pooling."""

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        width: int = 32,
        depth: int = 2,
        optimizer: OptimizerName = "adam",
        lr: float = 0.005,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self._record(optimizer, lr, weight_decay, depth)
        self.convs = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, width)))
            for size in [in_channels, *[width] * (depth - 1)]
        )
        self.head = nn.Linear(width, num_classes)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.head(global_add_pool(x, batch))

    def _outputs(self, data: Data, stage: str) -> tuple[Tensor, Tensor]:
        return self(data.x, data.edge_index, data.batch), data.y
