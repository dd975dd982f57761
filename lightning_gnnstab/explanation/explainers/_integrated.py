"""Integrated gradients, with the steps of the path as copies in one batch."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..._checks import check_count
from ...numerics import ranges
from ..engine import ExplainedBatch
from ._base import BatchedExplainer
from ._features import FeatureInputs
from ._masked import masked_model
from ._probes import gradient_of, in_chunks

_NAME = "IntegratedGradients"


class IntegratedGradients(BatchedExplainer):
    """Sundararajan et al. 2017, https://arxiv.org/abs/1703.01365, with Captum's Gauss-Legendre steps.

    The path starts at features of 0, for integer features at embeddings of 0, and for edges at messages of 0. A graph's
    values are signed, and sum to how far the class's logit, or a regression's output, rises along it.

    Args:
        steps: Points on the path.
    """

    def __init__(self, steps: int = 50) -> None:
        super().__init__()
        check_count("steps", steps, 1, 10_000)
        self.steps = steps

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return self._integrate(batch, batch.graphs.edge_ptr, _by_edges)

    def attribute_features(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return self._integrate(batch, batch.graphs.ptr, _by_features, batch.features.required().width)

    def _integrate(
        self, batch: ExplainedBatch, ptr: Tensor, gradient: Callable[[ExplainedBatch, Tensor], Tensor], *width: int
    ) -> Tensor:
        """``gradient`` gets copies, and for each of their rows the point on the path. ``ptr`` has each graph's rows."""
        points, weights = (batch.outputs.new_tensor(each) for each in np.polynomial.legendre.leggauss(self.steps))
        numbers = torch.arange(len(batch) * self.steps, device=ptr.device)
        graph, step, total = numbers // self.steps, numbers % self.steps, points.new_zeros(int(ptr[-1]), *width)

        def add(run: slice) -> None:
            rows, copy = ranges(ptr[graph[run]], ptr.diff()[graph[run]])
            if len(rows):
                at = step[run][copy].view(-1, *[1] * len(width))
                copies = batch.select(graph[run])
                batch.caller.check(copies.graphs)
                total.index_add_(0, rows, gradient(copies, (points[at] + 1) / 2) * weights[at] / 2)

        in_chunks(batch, graph, add, of_features=bool(width))
        return total


def _by_edges(copies: ExplainedBatch, point: Tensor) -> Tensor:
    mask, logits = point.requires_grad_(), partial(copies.caller.own_logits, copies.graphs, decisions=copies.decisions)
    return gradient_of(masked_model(copies, _NAME).run(mask, logits).sum(), mask, _NAME)


def _by_features(copies: ExplainedBatch, point: Tensor) -> Tensor:
    inputs = FeatureInputs(copies)
    scale = (inputs.full(0) + point).requires_grad_()
    logits = copies.caller.own_logits(copies.graphs, inputs.scaled(scale), copies.decisions)
    return gradient_of(logits.sum(), scale, _NAME)
