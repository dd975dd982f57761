"""Everything that a study found."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from scipy.stats import spearmanr

from .._frames import Tabular
from ..explanation import ExplainerTable, ExplanationAgreement
from ..numerics import Estimate, estimate_mean, segment_mean
from ..remedies import Stabilization
from ..stability import COLLAPSED_SHARE, StabilityResult, collapsed_members, leading_measure
from ._sweep import SweepResult, estimates_frame

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Correlation:
    """Whether the unstable predictions are the badly explained ones, by one measure of explanations.

    Attributes:
        stable: The measure's mean over the items on which all members agree.
        unstable: Its mean over the other items.
        correlation: Spearman's, of an item's instability with the measure; the interval is Fisher's. NaN with
            fewer than four items, or if either side is constant.
    """

    stable: Estimate
    unstable: Estimate
    correlation: Estimate


@dataclass(frozen=True)
class Link(Correlation):
    """A ``Correlation`` under its name in release 0.1, as ``StudyResult.links`` returns it.

    Attributes:
        stable: The measure's mean over the stable items.
        unstable: Its mean over the other items.
        correlation: Spearman's, with instability.
    """


@dataclass(frozen=True, repr=False)
class StudyResult(Tabular):
    """What ``examine`` returns and the report shows. Any part may be missing.

    Attributes:
        title: Of the report.
        stability: The members' predictions, from ``analyze_stability``.
        explainers: The explainers' scores, from ``compare_explainers``.
        agreement: One explainer on several members, from ``explanation_agreement``.
        sweeps: From ``sweep``.
        flips: Against a reference model, averaged over the members: ``churn``, and with labels ``negative_flips`` and
            ``positive_flips``. Binary and multi-label tasks add ``churn_positive_overlap``. Regression has
            ``churn_mae``, and the first three only with a tolerance. Ranking has ``churn_top_k_overlap`` alone.
        class_names: For the report, by class, label or target.
        output_index: The column that was measured, if the adapter chose one of a multi-task output.
        stabilization: The remedies that ``stabilize`` tried.
        item_names: For the report: the user's name of each item that it shows, by the item's id as a text.
        notes: Sentences for the report, such as which rows of a file were left out.
    """

    title: str = "Stability report"
    stability: StabilityResult | None = None
    explainers: ExplainerTable | None = None
    agreement: ExplanationAgreement | None = None
    sweeps: list[SweepResult] = field(default_factory=list)
    flips: dict[str, float] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)
    output_index: int | None = None
    stabilization: Stabilization | None = None
    item_names: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older release's pickle lacks the later fields."""
        vars(self).update(vars(StudyResult()) | state)

    def correlations(self) -> dict[str, Correlation]:
        """Whether the unstable predictions are the badly explained ones, over the explained items.

        Returns:
            One for the members' mean ``score``, one for their mean ``lift``, and one for the ``overlap`` of their
            explanations. Empty without ``stability`` or ``agreement``.
        """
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
        return {name: _correlate(instability, values) for name, values in measures.items()}

    def links(self) -> dict[str, Link]:
        """``correlations`` under its name in release 0.1.

        Returns:
            The same values, each as a ``Link``.
        """
        return {name: Link(**vars(found)) for name, found in self.correlations().items()}

    def to_frame(self) -> "pd.DataFrame":
        """The study's estimates as one table. ``stability.to_frame()`` has the items.

        Returns:
            A row for each ``part`` and ``measure``, with the columns ``mean``, ``std``, ``low`` and ``high``. The parts
            are ``stability``, ``flips``, ``explainer <name>``, ``agreement``, ``<swept argument>=<label>`` and
            ``remedy <name>``.
        """
        rows = [("stability", *found) for found in self._stability_estimates().items()]
        rows += [("flips", key, Estimate(value)) for key, value in self.flips.items()]
        if (table := self.explainers) is not None:
            for name in table.values:
                part, first = f"explainer {name}", table.scores[0]
                rows += [(part, f"{first}_lift", table.lift(name, first))] if name in table.lifts else []
                rows += [(part, score, table.estimate(name, score)) for score in table.scores]
        if self.agreement is not None:
            rows += [("agreement", key, estimate_mean(getattr(self.agreement, key))) for key in ("overlap", "chance")]
        for swept in self.sweeps:
            rows += [(f"{swept.name}={p.label}", *found) for p in swept.points for found in p.estimates.items()]
        if (tried := self.stabilization) is not None:
            for remedy in tried.remedies:
                rows.append((f"remedy {remedy.name}", tried.measure, remedy.test_change))
                rows += [(f"remedy {remedy.name}", tried.quality, remedy.test_quality)] if tried.quality else []
        return estimates_frame(rows, "part")

    def _stability_estimates(self) -> dict[str, Estimate]:
        """What must be read first comes first."""
        if self.stability is None:
            return {}
        summary, collapsed = self.stability.summary, collapsed_members(self.stability)
        first = {COLLAPSED_SHARE: Estimate(len(collapsed) / len(self.stability.probs))} if collapsed else {}
        return first | {measure: summary[measure] for measure in (leading_measure(self.stability), *summary)}

    def _caption(self) -> str:
        return self.title

    def _overview(self) -> "pd.DataFrame":
        frame, shown = self.to_frame(), {COLLAPSED_SHARE, "accuracy", "error", "overlap", "chance", *self.flips}
        if self.stability is not None:
            shown |= {leading_measure(self.stability), self.stability.main_measure}
        if self.explainers is not None:
            shown.add(f"{self.explainers.scores[0]}_lift")
        return frame[frame.index.isin(shown | {swept.measure for swept in self.sweeps}, level=1)]


Result = StudyResult | StabilityResult | ExplainerTable | ExplanationAgreement | SweepResult | Stabilization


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
        case Stabilization():
            return StudyResult("Reducing churn", stabilization=result)
    raise TypeError(f"`result` must be a StudyResult or a part of one; got {type(result).__name__}.")


def _correlate(instability: torch.Tensor, values: torch.Tensor) -> Correlation:
    stable, unstable = estimate_mean(values[instability == 0]), estimate_mean(values[instability > 0])
    return Correlation(stable, unstable, _spearman(instability, values))


def _spearman(first: torch.Tensor, second: torch.Tensor) -> Estimate:
    usable = ~(first + second).isnan()
    first, second = first[usable], second[usable]
    if len(first) < 4 or len(first.unique()) < 2 or len(second.unique()) < 2:
        return Estimate(math.nan)
    rho = float(spearmanr(first, second).statistic)
    centre = math.atanh(max(-0.999999, min(rho, 0.999999)))
    half = 1.96 * math.sqrt(1.06 / (len(first) - 3))  # Fieller's variance of Fisher's z for ranks
    return Estimate(rho, math.nan, math.tanh(centre - half), math.tanh(centre + half))
