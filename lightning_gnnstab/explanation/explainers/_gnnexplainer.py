"""GNNExplainer for a whole batch, equal to PyG's on each graph alone."""

import torch
from torch import Tensor

from ..._checks import check_count
from ...numerics import derive, mix, segment_sum, uniform
from ..engine import ExplainedBatch
from ._base import BatchedExplainer
from ._probes import MaskedModel, binary_entropy


class GNNExplainer(BatchedExplainer):
    """A mask optimised for each graph (Ying et al. 2019, https://arxiv.org/abs/1903.03894).

    The arguments and their defaults are PyG's. Edges that the prediction does not depend on get 0.

    Args:
        epochs: Steps of the optimisation.
        lr: Adam's learning rate.
        edge_size: The weight of the mask's sum in the loss.
        edge_ent: The weight of its mean entropy.
    """

    def __init__(self, epochs: int = 100, lr: float = 0.01, edge_size: float = 0.005, edge_ent: float = 1.0) -> None:
        super().__init__()
        check_count("epochs", epochs)
        self.epochs, self.lr, self.edge_size, self.edge_ent = epochs, lr, edge_size, edge_ent

    def _start(self, batch: ExplainedBatch, seed: int) -> Tensor:
        graphs = batch.graphs
        source, destination = graphs.edge_index
        hashes = mix(batch.hashes(derive("mask", seed))[batch.units.of_edge], (source < destination).long())
        spread = (2 / graphs.ptr.diff()).sqrt()[graphs.edge_batch]
        normal = 2**0.5 * (2 * uniform(hashes) - 1).erfinv()  # MPS has no `ndtri`
        return (normal * spread).to(batch.confidence.dtype)

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        graphs, masked = batch.graphs, MaskedModel(batch, "GNNExplainer")
        logits = self._start(batch, seed).requires_grad_()
        optimizer = torch.optim.Adam([logits], self.lr)
        used = share = torch.zeros_like(logits)  # known from the first gradient
        for epoch in range(self.epochs):
            mask = logits.sigmoid()
            # Sums over graphs, not means, keep each graph's gradient what it is alone.
            penalty = self.edge_size * used * mask + self.edge_ent * share * binary_entropy(mask)
            (logits.grad,) = torch.autograd.grad(masked.loss(mask).sum() + penalty.sum(), logits)
            optimizer.step()
            if epoch == 0:
                used = (logits.grad != 0).to(logits.dtype)
                share = used / segment_sum(used, graphs.edge_batch, len(graphs)).clamp(min=1)[graphs.edge_batch]
        return logits.sigmoid() * used
