"""The scores that delete the explanation, or all but the explanation."""

from torch import Tensor

from ...numerics import derive
from ..engine import ExplainedBatch, Outcomes
from ._options import ScoreOptions
from ._score import Score


class Removal(Score):
    """``f(the explanation alone)_c``."""

    label = "Removal"
    takes = ("target", "drop_isolated")

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Tensor:
        return ~batch.explanation.unsqueeze(0)

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        return outcomes.confidence.mean(1)


class Fidelity(Score):
    """The probability that is lost without the explanation (``plus``), or with it alone."""

    takes: tuple[str, ...] = Removal.takes

    def __init__(self, label: str, plus: bool) -> None:
        self.label, self.plus, self.higher_is_better = label, plus, plus

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Tensor:
        return (batch.explanation == self.plus).unsqueeze(0)

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        return batch.confidence - outcomes.confidence.mean(1)


class RobustFidelity(Fidelity):
    """Fidelity that deletes each of those edges only with the probability ``drop``."""

    num_samples = 50
    takes = (*Score.takes, "drop")

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Tensor:
        dropped = batch.uniform(derive("drop", options.seed), samples) < options.drop
        return dropped & super().sample(batch, samples, options)
