"""Everything that a study found."""

import math
from dataclasses import dataclass, field

import torch
from scipy.stats import spearmanr

from ..explanation import ExplainerTable, ExplanationAgreement
from ..numerics import Estimate, estimate_mean, segment_mean
from ..stability import StabilityResult
from ._sweep import SweepResult


@dataclass(frozen=True)
class Link:
    """Whether the unstable predictions are the badly explained ones, by one measure of explanations."""

    stable: Estimate
    """Its mean over the items on which all members agree."""
    unstable: Estimate
    correlation: Estimate
    """Spearman's, of an item's instability with the measure; the interval is Fisher's."""


@dataclass(frozen=True)
class StudyResult:
    """What ``examine`` returns and the report shows. Any part may be missing."""

    title: str = "Stability report"
    stability: StabilityResult | None = None
    explainers: ExplainerTable | None = None
    agreement: ExplanationAgreement | None = None
    sweeps: list[SweepResult] = field(default_factory=list)
    flips: dict[str, float] = field(default_factory=dict)
    """Against a reference model, averaged over the members."""
    class_names: list[str] = field(default_factory=list)

    def links(self) -> dict[str, Link]:
        """For the members' mean ``score``, their mean ``lift``, and the ``overlap`` of their explanations."""
        if self.stability is None or self.agreement is None:
            return {}
        ids, item = self.stability.ids.unique(return_inverse=True)
        known = torch.isin(self.agreement.ids, ids)
        instability = segment_mean(self.stability.instability, item, len(ids))
        instability = instability[torch.searchsorted(ids, self.agreement.ids[known])]
        measures = {
            "score": self.agreement.scores.mean(0)[known],
            "lift": self.agreement.lifts.mean(0)[known],
            "overlap": self.agreement.overlap[known],
        }
        return {
            name: Link(
                estimate_mean(values[instability == 0]),
                estimate_mean(values[instability > 0]),
                _correlation(instability, values),
            )
            for name, values in measures.items()
        }


Result = StudyResult | StabilityResult | ExplainerTable | ExplanationAgreement | SweepResult


def as_study(result: Result) -> StudyResult:
    """A part of a study as a study of its own."""
    match result:
        case StudyResult():
            return result
        case StabilityResult():
            return StudyResult(stability=result)
        case ExplainerTable():
            return StudyResult(explainers=result)
        case ExplanationAgreement():
            return StudyResult(agreement=result)
        case SweepResult():
            return StudyResult(sweeps=[result])
    raise TypeError(f"`result` must be a StudyResult or a part of one; got {type(result).__name__}.")


def _correlation(first: torch.Tensor, second: torch.Tensor) -> Estimate:
    usable = ~(first + second).isnan()
    first, second = first[usable], second[usable]
    if len(first) < 4 or len(first.unique()) < 2 or len(second.unique()) < 2:
        return Estimate(math.nan)
    rho = float(spearmanr(first, second).statistic)
    centre, half = math.atanh(max(-0.999999, min(rho, 0.999999))), 1.96 * math.sqrt(1.06 / (len(first) - 3))
    return Estimate(rho, math.nan, math.tanh(centre - half), math.tanh(centre + half))
