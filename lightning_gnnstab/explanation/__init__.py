"""Do the model's explanations hold?

OAR and SimOAR are from Fang et al., "Evaluating Post-hoc Explanations for Graph Neural Networks via
Robustness Analysis" (NeurIPS 2023).
"""

from .._files import keep_pickles_opening
from ..identity import clear_cache
from ._metrics import ExplanationMetric, OARMetric, RunningScores, SimOARMetric
from .comparison import (
    RANDOM_ROW,
    Consensus,
    Drawing,
    ExplainerTable,
    ExplanationAgreement,
    compare_explainers,
    explain_consensus,
    explanation_agreement,
    lifts_by_member,
    rank_consistency,
    recall_ladder,
    table_and_agreement,
    truth_scores,
    values_by_member,
)
from .engine import (
    Choice,
    Entry,
    ExplainedBatch,
    ExplainedClass,
    Outcomes,
    OutputForm,
    despite_ties,
    forward_pass,
    forward_passes,
    refusal_of_state,
)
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
from .functional import (
    Lift,
    attribution_auroc,
    explain,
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


keep_pickles_opening(__name__, _corpus=".networks", _generator=".ood", _ood=".ood")
keep_pickles_opening(__name__, _minimum=".scores", _robustness=".scores")
keep_pickles_opening(__name__, _explain=".functional", _functional=".functional")
keep_pickles_opening(
    __name__,
    **dict.fromkeys(("_agreement", "_compare", "_consensus", "_consistency", "_drawing", "_table"), ".comparison"),
)
