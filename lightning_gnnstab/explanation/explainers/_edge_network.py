"""A small GIN that scores edges, with a set of weights for each class or for each graph."""

import torch
from torch import Tensor, nn
from torch_geometric.utils import to_dense_batch

from ...numerics import segment_mean
from ..engine import ExplainedBatch
from ..networks import NodeInputs, neighbour_sum

_WIDTH = 32
_LAYERS = [(_WIDTH, _WIDTH)] * 4 + [(2 * _WIDTH, _WIDTH), (_WIDTH, 1)]


def _linear(values: Tensor, weight: Tensor, graph: Tensor) -> Tensor:
    """``weight`` is ``[1 or graphs, inputs + 1, outputs]``, and its last row is the bias."""
    if len(weight) == 1:
        return values @ weight[0, :-1] + weight[0, -1]
    padded, real = to_dense_batch(values, graph, batch_size=len(weight))
    return torch.baddbmm(weight[:, -1:], padded, weight[:, :-1])[real]


class EdgeNetwork(nn.Module):
    """Two GIN layers and an MLP on both ends of an edge. The input layer is shared by all sets."""

    def __init__(self, batch: ExplainedBatch, sets: int) -> None:
        super().__init__()
        self.inputs = NodeInputs.fitted(batch.graphs, _WIDTH, structure=True)
        self.target = nn.Parameter(torch.randn(_WIDTH))
        self.layers = nn.ParameterList((2 * torch.rand(sets, i + 1, o) - 1) / i**0.5 for i, o in _LAYERS)
        self.to(batch.graphs.device, torch.float32)

    def forward(self, batch: ExplainedBatch, layers: list[Tensor]) -> Tensor:
        """``[units]`` logits, from ``self.layers`` or from rows of them, one for each graph."""
        graphs, units = batch.graphs, batch.edges
        hidden = self.inputs(graphs, torch.bincount(graphs.edge_index[1], minlength=graphs.num_nodes))
        targets = graphs.anchor_nodes
        if targets is not None:
            hidden = hidden.index_add(0, targets, self.target.expand(len(targets), -1))
        for inner, outer in (layers[:2], layers[2:4]):
            hidden = _linear(neighbour_sum(hidden, graphs.edge_index), inner, graphs.batch).relu()
            hidden = _linear(hidden, outer, graphs.batch).tanh()
        first, second = (hidden.index_select(0, end) for end in units.ends)
        hidden = _linear(torch.cat([first + second, first * second], 1), layers[4], units.graph).relu()
        # Centred in each graph. Otherwise training raises all masks together until no edge differs from another.
        hidden = hidden - segment_mean(hidden, units.graph, len(graphs)).index_select(0, units.graph)
        return _linear(hidden, layers[5], units.graph).flatten()
