"""GNNExplainer for a whole batch, equal to PyG's on each graph alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._checks import check_count
from ...numerics import derive, mix, segment_sum, uniform
from ..engine import ExplainedBatch
from ._base import BatchedExplainer
from ._features import FeatureInputs
from ._masked import masked_model
from ._probes import binary_entropy, gradient_of


class GNNExplainer(BatchedExplainer):
    """A mask optimised for each graph (Ying et al. 2019, https://arxiv.org/abs/1903.03894).

    The arguments and their defaults are PyG's. What the prediction does not depend on gets 0. A mask of nodes or
    features scales the features, and for integer features their embeddings.

    Args:
        epochs: Steps of the optimisation.
        lr: Adam's learning rate.
        edge_size: The weight of the mask's sum in the loss.
        edge_ent: The weight of its mean entropy.
        node_feat_size: The weight of the mean of a mask of nodes or features.
        node_feat_ent: The weight of its mean entropy.
    """

    def __init__(
        self,
        epochs: int = 100,
        lr: float = 0.01,
        edge_size: float = 0.005,
        edge_ent: float = 1.0,
        *,
        node_feat_size: float = 1.0,
        node_feat_ent: float = 0.1,
    ) -> None:
        super().__init__()
        check_count("epochs", epochs)
        self.epochs, self.lr, self.edge_size, self.edge_ent = epochs, lr, edge_size, edge_ent
        self.node_feat_size, self.node_feat_ent = node_feat_size, node_feat_ent

    def _start(self, batch: ExplainedBatch, seed: int) -> Tensor:
        graphs, hashes = batch.graphs, batch.units.by_element(batch.hashes(derive("mask", seed)))
        spread: Tensor | float = 0.1
        if batch.on == "edges":
            hashes = mix(hashes, (graphs.edge_index[0] < graphs.edge_index[1]).long())
            spread = (2 / graphs.ptr.diff()).sqrt()[graphs.edge_batch]
        normal = 2**0.5 * (2 * uniform(hashes) - 1).erfinv()  # MPS has no `ndtri`
        return (normal * spread).to(batch.confidence.dtype)

    def _optimised(self, batch: ExplainedBatch, seed: int, loss: Callable[[Tensor], Tensor]) -> Tensor:
        logits, graph = self._start(batch, seed).requires_grad_(), batch.units.by_element(batch.units.graph)
        optimizer = torch.optim.Adam([logits], self.lr)
        used = size = entropy = torch.zeros_like(logits)  # known from the first gradient
        for epoch in range(self.epochs):
            mask = logits.sigmoid()
            # Sums over graphs, not means, keep each graph's gradient what it is alone.
            penalty = size * mask + entropy * binary_entropy(mask)
            logits.grad = gradient_of(loss(mask).sum() + penalty.sum(), logits, "GNNExplainer").to(logits)
            optimizer.step()
            if epoch == 0:
                used = (logits.grad != 0).to(logits.dtype)
                share = used / segment_sum(used.flatten(), graph.flatten(), len(batch)).clamp(min=1)[graph]
                size = self.edge_size * used if batch.on == "edges" else self.node_feat_size * share
                entropy = share * (self.edge_ent if batch.on == "edges" else self.node_feat_ent)
        return logits.sigmoid() * used

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return self._optimised(batch, seed, masked_model(batch, "GNNExplainer").loss)

    def attribute_features(self, batch: ExplainedBatch, seed: int) -> Tensor:
        inputs, graphs = FeatureInputs(batch), batch.graphs

        def loss(mask: Tensor) -> Tensor:
            by_node = mask[graphs.batch] if batch.on == "columns" else mask.view(graphs.num_nodes, -1)
            outputs = batch.caller.outputs(graphs, inputs.scaled(by_node.expand(-1, batch.features.width)))
            if not outputs.requires_grad:
                raise ValueError("GNNExplainer gets no gradient from the node features. 'occlusion' needs none.")
            return batch.caller.task.loss(outputs, batch.decisions)

        return self._optimised(batch, seed, loss)

    attribute_nodes = attribute_columns = attribute_features
