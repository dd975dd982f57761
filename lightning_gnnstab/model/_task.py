"""What a model's output means. Everything that decides, follows or compares outputs asks a task."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor


class Task(Protocol):
    """``raw`` is what a model returns, ``[rows, columns]``. ``outputs`` is the same in the task's own form."""

    def check(self, raw: Tensor) -> None:
        """Raise or warn if the values are not on the scale that the task expects."""

    def read(self, raw: Tensor) -> Tensor:
        """The outputs, with one row for each of ``raw``."""

    def read_labels(self, y: Tensor, shape: Sequence[int], ignore_index: int | None, name: str) -> Tensor:
        """``[rows, labels]`` for a raw output of this shape, with a mark where one is missing."""

    def is_labelled(self, labels: Tensor) -> Tensor:
        """Where they do not have that mark."""

    def values(self, outputs: Tensor) -> Tensor:
        """``[rows, labels, classes]``: what results keep, which is probabilities or one value for each label."""

    def average(self, outputs: Tensor) -> Tensor:
        """The outputs of an ensemble that averages the values of the models along the first dimension."""

    def mismatch(self, outputs: Tensor, goals: Tensor, temperature: float) -> Tensor:
        """``[rows, labels]``: what a student lowers in order to give the outputs ``goals``; 0 where it does."""


class ExplainableTask(Task, Protocol):
    """A task whose decision for a row can be followed under perturbations."""

    def decide(self, outputs: Tensor) -> Tensor:
        """``[rows, labels]``: the decision that a user ships."""

    def followed(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: the value whose change a score measures."""

    def loss(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: what an explainer lowers in order to keep the decisions."""

    def evidence(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: the unbounded output for the decisions, whose gradient explainers read."""

    def strength(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: the log-odds of the decisions, which do not saturate as a probability does; or the values."""

    def margin(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: how far the decisions are from changing; -inf once one has."""

    def divergence(self, outputs: Tensor, intact: Tensor) -> Tensor:
        """``[rows]``: ``KL(outputs || intact)``; NaN where outputs are no distributions."""

    def agree(self, found: Tensor, expected: Tensor, tolerance: float) -> bool:
        """Whether two outputs differ by rounding alone."""
