"""Node inputs and graph convolutions for our own networks."""

import torch
from torch import Tensor, nn

from ...graph import Graphs, dense
from ...numerics import gathered_sum

_DEGREES = 10


def _features(graphs: Graphs) -> Tensor:
    x = graphs.node.get("x")
    if x is None:
        return torch.ones(graphs.num_nodes, 1, device=graphs.device)
    x = x if x.layout == torch.strided else x.to_dense()
    x = x if x.dim() == 2 else x.reshape(len(x), -1)
    return x if x.dtype == torch.float32 else x.float()


class NodeInputs(nn.Module):
    """A linear map of scaled features and, if asked, an embedding of each node's degree."""

    scale: Tensor

    def __init__(self, features: int, width: int, structure: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(features, width)
        self.degrees = nn.Embedding(_DEGREES, width) if structure else None
        self.register_buffer("scale", torch.ones(features))

    @classmethod
    def fitted(cls, graphs: Graphs, width: int, structure: bool) -> "NodeInputs":
        low, high = dense(_features(graphs)).aminmax(dim=0)
        if not bool((high - low).isfinite().all()):
            raise ValueError("The node features `x` hold NaN or infinity.")
        inputs = cls(len(low), width, structure)
        inputs.scale = torch.maximum(low.abs(), high.abs()).clamp(min=1).cpu()
        return inputs

    def forward(self, graphs: Graphs, degree: Tensor) -> Tensor:
        x = _features(graphs)
        if x.size(1) != len(self.scale):
            raise ValueError(f"This was fitted on graphs with {len(self.scale)} node features; got {x.size(1)}.")
        hidden = nn.functional.linear(x, self.linear.weight / self.scale, self.linear.bias)
        return hidden if self.degrees is None else hidden + self.degrees(degree.clamp(max=_DEGREES - 1))


def neighbour_sum(values: Tensor, edge_index: Tensor, weight: Tensor | None = None) -> Tensor:
    """Each node's own value plus those of the nodes that point to it."""
    if weight is None:
        return values + gathered_sum(values, edge_index[0], edge_index[1], len(values))
    messages = values.index_select(0, edge_index[0]) * weight.unsqueeze(1)
    return values.scatter_add(0, edge_index[1].unsqueeze(1).expand_as(messages), messages)


class GCNEncoder(nn.Module):
    """Two graph convolutions that give each node a mean and a log standard deviation."""

    def __init__(self, inputs: NodeInputs, latent: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.mean, self.log_std = (nn.Linear(inputs.linear.out_features, latent) for _ in range(2))

    def hidden(self, graphs: Graphs, edge_index: Tensor) -> Tensor:
        degree = torch.bincount(edge_index[1], minlength=graphs.num_nodes)
        norm = (degree + 1.0).float().rsqrt().unsqueeze(1)
        hidden = neighbour_sum(self.inputs(graphs, degree) * norm, edge_index).relu() * norm.square()
        return neighbour_sum(hidden, edge_index) * norm

    def forward(self, graphs: Graphs, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(graphs, edge_index)
        return self.mean(hidden), self.log_std(hidden)
