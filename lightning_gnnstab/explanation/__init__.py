"""Do the model's explanations hold?

OAR and SimOAR are from Fang et al., "Evaluating Post-hoc Explanations for Graph Neural Networks via
Robustness Analysis" (NeurIPS 2023).
"""

from .._files import keep_pickles_opening
from ..identity import clear_cache
from ._agreement import ExplanationAgreement, explanation_agreement, table_and_agreement
from ._compare import compare_explainers
from ._comparison import truth_scores
from ._consensus import Consensus, explain_consensus
from ._consistency import rank_consistency, recall_ladder
from ._drawing import Drawing
from ._explain import explain
from ._functional import (
    Lift,
    attribution_auroc,
    fidelity,
    generative_score,
    lift,
    minimum_perturbation,
    recall_precision,
    removal_score,
    robust_fidelity,
    score_explanations,
    unfaithfulness,
)
from ._metrics import ExplanationMetric, OARMetric, SimOARMetric
from ._running_scores import RunningScores
from ._table import RANDOM_ROW, ExplainerTable, lifts_by_member, values_by_member
from .engine import ExplainedBatch, ExplainedClass, Outcomes, forward_pass, forward_passes
from .explainers import (
    SA,
    BatchedExplainer,
    CXPlain,
    Explainer,
    GNNExplainer,
    GradCAM,
    IntegratedGradients,
    Occlusion,
    PGExplainer,
    RandomExplainer,
    ReFine,
    any_learns,
    fitted_copy,
    resolve_explainers,
    warn_if_none_learns,
)
from .masks import Donors, EdgeUnits, On, Perturb, TopK, truth_key_for
from .networks import MAX_GRAPHS
from .ood import EdgeGenerator, OODScorer, fit_generator, fit_ood
from .scores import (
    OOD,
    SCORE_REGISTRY,
    SCORES,
    EdgeFill,
    ExplanationScores,
    MinimumPerturbation,
    Protect,
    Ratio,
    Score,
    ScoreOptions,
    Scorer,
    Setting,
    Weighting,
    options_in,
    register_score,
    takes_options,
    warn_unused,
)

__all__ = [
    "SA",
    "SCORES",
    "BatchedExplainer",
    "CXPlain",
    "Consensus",
    "Donors",
    "Drawing",
    "EdgeGenerator",
    "ExplainedBatch",
    "ExplainerTable",
    "ExplanationAgreement",
    "ExplanationMetric",
    "ExplanationScores",
    "GNNExplainer",
    "GradCAM",
    "IntegratedGradients",
    "Lift",
    "MinimumPerturbation",
    "OARMetric",
    "OODScorer",
    "Occlusion",
    "Outcomes",
    "PGExplainer",
    "RandomExplainer",
    "ReFine",
    "Score",
    "ScoreOptions",
    "SimOARMetric",
    "attribution_auroc",
    "clear_cache",
    "compare_explainers",
    "explain",
    "explain_consensus",
    "explanation_agreement",
    "fidelity",
    "fit_generator",
    "fit_ood",
    "generative_score",
    "lift",
    "minimum_perturbation",
    "rank_consistency",
    "recall_ladder",
    "recall_precision",
    "register_score",
    "removal_score",
    "robust_fidelity",
    "score_explanations",
    "unfaithfulness",
]


keep_pickles_opening(
    __name__, _corpus=".networks", _generator=".ood", _ood=".ood", _minimum=".scores", _robustness=".scores"
)
