"""ReFine: a mask network for each class, then fine-tuned for each graph."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from ..._checks import check_count
from ...numerics import derive, segment_mean, segment_sum
from ..engine import ExplainedBatch
from ..networks import minibatches
from ._base import TrainedExplainer
from ._edge_network import EdgeNetwork
from ._masked import MaskedModel
from ._probes import binary_entropy, layer_outputs

_BATCH_SIZE = 64
_SIZE, _ENTROPY, _CONTRAST = 1e-4, 1e-2, 5.0


def _contrastive(embedding: Tensor, classes: Tensor) -> Tensor:
    """Low when masked graphs are alike within a class and unlike across classes."""
    unit = normalize(embedding)
    return (softplus((unit @ unit.t()).relu()) * torch.where(classes == classes.unsqueeze(1), -1, 1)).mean()


class ReFine(TrainedExplainer):
    """Wang et al. 2021, "Towards Multi-Grained Explainability for Graph Neural Networks". Call ``fit`` first.

    Args:
        epochs: Of training one mask network for each class on all graphs, with the contrastive loss.
        lr: Adam's learning rate in that training.
        steps: Of fine-tuning a copy of the class's network on each graph.
        tuning_lr: Adam's learning rate in the fine-tuning.
    """

    def __init__(self, epochs: int = 50, lr: float = 1e-3, steps: int = 50, tuning_lr: float = 1e-4) -> None:
        super().__init__(epochs)
        check_count("steps", steps, 0)
        self.lr, self.steps, self.tuning_lr = lr, steps, tuning_lr

    def _layers(self, batch: ExplainedBatch) -> list[Tensor]:
        return [layer.index_select(0, batch.decisions[:, 0]) for layer in self._network.layers]

    def _loss(self, masked: MaskedModel, layers: list[Tensor], seed: int, step: int) -> Tensor:
        batch = masked.batch
        units, noise = batch.edges, batch.uniform(derive("refine", seed), range(step, step + 1))[0]
        mask = (self._network(batch, layers) + noise.logit().float()).sigmoid()
        size = segment_sum(mask, units.graph, len(batch))
        entropy = segment_mean(binary_entropy(mask.clamp(1e-6, 1 - 1e-6)), units.graph, len(batch))
        return masked.loss(mask[units.of_edge]) + _SIZE * size + _ENTROPY * entropy

    def _fit(self, batch: ExplainedBatch, seed: int) -> None:
        self._network = EdgeNetwork(batch, batch.outputs.size(-1))
        optimizer = torch.optim.Adam(self._network.parameters(), self.lr)
        for step, chosen in enumerate(minibatches(len(batch), _BATCH_SIZE, self.epochs, batch.graphs.device)):
            part = batch.select(chosen)
            with layer_outputs(part, "ReFine") as outputs:
                loss = self._loss(MaskedModel(part, "ReFine"), self._layers(part), seed, step).mean()
            hidden, targets = outputs[0].flatten(1).float(), part.graphs.anchor_nodes
            embedding = segment_mean(hidden, part.graphs.batch, len(part)) if targets is None else hidden[targets]
            optimizer.zero_grad()
            (loss + _CONTRAST * _contrastive(embedding, part.decisions[:, 0])).backward()
            optimizer.step()

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        self._network.to(batch.graphs.device)
        masked = MaskedModel(batch, "ReFine")
        # Each graph gets weights of its own, and Adam treats each weight alone.
        layers = [layer.detach().requires_grad_() for layer in self._layers(batch)]
        # The centring leaves some gradients at zero but for rounding, which the default `eps` would turn into steps.
        optimizer = torch.optim.Adam(layers, self.tuning_lr, eps=1e-6)
        for step in range(self.steps):
            optimizer.zero_grad()
            self._loss(masked, layers, seed, step).sum().backward(inputs=layers)
            optimizer.step()
        return self._network(batch, layers).sigmoid()[batch.edges.of_edge]
