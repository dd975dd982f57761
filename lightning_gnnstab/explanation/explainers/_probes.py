"""Reaching into a model: soft masks on its messages, and the activations of its last graph layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import MessagePassing

from ...model import dtype_of
from ..engine import ExplainedBatch

_REMEDY = "Use 'saliency', or a callable of your own; scoring needs no masks."


def graph_layers(model: nn.Module, explainer: str) -> list[MessagePassing]:
    layers = [module for module in model.modules() if isinstance(module, MessagePassing)]
    if not layers:
        raise ValueError(f"{explainer} needs PyG MessagePassing layers, and {type(model).__name__} has none.")
    return layers


@contextmanager
def layer_outputs(batch: ExplainedBatch, explainer: str) -> Iterator[list[Tensor]]:
    """Yield a list whose last entry is the latest node activations that a graph layer returned."""
    outputs: list[Tensor] = []

    def keep(layer: nn.Module, inputs: Any, out: Any) -> Tensor | None:
        if not isinstance(out, Tensor) or len(out) != batch.graphs.num_nodes:
            return None
        outputs[:] = [out if out.requires_grad else out.detach().requires_grad_()]
        return outputs[0].clone()  # the model may change it in place

    handles = [layer.register_forward_hook(keep) for layer in graph_layers(batch.caller.model, explainer)]
    try:
        yield outputs
    finally:
        for handle in handles:
            handle.remove()
    if not outputs:
        raise ValueError(f"{explainer} found no graph layer that returns one row for each node.")


def binary_entropy(p: Tensor) -> Tensor:
    return -p * (p + 1e-15).log() - (1 - p) * (1 - p + 1e-15).log()


class MaskedModel:
    """The graphs in the form that PyG's masks need: an edge list with its self-loops last.

    Layers that add self-loops move the existing ones there, and a mask in any other order would slip.
    """

    def __init__(self, batch: ExplainedBatch, explainer: str) -> None:
        self.batch, self.explainer = batch, explainer
        source, destination = batch.graphs.edge_index
        self.order = ((source == destination) * (source + 1)).argsort(stable=True)
        self.data = replace(batch.graphs.with_edges(self.order), adjacency=None).to_data()
        graph_layers(batch.caller.model, explainer)
        if batch.graphs.adjacency is not None:
            if not bool((self.data.adj_t == 1).all()):
                raise ValueError(f"{explainer} cannot mask an `adj_t` with weights. {_REMEDY}")
            self.data.adj_t = self.data.edge_index

    @contextmanager
    def refusing_misfits(self) -> Iterator[None]:
        try:
            yield
        except AssertionError as error:
            raise ValueError(
                f"{self.explainer} cannot mask this model: a layer passes messages along other edges than the "
                f"batch's, as RGCNConv and AttentiveFP do. {_REMEDY}"
            ) from error

    def loss(self, mask: Tensor) -> Tensor:
        """``[graphs]``: the cross-entropy of the explained class with each message scaled by its mask."""
        batch = self.batch
        model = batch.caller.model
        dtype = dtype_of(model) or mask.dtype
        set_masks(model, mask.index_select(0, self.order).to(dtype), self.data.edge_index, apply_sigmoid=False)
        with self.refusing_misfits():
            outputs = batch.caller.outputs(batch.graphs, self.data)
        if torch.is_grad_enabled() and mask.requires_grad and not outputs.requires_grad:
            raise ValueError(f"{self.explainer} gets no gradient from this model's messages. {_REMEDY}")
        return batch.caller.task.loss(outputs, batch.decisions)
