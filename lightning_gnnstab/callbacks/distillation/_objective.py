"""The distillation term of a step."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._checks import warn_ignored
from ...model import ModelAdapter, task_of
from ._teachers import Lesson


@dataclass(frozen=True)
class Objective:
    temperature: float
    correct_weight: float

    def check(self, adapter: ModelAdapter) -> None:
        """Once the task is known."""
        task = task_of(adapter)
        if not task.has_classes and self.temperature != 1:
            warn_ignored("temperature", f"in {task.name} the outputs are matched as they are")
        if not task.has_classes and self.correct_weight and adapter.tolerance is None:
            remedy = "Give `ModelAdapter(tolerance=...)`." if "tolerance" in task.options else "Leave it out."
            raise ValueError(f"`correct_weight` needs to know when the teacher is right in {task.name}. {remedy}")

    def of(self, lesson: Lesson, adapter: ModelAdapter) -> Tensor:
        """The mean over rows and labels; 0 without any."""
        each = task_of(adapter).mismatch(lesson.outputs, lesson.goals, self.temperature)
        if lesson.is_right is not None:
            each = torch.where(lesson.is_right, each * (1 + self.correct_weight), each)
        return each.mean() if each.numel() else each.sum()
