"""Explainers that read one backward pass. An edge gets the product of its ends' scores."""

from typing import Any

import torch
from torch import Tensor, nn

from ...graph import dense
from ...numerics import segment_mean
from ..engine import ExplainedBatch
from ._base import BatchedExplainer
from ._probes import graph_layers, layer_outputs


def _gradient(logit: Tensor, inputs: Tensor, explainer: str) -> Tensor:
    gradient = torch.autograd.grad(logit, inputs, allow_unused=True)[0] if logit.requires_grad else None
    if gradient is None:
        raise ValueError(
            f"{explainer} gets no gradient: the model's output is detached from its node features, or computed "
            "under `no_grad`."
        )
    return gradient.reshape(len(gradient), -1).to(logit.dtype)


class SA(BatchedExplainer):
    """Saliency (Baldassarre and Azizpour 2019, https://arxiv.org/abs/1905.13686).

    A node scores the squared gradient of the class's logit by its features. Where these are integers or
    missing, the input of the first graph layer takes their place.
    """

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        data = batch.to_data()
        inputs: list[Tensor] = []
        x = data.get("x")

        def watch(layer: nn.Module, args: Any, kwargs: Any) -> Any:
            if inputs:
                return None
            inputs.append((args[0] if args else kwargs["x"]).detach().requires_grad_())
            return ((inputs[0], *args[1:]), kwargs) if args else (args, kwargs | {"x": inputs[0]})

        if x is not None and x.is_floating_point():
            inputs.append(dense(x).to_dense().detach().requires_grad_())
            data.x = inputs[0]
        else:
            for layer in graph_layers(batch.caller.model, "Saliency without float features"):
                layer.register_forward_pre_hook(watch, with_kwargs=True)  # the isolation removes it
        logit = batch.logit(data).sum()
        return _gradient(logit, inputs[0], "Saliency").square().sum(1)[batch.edge_index].prod(0)


class GradCAM(BatchedExplainer):
    """Grad-CAM for graphs (Pope et al. 2019).

    A node scores ``relu(h . a)``, for its activations ``h`` at the last graph layer and the mean ``a``, over
    its graph, of the logit's gradient there.
    """

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        graphs = batch.graphs
        with layer_outputs(batch, "GradCAM") as outputs:
            logit = batch.logit(batch.to_data()).sum()
        weights = segment_mean(_gradient(logit, outputs[0], "GradCAM"), graphs.batch, len(graphs))
        return (outputs[0].flatten(1) * weights[graphs.batch]).sum(1).relu()[graphs.edge_index].prod(0)
