"""The tasks whose outputs are taken as they are: regression, and the scores of a ranking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._checks import warn
from ._task import ExplainableTask

_DEFAULT_IGNORE_INDEX = -100


@dataclass(frozen=True)
class Regression(ExplainableTask):
    """Outputs are ``[rows, targets, 1]``. The decision is the value itself, and a move either way is a failure."""

    tolerance: float | None = None

    def check(self, raw: Tensor) -> None:
        """Any scale will do."""

    def read(self, raw: Tensor) -> Tensor:
        return raw.unsqueeze(-1)

    def read_labels(self, y: Tensor, shape: Sequence[int], ignore_index: int | None, name: str) -> Tensor:
        if y.numel() != math.prod(shape) or (y.dim() > 1 and len(y) != shape[0]):
            raise ValueError(
                f"{name} has shape {list(y.shape)}, which does not fit an output of shape {list(shape)}. Name the "
                "labels with `ModelAdapter(target=...)`, or one column of both with `output_index=`."
            )
        labels = y.reshape(*shape).to(torch.promote_types(y.dtype, torch.float32))
        return labels if ignore_index is None else self._without(labels, ignore_index, name)

    def _without(self, labels: Tensor, ignore_index: int, name: str) -> Tensor:
        """NaN in place of the ignore index, unless that is the default, which a measurement may equal."""
        if ignore_index != _DEFAULT_IGNORE_INDEX:
            return labels.masked_fill(labels == ignore_index, math.nan)
        if bool((labels == ignore_index).any()):
            warn(
                f"{name} holds {ignore_index}, which regression takes as a value. Mark missing labels with NaN, or "
                "confirm with `ModelAdapter(ignore_index=None)`."
            )
        return labels

    def is_labelled(self, labels: Tensor) -> Tensor:
        return ~labels.isnan()

    def values(self, outputs: Tensor) -> Tensor:
        return outputs

    def average(self, outputs: Tensor) -> Tensor:
        return outputs.mean(0)

    def mismatch(self, outputs: Tensor, goals: Tensor, temperature: float) -> Tensor:
        """The squared difference. Candidates that both mask with an infinite score agree."""
        return (outputs - goals).masked_fill(outputs == goals, 0).square().squeeze(-1)

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def followed(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``-|f(G') - f(G)|``; for several targets, its mean."""
        return 0 - (outputs[..., 0] - decisions).abs().mean(1)

    def loss(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        return (outputs[..., 0] - decisions).square().mean(1)

    def evidence(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        return outputs.sum((1, 2))

    def strength(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        return self.evidence(outputs, decisions)

    def margin(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """A decision has changed once a target has moved by more than the tolerance."""
        room = (self.tolerance or 0) - (outputs[..., 0] - decisions).abs().amax(1)
        return room if self.tolerance is None else room.masked_fill(room < 0, -math.inf)

    def divergence(self, outputs: Tensor, intact: Tensor) -> Tensor:
        return torch.full_like(outputs[:, 0, 0], math.nan)

    def agree(self, found: Tensor, expected: Tensor, tolerance: float) -> bool:
        return bool((((found - expected).abs() <= tolerance * (1 + expected.abs())) | expected.isnan()).all())


class Ranking(Regression):
    """Outputs are scores ``[rows, 1, 1]``, or ``[queries, candidates, 1]``. Labels say how relevant each is."""

    def check(self, raw: Tensor) -> None:
        if raw.size(1) == 2:
            raise ValueError(
                "A ranking needs one score for each item, and the output has two columns. If they are classes, pass "
                "their difference: `ModelAdapter(forward=lambda module, data: module(data).diff(dim=1))`."
            )

    def _without(self, labels: Tensor, ignore_index: int, name: str) -> Tensor:
        return labels.masked_fill(labels == ignore_index, math.nan)
