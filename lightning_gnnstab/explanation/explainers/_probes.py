"""Reaching into a model: its graph layers, the activations of the last one, and gradients."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from ...model import check_single_network
from ...numerics import Chunker
from ..engine import ExplainedBatch

T = TypeVar("T")
REMEDY = "Use 'saliency' or 'occlusion', or a callable of your own; scoring needs no masks."


def graph_layers(model: nn.Module, explainer: str) -> list[MessagePassing]:
    layers = [module for module in model.modules() if isinstance(module, MessagePassing)]
    if not layers:
        raise ValueError(f"{explainer} needs PyG MessagePassing layers, and {type(model).__name__} has none. {REMEDY}")
    return layers


@contextmanager
def layer_outputs(batch: ExplainedBatch, explainer: str) -> Iterator[list[Tensor]]:
    """Yield a list whose last entry is the latest node activations that a graph layer returned."""
    if batch.graphs.types is not None:
        raise NotImplementedError(
            f"{explainer} reads the last graph layer, and a heterogeneous model has one for each type of edge. Use "
            "'integrated_gradients', 'occlusion' or 'saliency'."
        )
    check_single_network(batch.caller.model, explainer, "the last graph layer")
    outputs: list[Tensor] = []

    def keep(layer: nn.Module, inputs: Any, out: Any) -> Tensor | None:
        if not isinstance(out, Tensor) or len(out) != batch.graphs.num_nodes:
            return None
        outputs[:] = [out if out.requires_grad else out.detach().requires_grad_()]
        return outputs[0].clone()  # the model may change it in place

    with ExitStack() as hooks:
        for layer in graph_layers(batch.caller.model, explainer):
            hooks.enter_context(layer.register_forward_hook(keep))
        yield outputs
    if not outputs:
        raise ValueError(f"{explainer} found no graph layer that returns one row for each node.")


def binary_entropy(p: Tensor) -> Tensor:
    return -p * (p + 1e-15).log() - (1 - p) * (1 - p + 1e-15).log()


def gradient_of(output: Tensor, inputs: Tensor, explainer: str) -> Tensor:
    gradient = torch.autograd.grad(output, inputs, allow_unused=True)[0] if output.requires_grad else None
    if gradient is None:
        raise ValueError(
            f"{explainer} gets no gradient: the model's output is detached from its node features, or computed "
            "under `no_grad`. 'occlusion' and 'cxplain' need no gradient, and any callable can be an explainer."
        )
    return gradient.to(output.dtype)


def in_chunks(batch: ExplainedBatch, graph: Tensor, work: Callable[[slice], T], *, of_features: bool) -> list[T]:
    """The results for runs of copies of the listed graphs. ``of_features`` counts their dense features too."""
    caller, graphs = batch.caller, batch.graphs
    cells = graphs.ptr.diff() * batch.features.width * of_features
    costs = graphs.sizes + cells * caller.chunk_size // caller.chunk_cells
    return Chunker(1 if caller.runs_alone or caller.ranks else caller.chunk_size).map(work, costs[graph])
