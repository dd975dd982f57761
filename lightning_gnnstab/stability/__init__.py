"""Would another seed have predicted something else?

The measures are those of Klabunde and Lemmerich, "On the Prediction Instability of Graph Neural Networks"
(ECML PKDD 2022, https://arxiv.org/abs/2205.10070).
"""

from ..training import EnsembleModule, fit_seeds
from ._analysis import analyze_stability
from ._average import Average, average
from ._cka import LinearCKA
from ._decision import Answers, Decision, decision_of
from ._flips import FlipMetrics, flips
from ._functional import (
    disagreement,
    false_disagreement,
    normalized_disagreement,
    output_mae,
    stability_metrics,
    stability_summary,
    stable_fraction,
    symmetric_kl,
    true_disagreement,
)
from ._ids import Column, as_array, take
from ._metrics import (
    Disagreement,
    FalseDisagreement,
    NormalizedDisagreement,
    OutputMAE,
    StabilityMetrics,
    StableFraction,
    SymmetricKL,
    TrueDisagreement,
)
from ._overlap import positive_overlap, shared_counts, top_k_overlap, warn_if_all_are_listed
from ._overlap_metrics import PositiveOverlap, TopKOverlap
from ._recorded import RecordedPredictions, RecordedReference, adapter_after, id_columns, recorded_adapter
from ._recording import Recording, record
from ._regression import regression_flips, regression_metrics
from ._regression_metrics import RegressionFlipMetrics, RegressionMetrics
from ._result import EnsembleSize, Group, Item, StabilityResult, item_instability, vote_counts
from ._structure import quantile_groups
from ._summary import Estimates, StabilitySummary, jackknife_variance, merged

__all__ = [
    "Average",
    "Decision",
    "Disagreement",
    "EnsembleModule",
    "EnsembleSize",
    "FalseDisagreement",
    "FlipMetrics",
    "Group",
    "Item",
    "LinearCKA",
    "NormalizedDisagreement",
    "OutputMAE",
    "PositiveOverlap",
    "RecordedPredictions",
    "RegressionFlipMetrics",
    "RegressionMetrics",
    "StabilityMetrics",
    "StabilityResult",
    "StabilitySummary",
    "StableFraction",
    "SymmetricKL",
    "TopKOverlap",
    "TrueDisagreement",
    "analyze_stability",
    "average",
    "disagreement",
    "false_disagreement",
    "fit_seeds",
    "flips",
    "normalized_disagreement",
    "output_mae",
    "positive_overlap",
    "regression_flips",
    "regression_metrics",
    "stability_metrics",
    "stability_summary",
    "stable_fraction",
    "symmetric_kl",
    "top_k_overlap",
    "true_disagreement",
]
