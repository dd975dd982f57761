"""Reaching into a model: soft masks on its messages, and the activations of its last graph layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import MessagePassing

from ...model import check_single_network, dtype_of
from ..engine import ExplainedBatch

_REMEDY = "Use 'saliency', or a callable of your own; scoring needs no masks."


def graph_layers(model: nn.Module, explainer: str) -> list[MessagePassing]:
    layers = [module for module in model.modules() if isinstance(module, MessagePassing)]
    if not layers:
        raise ValueError(f"{explainer} needs PyG MessagePassing layers, and {type(model).__name__} has none. {_REMEDY}")
    return layers


@contextmanager
def layer_outputs(batch: ExplainedBatch, explainer: str) -> Iterator[list[Tensor]]:
    """Yield a list whose last entry is the latest node activations that a graph layer returned."""
    check_single_network(batch.caller.model, explainer, "the last graph layer")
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
        self.batch, self.explainer, self._is_checked = batch, explainer, False
        source, destination = batch.graphs.edge_index
        self.order = ((source == destination) * (source + 1)).argsort(stable=True)
        self.data = replace(batch.graphs.with_edges(self.order), adjacency=None).to_data()
        graph_layers(batch.caller.model, explainer)
        if batch.graphs.adjacency is not None:
            if not batch.graphs.has_edge_index and not bool((self.data.adj_t == 1).all()):
                raise ValueError(f"{explainer} cannot mask an `adj_t` with weights. {_REMEDY}")
            self.data.adj_t = self.data.edge_index

    def _is_our_edges(self, edges: Any) -> bool:
        """Whether a layer got the batch's edges in their order, perhaps reversed or with self-loops at the end."""
        if not isinstance(edges, Tensor) or edges.layout != torch.strided:
            return False
        ours = self.data.edge_index
        proper = int((ours[0] != ours[1]).sum())
        same = any(torch.equal(edges[:, :proper], each[:, :proper]) for each in (ours, ours.flip(0)))
        loops = edges[:, proper:]
        return same and edges.size(1) in (ours.size(1), proper + self.data.num_nodes) and torch.equal(*loops)

    @contextmanager
    def refusing_misfits(self) -> Iterator[None]:
        """PyG compares only the number of messages with the mask's, so a mask could land on the wrong edges."""

        def check(layer: MessagePassing, inputs: Any) -> None:
            if layer.explain and not self._is_our_edges(inputs[0]):
                name = next(name for name, module in model.named_modules() if module is layer)
                raise ValueError(
                    f"{self.explainer} cannot mask this model: its layer `{name}`, a {type(layer).__name__}, passes "
                    "messages along other edges than the batch's. That happens after pooling, with one relation at a "
                    f"time, and with a second or a rebuilt set of edges. {_REMEDY} To leave that layer unmasked, "
                    "set its `explain = False`."
                )

        model = self.batch.caller.model
        layers = () if self._is_checked else graph_layers(model, self.explainer)
        handles = [layer.register_propagate_forward_pre_hook(check) for layer in layers]
        try:
            yield
            self._is_checked = True
        except AssertionError as error:
            raise ValueError(f"{self.explainer} cannot mask this model: PyG's check fails. {_REMEDY}") from error
        finally:
            for handle in handles:
                handle.remove()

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
