"""Explaining one batch with one model, and scoring a mask of it."""

from ._explain import explain, explained_by_each
from ._question import Columns, Index, Question, batch_for, likely_level, training_data
from ._scores import (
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
from ._user_masks import Mask
