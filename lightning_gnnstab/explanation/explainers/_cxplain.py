"""CXPlain: a network that learns how much the loss rises without each edge."""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.utils import softmax

from ...numerics import positions, segment_sum
from .._corpus import minibatches
from .._engine import run
from .._minimum import every_subset
from .._subjects import Subjects, log_confidence
from ._base import TrainedExplainer
from ._edge_network import EdgeNetwork

_BATCH_SIZE = 64


def leave_one_out(subjects: Subjects) -> Tensor:
    """``[units]``: ``max(0, loss(G - e) - loss(G))``, normalised to sum to 1 in each graph."""
    units, field = subjects.units, subjects.field
    graph = units.graph[field]
    without = run(subjects, partial(every_subset, 1), max(1, int(units.count(field).max()))).log_confidence
    intact = log_confidence(subjects.graphs.graph["_logits"], subjects.classes).mean(1)
    rise = (intact[graph] - without[graph, positions(graph, len(subjects))]).clamp(min=0)
    rise = rise / segment_sum(rise, graph, len(subjects)).clamp(min=1e-30)[graph]
    return rise.new_zeros(len(units)).masked_scatter(field, rise).float()


class CXPlain(TrainedExplainer):
    """Schwab and Karlen 2019, https://arxiv.org/abs/1910.12336. Call ``fit`` first."""

    def __init__(self, epochs: int = 50, lr: float = 0.005) -> None:
        super().__init__(epochs)
        self.lr = lr

    def _shares(self, subjects: Subjects) -> Tensor:
        logits = self._network(subjects, list(self._network.layers)).masked_fill(~subjects.field, -1e4)
        return softmax(logits, subjects.units.graph, num_nodes=len(subjects))

    def _fit(self, subjects: Subjects, seed: int) -> None:
        with torch.no_grad():
            goal = leave_one_out(subjects)[subjects.units.of_edge]
        subjects = Subjects.of(subjects.graphs.noting("edge", _goal=goal), subjects.caller)
        self._network = EdgeNetwork(subjects, 1)
        optimizer = torch.optim.Adam(self._network.parameters(), self.lr)
        for chosen in minibatches(len(subjects), _BATCH_SIZE, self.epochs, goal.device):
            batch = subjects.select(chosen)
            goal = batch.units.mean(batch.graphs.edge["_goal"])
            optimizer.zero_grad()
            (-(goal * (self._shares(batch) + 1e-12).log()).sum() / len(batch)).backward()  # KL, up to a constant
            optimizer.step()

    def _attribute(self, subjects: Subjects, seed: int) -> Tensor:
        self._network.to(subjects.graphs.device)
        return self._shares(subjects)[subjects.units.of_edge]
