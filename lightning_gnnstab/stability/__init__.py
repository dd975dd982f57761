"""Would another seed have predicted something else?

The measures are those of Klabunde and Lemmerich, "On the Prediction Instability of Graph Neural Networks"
(ECML PKDD 2022, https://arxiv.org/abs/2205.10070).
"""

from .._files import keep_pickles_opening
from ..measures import StabilitySummary, positive_overlap, regression_metrics, top_k_overlap
from ..predictions import Average, RecordedPredictions
from ..tasks import Decision
from ..training import EnsembleModule, fit_seeds
from ._analysis import analyze_stability, analyzed
from ._average import average
from ._cka import LinearCKA
from ._collapse import (
    COLLAPSED_SHARE,
    collapsed_labels,
    collapsed_members,
    constant_accuracy,
    constant_errors,
    diverged_members,
)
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
from ._leading import common_measure, has_rare_positives, leading_measure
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
from ._overlap_metrics import PositiveOverlap, TopKOverlap
from ._regression_metrics import RegressionFlipMetrics, RegressionMetrics, regression_flips
from ._result import EnsembleSize, Group, Item, StabilityResult, item_instability, vote_counts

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

keep_pickles_opening(
    __name__,
    _decision="..tasks",
    _inputs="..measures",
    _measures="..measures",
    _recorded="..predictions",
    _regression="..measures",
    _summary="..measures",
    _tally="..measures",
)
