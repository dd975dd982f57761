"""The distillation term of a step."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._checks import warn_ignored
from ...model import ModelAdapter, classification_of, task_of
from ._labels import training_labels
from ._teachers import Lesson


@dataclass(frozen=True)
class Objective:
    temperature: float
    correct_weight: float

    def check(self, adapter: ModelAdapter) -> None:
        """Once the task is known."""
        if adapter.task != "classification" and self.temperature != 1:
            warn_ignored("temperature", f"in {adapter.task} the outputs are matched as they are")
        if adapter.task != "classification" and self.correct_weight and adapter.tolerance is None:
            remedy = "Give `ModelAdapter(tolerance=...)`." if adapter.task == "regression" else "Leave it out."
            raise ValueError(f"`correct_weight` needs to know when the teacher is right in {adapter.task}. {remedy}")

    def of(self, lesson: Lesson, adapter: ModelAdapter) -> Tensor:
        """The mean over rows and labels; 0 without any."""
        each = task_of(adapter).mismatch(lesson.outputs, lesson.goals, self.temperature)
        if lesson.labelled is not None:
            is_right = _is_right(lesson.goals, training_labels(lesson.labelled), lesson.teacher_adapter)
            each = torch.where(is_right, each * (1 + self.correct_weight), each)
        return each.mean() if each.numel() else each.sum()


def _is_right(goals: Tensor, labels: Tensor, adapter: ModelAdapter) -> Tensor:
    """Never where the label is missing."""
    if adapter.tolerance is not None:
        return (goals.squeeze(-1) - labels).abs() <= adapter.tolerance
    return classification_of(adapter).decide(goals) == labels
