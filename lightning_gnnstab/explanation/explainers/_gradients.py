"""Explainers that read one backward pass. An edge gets the product of its ends' scores."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric.nn import MessagePassing

from ...graph import Borrowed, Uses, dense, is_wide
from ...model import check_single_network
from ...numerics import segment_mean, wide_float
from ..engine import ExplainedBatch
from ._base import BatchedExplainer
from ._features import FeatureInputs
from ._probes import gradient_of, layer_outputs


class SA(BatchedExplainer):
    """Saliency (Baldassarre and Azizpour 2019, https://arxiv.org/abs/1905.13686).

    A node scores the squared gradient of the class's logit by its features. Where these are integers or
    missing, the input of the first graph layer takes their place, or without such layers the first output that has a
    row for each node. A single integer feature scores the squared gradient by the scale of its embedding.
    """

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return self.attribute_nodes(batch, seed)[batch.edge_index].prod(0)

    def attribute_features(self, batch: ExplainedBatch, seed: int) -> Tensor:
        inputs = FeatureInputs(batch)
        step = inputs.full(0).requires_grad_()
        return gradient_of(batch.logit(inputs.nudged(step)).sum(), step, "Saliency").square()

    def attribute_nodes(self, batch: ExplainedBatch, seed: int) -> Tensor:
        if batch.graphs.types is not None or batch.features.key is not None:
            return super().attribute_nodes(batch, seed)
        data = batch.to_data()
        inputs: list[Tensor] = []
        x = data.get("x")
        if is_wide(x) and (found := _by_products(batch)) is not None:
            return found

        def watch(layer: nn.Module, args: Any, kwargs: Any) -> Any:
            if inputs:
                return None
            inputs.append((args[0] if args else kwargs["x"]).detach().requires_grad_())
            return ((inputs[0], *args[1:]), kwargs) if args else (args, kwargs | {"x": inputs[0]})

        def watch_output(module: nn.Module, args: Any, out: Any) -> Tensor | None:
            if inputs or not isinstance(out, Tensor) or not out.is_floating_point() or len(out) != data.num_nodes:
                return None
            inputs.append(out.detach().requires_grad_())
            return inputs[0].clone()

        modules = [module for module in batch.caller.model.modules() if not isinstance(module, torch.jit.ScriptModule)]
        layers = [module for module in modules if isinstance(module, MessagePassing)]
        if x is not None and x.is_floating_point():
            inputs.append(dense(x).to_dense().detach().requires_grad_())
            data.x = inputs[0]
        else:  # the isolation removes these hooks
            check_single_network(batch.caller.model, "Without float features, saliency", "the first layer")
            for layer in layers:
                layer.register_forward_pre_hook(watch, with_kwargs=True)
            for module in () if layers else modules[1:]:
                module.register_forward_hook(watch_output)
        logit = batch.logit(data).sum()
        if not inputs:
            raise ValueError(
                "Saliency finds no float `x`, and no layer with a row for each node. 'occlusion' and 'cxplain' need "
                "neither, and any callable can be an explainer."
            )
        return gradient_of(logit, inputs[0], "Saliency").reshape(len(inputs[0]), -1).square().sum(1)


def _by_products(batch: ExplainedBatch) -> Tensor | None:
    """Saliency without the wide gradient, if the model only multiplies ``x`` by weights: ``|gW|² = g (W Wᵀ) gᵀ``."""
    data, uses = batch.to_data(), Uses()
    data.x = Borrowed.of(data.x, uses)
    with suppress(RuntimeError, TypeError):  # any fault of the model shows again on ordinary features
        logit = batch.logit(data).sum()
        if uses.only_products and uses.products and logit.requires_grad:
            weights, steps = zip(*uses.products, strict=True)
            wide = wide_float(logit.device)
            gradient, weight = torch.cat(torch.autograd.grad(logit, steps), 1).to(wide), torch.cat(weights).to(wide)
            return (gradient @ (weight @ weight.t()) * gradient).sum(1).clamp(min=0).to(logit.dtype)
    return None


class GradCAM(BatchedExplainer):
    """Grad-CAM for graphs (Pope et al. 2019).

    A node scores ``relu(h . a)``, for its activations ``h`` at the last graph layer and the mean ``a``, over
    its graph, of the logit's gradient there; in regression the magnitude. Its features share that score in proportion
    to the magnitude of gradient times input.
    """

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return self.attribute_nodes(batch, seed)[batch.edge_index].prod(0)

    def attribute_nodes(self, batch: ExplainedBatch, seed: int) -> Tensor:
        graphs = batch.graphs
        with layer_outputs(batch, "GradCAM") as outputs:
            logit = batch.logit(batch.to_data()).sum()
        weights = segment_mean(gradient_of(logit, outputs[0], "GradCAM").flatten(1), graphs.batch, len(graphs))
        scores = (outputs[0].flatten(1) * weights[graphs.batch]).sum(1)
        return scores.abs() if batch.decisions.is_floating_point() else scores.relu()

    def attribute_features(self, batch: ExplainedBatch, seed: int) -> Tensor:
        scores, inputs = self.attribute_nodes(batch, seed), FeatureInputs(batch)
        scale = inputs.full(1).requires_grad_()
        shares = gradient_of(batch.logit(inputs.scaled(scale)).sum(), scale, "GradCAM").abs()
        return scores.unsqueeze(1) * normalize(shares, p=1, eps=torch.finfo(shares.dtype).tiny)
