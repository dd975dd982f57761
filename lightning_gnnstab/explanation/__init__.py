"""Do the model's explanations hold?

OAR and SimOAR are from Fang et al., "Evaluating Post-hoc Explanations for Graph Neural Networks via
Robustness Analysis" (NeurIPS 2023).
"""

from ._agreement import ExplanationAgreement, explanation_agreement
from ._compare import RANDOM, ExplainerTable, compare_explainers
from ._corpus import MAX_GRAPHS
from ._drawing import Drawing, extremes, keep_extremes
from ._explain import Explainer, Resolved, explain, resolve_all, source_of, trained
from ._functional import (
    Lift,
    fidelity,
    generative_score,
    lift,
    minimum_perturbation,
    recall_precision,
    removal_score,
    robust_fidelity,
    score_explanations,
)
from ._generator import EdgeGenerator, fit_generator
from ._judging import rank_consistency, recall_ladder
from ._metrics import ExplanationMetric, MeanScore, OARMetric, SimOARMetric
from ._minimum import MinimumPerturbation
from ._ood import OODScorer, fit_ood
from ._robustness import ExplanationScores
from ._scene import staged
from ._scores import SCORES, direction, measure, scored_subjects
from ._selection import choose
from ._settings import OOD, Options, Settings
from ._tour import tour
from .explainers import SA, CXPlain, GNNExplainer, GradCAM, PGExplainer, RandomExplainer, ReFine, TrainedExplainer

__all__ = [
    "SA",
    "SCORES",
    "CXPlain",
    "Drawing",
    "EdgeGenerator",
    "ExplainerTable",
    "ExplanationAgreement",
    "ExplanationMetric",
    "ExplanationScores",
    "GNNExplainer",
    "GradCAM",
    "Lift",
    "MinimumPerturbation",
    "OARMetric",
    "OODScorer",
    "PGExplainer",
    "RandomExplainer",
    "ReFine",
    "SimOARMetric",
    "compare_explainers",
    "explain",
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
    "removal_score",
    "robust_fidelity",
    "score_explanations",
]
