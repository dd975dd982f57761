"""The scores that take away the explanation, or all but the explanation."""

from torch import Tensor

from ...numerics import derive
from ..engine import ExplainedBatch, Outcomes, Perturbations, with_every_donor
from ._options import ScoreOptions
from ._score import Score, Setting

_DONOR_SAMPLES = 20


class Removal(Score):
    """``f(the explanation alone)_c``. It is one graph, unless the rest gets donors' features."""

    label = "Removal"
    takes: tuple[str, ...] = ("target", "drop_isolated")

    def _takes(self, options: ScoreOptions) -> tuple[str, ...]:
        return (*super()._takes(options), *(() if options.donors is None else ("num_samples", "seed")))

    def _count(self, batch: ExplainedBatch, options: ScoreOptions) -> int:
        return (options.num_samples or _DONOR_SAMPLES) if batch.perturb == "features" else 1

    def _taken_away(self, batch: ExplainedBatch) -> Tensor:
        return ~batch.explanation

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Perturbations:
        return with_every_donor(batch, self._taken_away(batch), self._count(batch, options), samples)

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        return outcomes.mean(outcomes.confidence)


class Unfaithfulness(Removal):
    """PyG's ``1 - exp(-KL)``, of the class probabilities with the explanation alone from those on the intact graph."""

    label, higher_is_better, takes = "Unfaithfulness", False, ("drop_isolated",)

    def _why_not(self, setting: Setting, options: ScoreOptions) -> str | None:
        return None if setting.predicts_classes else "it compares class probabilities; use 'fidelity_minus'"

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        return outcomes.mean(-(-outcomes.divergence).expm1())


class Fidelity(Removal):
    """The probability that is lost without the explanation (``plus``), or with it alone."""

    def __init__(self, label: str, plus: bool) -> None:
        self.label, self.plus, self.higher_is_better = label, plus, plus

    def _taken_away(self, batch: ExplainedBatch) -> Tensor:
        return batch.explanation == self.plus

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        return batch.confidence - outcomes.mean(outcomes.confidence)


class RobustFidelity(Fidelity):
    """Fidelity that changes each of those units only with the probability ``drop``."""

    num_samples = 50
    takes = (*Score.takes, "drop")

    def _count(self, batch: ExplainedBatch, options: ScoreOptions) -> int:
        return options.num_samples or self.num_samples

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Perturbations:
        dropped = batch.uniform(derive("drop", options.seed), samples) < options.drop
        return Perturbations(dropped & self._taken_away(batch))
