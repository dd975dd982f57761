"""DSE (Wu et al. 2022): a conditional VGAE that fills an explanation up to a whole graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from ..._checks import check_count
from ...graph import Graphs
from ...measures import class_labels
from ...numerics import segment_mean, segment_sum
from ..masks import EdgeUnits
from ..networks import MAX_GRAPHS, GCNEncoder, NodeInputs, corpus, minibatches, neighbour_sum, training_mode

_WIDTH, _BATCH_SIZE, _LEARNING_RATE, _HIDDEN_SHARE = 32, 32, 2e-4, 0.3
_PENALTY, _RECONSTRUCTION, _CONTRAST, _KL, _TEMPERATURE = 5.0, 3.0, 3.0, 1e-4, 0.1


def _both_ways(ends: Tensor) -> Tensor:
    return torch.cat([ends, ends.flip(0)], 1)


class EdgeGenerator(nn.Module):
    """Gives the odds of an edge from a subgraph and its whole graph, for ``generative_score``.

    Make it with ``fit_generator``.

    Args:
        inputs: The layer that reads the nodes' features.
    """

    def __init__(self, inputs: NodeInputs) -> None:
        super().__init__()
        self._encoder = GCNEncoder(inputs, _WIDTH // 2)
        self._decoder = nn.Sequential(nn.Linear(2 * _WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def _encode(self, graphs: Graphs, part: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
        means, log_stds = zip(*(self._encoder(graphs, _both_ways(ends)) for ends in (part, whole)), strict=True)
        return torch.cat(means, 1), torch.cat(log_stds, 1).clamp(max=5) - 3  # starts with little noise

    def _decode(self, z: Tensor, ends: Tensor) -> Tensor:
        first, second = z.index_select(0, ends[0]), z.index_select(0, ends[1])
        return self._decoder(torch.cat([first * second, (first - second).abs()], 1)).flatten()


class _Critic(nn.Module):
    def __init__(self, inputs: NodeInputs, classes: int) -> None:
        super().__init__()
        self.inputs, self.middle, self.heads = inputs, nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, classes)

    def forward(self, graphs: Graphs, ends: Tensor, weight: Tensor, label: Tensor) -> Tensor:
        edges, weight = _both_ways(ends), weight.repeat(2)
        hidden = neighbour_sum(self.inputs(graphs, graphs.batch), edges, weight).tanh()
        hidden = neighbour_sum(self.middle(hidden), edges, weight).tanh()
        return self.heads(segment_mean(hidden, graphs.batch, len(graphs))).gather(1, label.unsqueeze(1)).flatten()


def _contrastive(embedding: Tensor, label: Tensor) -> Tensor:
    unit, itself = normalize(embedding), torch.eye(len(label), dtype=torch.bool, device=label.device)
    logs = (unit @ unit.t() / _TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)
    same = (label == label.unsqueeze(1)) & ~itself
    return -((logs * same).sum(1) / same.sum(1).clamp(min=1)).mean()


def _pairs(graphs: Graphs) -> tuple[Tensor, Tensor]:
    """The edges, then about as many random non-edges, and which of them are real."""
    units, count = EdgeUnits.of(graphs, directed=False), graphs.num_nodes
    drawn = torch.rand(2, len(units), device=graphs.device) * graphs.ptr.diff()[units.graph]
    low, high = (drawn.long() + graphs.ptr[units.graph]).clamp(max=count - 1).aminmax(dim=0)
    free = (low != high) & ~torch.isin(low * count + high, units.ends[0] * count + units.ends[1])
    ends = torch.cat([units.ends, torch.stack([low, high])[:, free]], 1)
    return ends, torch.arange(ends.size(1), device=graphs.device) < len(units)


def _losses(generator: EdgeGenerator, critic: _Critic, graphs: Graphs) -> tuple[Tensor, Tensor]:
    """The generator's and the critic's."""
    label, (ends, real) = graphs.graph["y"], _pairs(graphs)
    shown = real & (torch.rand(len(real), device=real.device) >= _HIDDEN_SHARE)
    mean, log_std = generator._encode(graphs, ends[:, shown], ends[:, real])
    logits = generator._decode(mean + torch.randn_like(mean) * log_std.exp(), ends)
    truth, fake, graph = real.float(), logits.sigmoid().masked_fill(shown, 1), graphs.batch[ends[0]]

    blend = truth.lerp(fake.detach(), torch.rand(len(graphs), device=real.device)[graph]).requires_grad_()
    (slope,) = torch.autograd.grad(critic(graphs, ends, blend, label).sum(), blend, create_graph=True)
    penalty = ((segment_sum(slope.square(), graph, len(graphs)) + 1e-12).sqrt() - 1).square().mean()
    judged = critic(graphs, ends, fake, label).mean()
    missed = _RECONSTRUCTION * binary_cross_entropy_with_logits(logits, truth, reduction="sum") / max(len(truth), 1)
    contrast = _CONTRAST * _contrastive(segment_mean(mean, graphs.batch, len(graphs)), label)
    divergence = _KL * 0.5 * (mean.square() + (2 * log_std).exp() - 2 * log_std - 1).sum(1).mean()
    critic_loss = judged - critic(graphs, ends, truth, label).mean() + _PENALTY * penalty
    return -judged + missed + contrast + divergence, critic_loss


def fit_generator(
    graphs: Any,
    *,
    epochs: int = 50,
    seed: int = 0,
    num_hops: int | None = None,
    max_graphs: int = MAX_GRAPHS,
    device: torch.device | str | None = None,
) -> EdgeGenerator:
    """Train DSE's generator on graphs with one class label each.

    It learns to restore 30% hidden edges against a class-conditional critic with a gradient penalty.

    Args:
        graphs: A graph, a data set, a list, a loader, or a data module for its training graphs; with labels in ``y``.
        epochs, seed, num_hops, max_graphs, device: As for ``fit_ood``.
    Returns:
        The frozen generator, to pass as ``generator``.
    """
    check_count("epochs", epochs)
    real = corpus(graphs, max_graphs, num_hops, seed, device, labelled=True)
    if "y" not in real.graph or real.graph["y"].numel() != len(real):
        raise ValueError("`graphs` need one class label `y` each; for a node task, pass `num_hops`.")
    with training_mode(seed, real.device):
        labels = class_labels(real.graph["y"].flatten(), None, -100, "`y`") + 1  # 0: unlabelled
        real = real.with_attributes("graph", y=labels)
        generator = EdgeGenerator(NodeInputs.fitted(real, _WIDTH, True)).to(real.device, torch.float32)
        critic = _Critic(NodeInputs.fitted(real, _WIDTH, False), int(labels.max()) + 1).to(real.device, torch.float32)
        players = [list(generator.parameters()), list(critic.parameters())]
        optimizer = torch.optim.Adam([p for player in players for p in player], _LEARNING_RATE)
        for chosen in minibatches(len(real), _BATCH_SIZE, epochs, real.device):
            optimizer.zero_grad()
            for loss, player in zip(_losses(generator, critic, real.select(chosen)), players, strict=True):
                loss.backward(inputs=player, retain_graph=True)
            optimizer.step()
        optimizer.zero_grad()
    return generator.requires_grad_(False).eval()
