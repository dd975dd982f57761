"""Real graphs to train a graph model on, and the node inputs that such a model reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .._checks import check_count
from ..graph import Cropper, Graphs, batches, dense, on_device
from ..numerics import forked_rng, gathered_sum, pointers

MAX_GRAPHS = 2000
MAX_TRAINING_SIZE = 2**22
"""Nodes plus edges, after which no more training graphs are taken."""
_MAX_CROPS = 512
_DEGREES = 10


@contextmanager
def training(seed: int, device: torch.device) -> Iterator[None]:
    """Gradients on and random numbers private, whatever loop this is called from."""
    with (
        forked_rng(device, seed),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        yield


def corpus(data: Any, max_graphs: int, num_hops: int | None, seed: int, device: torch.device | str | None) -> Graphs:
    """Up to ``max_graphs`` graphs; with ``num_hops``, neighbourhoods of training nodes. ``_label`` is ``y``."""
    check_count("max_graphs", max_graphs)
    parts: list[Graphs] = []
    with training(seed, torch.device("cpu")):
        for batch in batches(data, "graphs", max_graphs):
            batch = batch if device is None else on_device(batch, torch.device(device))
            graphs = Graphs.from_data(batch, edge_keys=())
            parts.append(_essentials(graphs if num_hops is None else _neighbourhoods(graphs, num_hops)))
            enough = sum(map(len, parts)) >= (max_graphs if num_hops is None else min(max_graphs, _MAX_CROPS))
            if enough or sum(part.num_nodes + part.num_edges for part in parts) >= MAX_TRAINING_SIZE:
                break
        if not parts:
            raise ValueError("`graphs` is empty.")
        graphs = parts[0] if len(parts) == 1 else Graphs.concat(parts)
        return graphs.select(torch.randperm(len(graphs))[:max_graphs].to(graphs.device))


def _neighbourhoods(graphs: Graphs, num_hops: int) -> Graphs:
    check_count("num_hops", num_hops, 0)
    usable = graphs.node.get("train_mask", torch.ones_like(graphs.batch)).reshape(graphs.num_nodes, -1)[:, 0]
    nodes = usable.nonzero().flatten()
    nodes = nodes[torch.randperm(len(nodes))[:_MAX_CROPS].to(graphs.device)]
    cropper = Cropper(graphs, [])
    nodes = nodes[pointers(cropper.size_bound(nodes, num_hops))[:-1] < MAX_TRAINING_SIZE]
    crops = cropper.crop(nodes, num_hops, num_hops)
    crops = crops.noting("graph", y=graphs.node["y"][nodes]) if "y" in graphs.node else crops
    return crops.with_nodes(crops.node["_field"])


def _essentials(graphs: Graphs) -> Graphs:
    node = {"x": graphs.node["x"]} if "x" in graphs.node else {}
    graph = {"_label": graphs.graph["y"]} if "y" in graphs.graph else {}
    return Graphs(graphs.edge_index, graphs.batch, graphs.ptr, node, {}, graph, {})


def minibatches(count: int, size: int, epochs: int, device: torch.device) -> Iterator[Tensor]:
    for _ in range(epochs):
        yield from torch.randperm(count).to(device).split(size)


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
