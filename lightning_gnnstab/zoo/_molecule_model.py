"""A model for the graphs of ``read_molecules``."""

from collections.abc import Iterable, Sized
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch_geometric.nn import GINEConv, global_add_pool
from torch_geometric.utils.smiles import e_map, x_map

from .._checks import check_choice, check_count
from ..model import ModelAdapter
from ..training import SupervisedModule
from ._molecules import MoleculeTask

_EMBEDDING_STD = 0.2
_TYPICAL_ATOMS = 20


class _ColumnEmbedding(nn.Module):
    """The sum of one embedding for each column of integers."""

    def __init__(self, values: Iterable[Sized], width: int) -> None:
        super().__init__()
        self.columns = nn.ModuleList(nn.Embedding(len(own), width) for own in values)
        for weight in self.parameters():
            nn.init.normal_(weight, std=_EMBEDDING_STD)

    def forward(self, features: Tensor) -> Tensor:
        first, *others = (embedding(features[:, column]) for column, embedding in enumerate(self.columns))
        return sum(others, first)


class _Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, width: int, depth: int, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.atoms, self.bonds = _ColumnEmbedding(x_map.values(), width), _ColumnEmbedding(e_map.values(), width)
        self.convs = nn.ModuleList(
            GINEConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))) for _ in range(depth)
        )
        self.head = nn.Linear(width, len(mean))
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor) -> Tensor:
        atoms, bonds = self.atoms(x), self.bonds(edge_attr)
        for conv in self.convs:
            atoms = atoms + conv(atoms, edge_index, bonds).relu()
        return self.head(global_add_pool(atoms, batch) / _TYPICAL_ATOMS) * self.std + self.mean


def _scaled_squared_error(output: Tensor, labels: Tensor, std: list[float]) -> Tensor:
    return ((output - labels) / output.new_tensor(std)).square()


class MoleculeGNN(SupervisedModule):
    """A model of molecules: embeddings of atoms and bonds, residual GINE layers, sum pooling and a linear head.

    It is called as ``model(x, edge_index, edge_attr, batch)``, on the integer features of PyG's ``from_smiles``. It
    trains with Adam, skips missing labels, and logs ``train_loss``, ``val_loss`` and ``test_loss``.
    ``MoleculeGNN(**data.model_arguments)`` fits a ``MoleculeDataModule``.

    Args:
        num_outputs: The classes, labels or targets.
        task: ``"classification"``, ``"multilabel"`` or ``"regression"``.
        width: The features of a hidden layer.
        depth: The message-passing layers.
        lr: The learning rate.
        target_mean: In regression, for each target. With ``target_std``, it lets the network learn standardized
            values, while the output stays in the labels' unit.
        target_std: The targets' standard deviations.
    """

    def __init__(
        self,
        num_outputs: int,
        task: MoleculeTask = "classification",
        width: int = 64,
        depth: int = 3,
        lr: float = 0.003,
        target_mean: list[float] | None = None,
        target_std: list[float] | None = None,
    ) -> None:
        check_choice("task", task, ("classification", "multilabel", "regression"))
        check_count("num_outputs", num_outputs, 2 if task == "classification" else 1)
        check_count("width", width)
        check_count("depth", depth)
        if task != "regression" and (target_mean or target_std):
            raise ValueError(f"`target_mean` and `target_std` belong to regression, but the task is {task}.")
        mean, std = target_mean or [0.0] * num_outputs, target_std or [1.0] * num_outputs
        if len(mean) != num_outputs or len(std) != num_outputs or min(std) <= 0:
            raise ValueError(f"`target_mean` and a positive `target_std` need {num_outputs} value(s), one per output.")
        network = _Network(width, depth, mean, std)
        if task == "regression":
            loss = partial(_scaled_squared_error, std=std)
            super().__init__(network, loss, adapter=ModelAdapter(level="graph", task="regression"), lr=lr)
        else:
            adapter = ModelAdapter(level="graph", multilabel=task == "multilabel")
            entropy = binary_cross_entropy_with_logits if task == "multilabel" else cross_entropy
            super().__init__(network, entropy, adapter=adapter, lr=lr)
        self.save_hyperparameters()
