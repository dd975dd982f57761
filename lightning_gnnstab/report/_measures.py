"""Each task's measures as the page writes them."""

import math
from dataclasses import dataclass

from .. import tasks
from ..numerics import Estimate
from ..stability import Decision, StabilityResult
from ._words import interval, number, percent


@dataclass(frozen=True)
class Measure(tasks.Measure):
    def write(self, value: float) -> str:
        return percent(value) if self.is_share else number(value)

    def interval(self, estimate: Estimate) -> str:
        return interval(estimate, self.is_share)

    def deviation(self, estimate: Estimate) -> str:
        return "" if math.isnan(estimate.std) else self.write(estimate.std)


def measures_for(decision: Decision, answers: tasks.Answers | None = None) -> dict[str, Measure]:
    return {key: Measure(**vars(words)) for key, words in tasks.task_for(decision).words(answers).items()}


def measures_of(stability: StabilityResult) -> dict[str, Measure]:
    return measures_for(stability.decision, stability._answers)
