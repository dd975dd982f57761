"""CXPlain: a network that learns how much the loss rises without each edge."""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.utils import softmax

from ...numerics import positions, segment_sum
from ..engine import ExplainedBatch, evaluate, every_subset
from ..networks import minibatches
from ._base import TrainedExplainer
from ._edge_network import EdgeNetwork

_BATCH_SIZE = 64


def leave_one_out(batch: ExplainedBatch) -> Tensor:
    """``[units]``: ``max(0, loss(G - e) - loss(G))``, normalised to sum to 1 in each graph."""
    units, field = batch.units, batch.in_field
    graph = units.graph[field]
    without = evaluate(batch, partial(every_subset, 1), max(1, int(units.count(field).max()))).loss
    intact = batch.caller.task.loss(batch.outputs, batch.decisions)
    rise = (without[graph, positions(graph, len(batch))] - intact[graph]).clamp(min=0)
    rise = rise / segment_sum(rise, graph, len(batch)).clamp(min=1e-30)[graph]
    return rise.new_zeros(len(units)).masked_scatter(field, rise).float()


class CXPlain(TrainedExplainer):
    """A network that learns how much the loss rises without each edge. Call ``fit`` first.

    Schwab and Karlen 2019, https://arxiv.org/abs/1910.12336.

    Args:
        epochs: Passes over the training graphs.
        lr: Adam's learning rate.
    """

    def __init__(self, epochs: int = 50, lr: float = 0.005) -> None:
        super().__init__(epochs)
        self.lr = lr

    def _shares(self, batch: ExplainedBatch) -> Tensor:
        logits = self._network(batch, list(self._network.layers)).masked_fill(~batch.in_field, -1e4)
        return softmax(logits, batch.units.graph, num_nodes=len(batch))

    def _fit(self, batch: ExplainedBatch, seed: int) -> None:
        with torch.no_grad():
            goals = torch.cat(batch.giving_way(leave_one_out))
        self._network = EdgeNetwork(batch, 1)
        optimizer = torch.optim.Adam(self._network.parameters(), self.lr)
        for chosen in minibatches(len(batch), _BATCH_SIZE, self.epochs, goals.device):
            goal, shares = goals[batch.units.of_graphs(chosen)], self._shares(batch.select(chosen))
            optimizer.zero_grad()
            (-(goal * (shares + 1e-12).log()).sum() / len(chosen)).backward()  # KL, up to a constant
            optimizer.step()

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        self._network.to(batch.graphs.device)
        return self._shares(batch)[batch.edges.of_edge]
