"""Regression: the outputs are taken as they are."""

import math
from collections.abc import Sequence
from dataclasses import fields
from statistics import fmean
from typing import ClassVar

import torch
from torch import Tensor
from torchmetrics.functional import mean_absolute_error

from .._checks import warn
from .._numbers import counted
from ..measures import FLIPS, RegressionTally, StabilitySummary, Sums, places_by, regression_values
from ._answers import Answers
from ._task import Measure, Task

_DEFAULT_IGNORE_INDEX = -100
_MEASURES = {
    "mae": Measure("Mean difference", "Between two models' values, in the target's unit", is_share=False),
    "rmse": Measure("Root mean square difference", "It weighs large differences more", is_share=False),
    "normalized": Measure("Normalized", "Where the mean difference lies between the bounds that the errors allow"),
    "disagreement": Measure("Disagreement", "Two models differ by more than the tolerance"),
    "stable_fraction": Measure("Stable fraction", "All models are within the tolerance of each other"),
    "error": Measure("Mean absolute error", "Against the true values, as a mean over the models", is_share=False),
}


class Regression(Task):
    """Outputs are ``[rows, targets, 1]``. The decision is the value itself, and a move either way is a failure."""

    name, column, measures = "regression", "target", _MEASURES
    options: ClassVar[tuple[str, ...]] = ("tolerance",)
    is_continuous = True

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
        room = (self.decision.tolerance or 0) - (outputs[..., 0] - decisions).abs().amax(1)
        return room if self.decision.tolerance is None else room.masked_fill(room < 0, -math.inf)

    def divergence(self, outputs: Tensor, intact: Tensor) -> Tensor:
        return torch.full_like(outputs[:, 0, 0], math.nan)

    def agree(self, found: Tensor, expected: Tensor, tolerance: float) -> bool:
        return bool((((found - expected).abs() <= tolerance * (1 + expected.abs())) | expected.isnan()).all())

    def _decided(self, values: Tensor, labels: Tensor | None, queries: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return values[..., 0], None

    def tally(self, answers: Answers) -> Sums:
        values, target = answers.decided, answers.target
        total = RegressionTally.zeros(len(values), answers.num_labels, values.device)
        for column, own in places_by(answers.columns):
            total.add(column, values[:, own], None if target is None else target[own], self.decision.tolerance)
        return vars(total) | ({} if target is None else {"labelled": total.items})

    def summarize(self, sums: Sums, *, warn: bool = False) -> StabilitySummary:
        total = RegressionTally(*(sums[field.name] for field in fields(RegressionTally)))
        return regression_values(total, "labelled" in sums, self.decision.tolerance is not None).summary(warn=warn)

    def changes(self, is_binary: bool, labelled: bool) -> list[str]:
        return ["mae"] if self.decision.tolerance is None else ["mae", *(FLIPS if labelled else FLIPS[:1])]

    def qualities(self, answers: Answers) -> list[str]:
        return [] if answers.target is None else ["error"]

    def quality(self, name: str, answers: Answers, model: int) -> float:
        """A mean over the targets."""
        assert answers.target is not None
        values, target = answers.decided[model], answers.target
        return fmean(float(mean_absolute_error(values[own], target[own])) for _, own in places_by(answers.columns))

    def groupings(self, answers: Answers) -> dict[str, Tensor]:
        if answers.labels is not None:
            return {"label": answers.labels}
        return {} if answers.target is None else {"target": answers.target}

    def subject(self, answers: Answers, names: Sequence[str]) -> str:
        if answers.labels is not None:
            return f"{self.name} of {counted(len(answers.labels.unique()), self.column)}"
        return f"{self.name} of “{names[0]}”" if len(names) == 1 else self.name

    def rule(self, is_binary: bool) -> str:
        return "" if self.decision.tolerance is None else f", where values within {self.decision.tolerance:g} agree"
