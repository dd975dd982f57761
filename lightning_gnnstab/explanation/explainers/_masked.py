"""Soft masks on a model's messages."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.explain.algorithm.utils import set_hetero_masks, set_masks
from torch_geometric.nn import MessagePassing

from ...graph import EDGE_TYPE, EdgeType
from ...model import dtype_of
from ..engine import ExplainedBatch
from ._probes import REMEDY, graph_layers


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
        for store in (each for each in self.data.edge_stores if batch.graphs.adjacency is not None and "adj_t" in each):
            if not batch.graphs.has_edge_index and not bool((store.adj_t == 1).all()):
                raise ValueError(f"{explainer} cannot mask an `adj_t` with weights. {REMEDY}")
            store.adj_t = store.edge_index

    def _is_our_edges(self, edges: Any) -> bool:
        return _are_in_order(edges, self.data.edge_index, self.data.num_nodes)

    @contextmanager
    def refusing_misfits(self) -> Iterator[None]:
        """PyG compares only the number of messages with the mask's, so a mask could land on the wrong edges."""

        def check(layer: MessagePassing, inputs: Any) -> None:
            if layer.explain and not self._is_our_edges(inputs[0]):
                name = next(name for name, module in model.named_modules() if module is layer)
                raise ValueError(
                    f"{self.explainer} cannot mask this model: its layer `{name}`, a {type(layer).__name__}, passes "
                    "messages along other edges than the batch's. That happens after pooling, with one relation at a "
                    f"time, and with a second or a rebuilt set of edges. {REMEDY} To leave that layer unmasked, "
                    "set its `explain = False`."
                )

        model = self.batch.caller.model
        try:
            with ExitStack() as hooks:
                for layer in () if self._is_checked else graph_layers(model, self.explainer):
                    hooks.enter_context(layer.register_propagate_forward_pre_hook(check))
                yield
            self._is_checked = True
        except AssertionError as error:
            raise ValueError(f"{self.explainer} cannot mask this model: PyG's check fails. {REMEDY}") from error

    def _set(self, mask: Tensor) -> None:
        set_masks(self.batch.caller.model, mask.index_select(0, self.order), self.data.edge_index, apply_sigmoid=False)

    def run(self, mask: Tensor, call: Callable[[Any], Tensor]) -> Tensor:
        """What ``call`` makes of the data, while each message is scaled by its edge's mask."""
        self._set(mask.to(dtype_of(self.batch.caller.model) or mask.dtype))
        with self.refusing_misfits():
            found = call(self.data)
        if torch.is_grad_enabled() and mask.requires_grad and not found.requires_grad:
            raise ValueError(f"{self.explainer} gets no gradient from this model's messages. {REMEDY}")
        return found

    def loss(self, mask: Tensor) -> Tensor:
        """``[graphs]``: the cross-entropy of the explained class, or the squared move of a value."""
        batch = self.batch
        return batch.caller.task.loss(self.run(mask, partial(batch.caller.outputs, batch.graphs)), batch.decisions)


class _TypedMasks(MaskedModel):
    """Each edge type's mask goes to the layers that a ``ModuleDict`` holds under that type, as PyG has it."""

    def _edge_lists(self) -> list[Tensor]:
        return [self.data[kind].edge_index for kind in self._kinds]

    @property
    def _kinds(self) -> tuple[EdgeType, ...]:
        assert self.batch.graphs.types is not None
        return self.batch.graphs.types.edge_types

    def _is_our_edges(self, edges: Any) -> bool:
        return any(_are_in_order(edges, ours, None) for ours in self._edge_lists())

    def _set(self, mask: Tensor) -> None:
        model, kind_of = self.batch.caller.model, self.batch.graphs.edge[EDGE_TYPE][self.order]
        masks = {kind: mask[self.order[kind_of == number]] for number, kind in enumerate(self._kinds)}
        set_hetero_masks(model, masks, dict(zip(self._kinds, self._edge_lists(), strict=True)), apply_sigmoid=False)
        if not self._is_checked and not any(layer.explain for layer in graph_layers(model, self.explainer)):
            raise NotImplementedError(
                f"{self.explainer} masks the layer of each edge type, as `to_hetero` and `HeteroConv` have them, and "
                "this model has none. Use 'occlusion' or 'saliency', or explain nodes."
            )


def masked_model(batch: ExplainedBatch, explainer: str) -> MaskedModel:
    return (MaskedModel if batch.graphs.types is None else _TypedMasks)(batch, explainer)


def _are_in_order(edges: Any, ours: Tensor, num_nodes: int | None) -> bool:
    """Whether a layer got our edges in their order, perhaps reversed or with self-loops at the end."""
    if not isinstance(edges, Tensor) or edges.layout != torch.strided:
        return False
    if torch.equal(edges, ours):
        return True
    proper = int((ours[0] != ours[1]).sum())
    same = any(torch.equal(edges[:, :proper], each[:, :proper]) for each in (ours, ours.flip(0)))
    fits = num_nodes is None or edges.size(1) in (ours.size(1), proper + num_nodes)
    return same and fits and torch.equal(*edges[:, proper:])
