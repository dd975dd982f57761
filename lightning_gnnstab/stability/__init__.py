"""Would another seed have predicted something else?

The measures are those of Klabunde and Lemmerich, "On the Prediction Instability of Graph Neural Networks"
(ECML PKDD 2022, https://arxiv.org/abs/2205.10070).
"""

from ..training import EnsembleModule, fit_seeds
from ._analysis import analyze_stability
from ._cka import LinearCKA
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
from ._measures import StabilitySummary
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
from ._result import EnsembleSize, Group, Item, StabilityResult, item_instability, vote_counts

__all__ = [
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
    "StabilityMetrics",
    "StabilityResult",
    "StabilitySummary",
    "StableFraction",
    "SymmetricKL",
    "TrueDisagreement",
    "analyze_stability",
    "disagreement",
    "false_disagreement",
    "fit_seeds",
    "flips",
    "normalized_disagreement",
    "output_mae",
    "stability_metrics",
    "stability_summary",
    "stable_fraction",
    "symmetric_kl",
    "true_disagreement",
]
