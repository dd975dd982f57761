"""Classifiers for the papers' experiments, as ordinary LightningModules."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, elu, relu
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, GINConv, global_add_pool

from .._checks import check_choice, check_count, check_share, warn_ignored
from ..training import log_mean

OptimizerName = Literal["adam", "sgd", "sgd_momentum"]


class _Classifier(LightningModule):
    def __init__(self, depth: int, optimizer: OptimizerName, lr: float, weight_decay: float) -> None:
        super().__init__()
        check_choice("optimizer", optimizer, ("adam", "sgd", "sgd_momentum"))
        check_count("depth", depth)
        self.optimizer, self.lr, self.weight_decay = optimizer, lr, weight_decay

    def _outputs(self, data: Data, stage: str) -> tuple[Tensor, Tensor]:
        """Logits and classes. It casts ``x``, since Lightning's true precisions leave a PyG batch as it is."""
        raise NotImplementedError

    def _evaluate(self, data: Data, stage: str) -> None:
        logits, y = self._outputs(data, stage)
        log_mean(self, f"{stage}_loss", cross_entropy(logits, y), len(y))
        log_mean(self, f"{stage}_accuracy", (logits.argmax(1) == y).float().mean(), len(y))

    def training_step(self, data: Data) -> Tensor:
        """The mean cross-entropy of the classes in ``y``; for nodes, of those in ``train_mask``."""
        return cross_entropy(*self._outputs(data, "train"))

    def validation_step(self, data: Data) -> None:
        """Log ``val_loss`` and ``val_accuracy``; for nodes, of those in ``val_mask``."""
        self._evaluate(data, "val")

    def test_step(self, data: Data) -> None:
        """Log ``test_loss`` and ``test_accuracy``; for nodes, of those in ``test_mask``."""
        self._evaluate(data, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """The optimiser that ``optimizer`` names, over all parameters."""
        if self.optimizer == "adam":
            # As an option of the group, `fused` picks the same kernel. Given to Adam itself, it would also take over
            # the loss scale, and Lightning would then refuse to clip gradients in mixed precision.
            group = {"params": self.parameters(), "fused": True}
            return torch.optim.Adam([group], self.lr, weight_decay=self.weight_decay)
        momentum = 0.9 if self.optimizer == "sgd_momentum" else 0.0
        return torch.optim.SGD(self.parameters(), self.lr, momentum, weight_decay=self.weight_decay)


class _NodeClassifier(_Classifier):
    convs: nn.ModuleList
    _activation: Callable[[Tensor], Tensor]

    def __init__(self, width: int, depth: int, dropout: float, *optimization: Any) -> None:
        super().__init__(depth, *optimization)
        check_share("dropout", dropout, allow_zero=True)
        if depth == 1 and width != 64:
            warn_ignored("width", "a model of depth 1 has no hidden layer")
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """Classify every node.

        Args:
            x: ``[nodes, in_channels]``.
            edge_index: ``[2, edges]``.

        Returns:
            Logits, ``[nodes, num_classes]``.
        """
        for layer, conv in enumerate(self.convs):
            x = conv(dropout(self._activation(x) if layer else x, self.dropout, self.training), edge_index)
        return x

    def _outputs(self, data: Data, stage: str) -> tuple[Tensor, Tensor]:
        mask = data[f"{stage}_mask"]
        return self(data.x.to(self.dtype), data.edge_index)[mask], data.y[mask]


class GCN(_NodeClassifier):
    """A node classifier of graph convolutions with ReLU. The defaults are Klabunde and Lemmerich's.

    It logs ``val_loss`` and ``val_accuracy``, and the same for ``test``.

    Args:
        in_channels: The features of a node.
        num_classes: The columns of the output.
        width: The features of a hidden layer.
        depth: The message-passing layers.
        dropout: The share of features dropped before every layer.
        optimizer: ``"adam"``, ``"sgd"``, or ``"sgd_momentum"`` with a momentum of 0.9.
        lr: The learning rate.
        weight_decay: The L2 penalty.

    Example:
        >>> GCN(4, 3)(torch.ones(2, 4), torch.tensor([[0, 1], [1, 0]])).shape
        torch.Size([2, 3])
    """

    _activation = staticmethod(relu)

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
        super().__init__(width, depth, dropout, optimizer, lr, weight_decay)
        self.save_hyperparameters()
        sizes = [in_channels, *[width] * (depth - 1), num_classes]
        self.convs = nn.ModuleList(GCNConv(before, after) for before, after in pairwise(sizes))


class GAT(_NodeClassifier):
    """A node classifier of graph attention layers with ELU. The defaults are Klabunde and Lemmerich's.

    It logs ``val_loss`` and ``val_accuracy``, and the same for ``test``.

    Args:
        in_channels: The features of a node.
        num_classes: The columns of the output.
        width: The features of a hidden layer.
        depth: The message-passing layers.
        dropout: The share of features dropped before every layer, and of attention weights inside it.
        heads: Attention heads. A hidden layer splits ``width`` over them, and the output layer averages them.
        optimizer: ``"adam"``, ``"sgd"``, or ``"sgd_momentum"`` with a momentum of 0.9.
        lr: The learning rate.
        weight_decay: The L2 penalty.
    """

    _activation = staticmethod(elu)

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
        super().__init__(width, depth, dropout, optimizer, lr, weight_decay)
        self.save_hyperparameters()
        if width % heads:
            raise ValueError(f"`width` must be a multiple of `heads`; got {width} and {heads}.")
        *hidden, last = [in_channels, *[width] * (depth - 1)]
        self.convs = nn.ModuleList(GATConv(size, width // heads, heads, dropout=dropout) for size in hidden)
        self.convs.append(GATConv(last, num_classes, heads, concat=False, dropout=dropout))


class GIN(_Classifier):
    """A graph classifier of GIN layers with sum pooling and a linear head.

    It is not the architecture of Fang et al., which has BatchNorm and a two-layer head with dropout.
    It logs ``val_loss`` and ``val_accuracy``, and the same for ``test``.

    Args:
        in_channels: The features of a node.
        num_classes: The columns of the output.
        width: The features of a hidden layer.
        depth: The message-passing layers.
        optimizer: ``"adam"``, ``"sgd"``, or ``"sgd_momentum"`` with a momentum of 0.9.
        lr: The learning rate.
        weight_decay: The L2 penalty.
    """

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
        super().__init__(depth, optimizer, lr, weight_decay)
        self.save_hyperparameters()
        self.convs = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, width)))
            for size in [in_channels, *[width] * (depth - 1)]
        )
        self.head = nn.Linear(width, num_classes)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        """Classify every graph.

        Args:
            x: ``[nodes, in_channels]``.
            edge_index: ``[2, edges]``.
            batch: ``[nodes]``: the graph of each node.

        Returns:
            Logits, ``[graphs, num_classes]``.
        """
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.head(global_add_pool(x, batch))

    def _outputs(self, data: Data, stage: str) -> tuple[Tensor, Tensor]:
        return self(data.x.to(self.dtype), data.edge_index, data.batch), data.y
