"""Explainers that work on whole batches, and that PyG's ``Explainer`` takes as algorithms."""

from ._base import BatchedExplainer, in_users_order
from ._cxplain import CXPlain
from ._gnnexplainer import GNNExplainer
from ._gradients import SA, GradCAM
from ._integrated import IntegratedGradients
from ._lookup import (
    Explainer,
    ReadyExplainer,
    any_learns,
    fitted_copy,
    name_of,
    resolve_explainer,
    resolve_explainers,
    warn_if_none_learns,
)
from ._occlusion import Occlusion
from ._pyg import PGExplainer
from ._random import RandomExplainer
from ._refine import ReFine

__all__ = [
    "SA",
    "BatchedExplainer",
    "CXPlain",
    "GNNExplainer",
    "GradCAM",
    "IntegratedGradients",
    "Occlusion",
    "PGExplainer",
    "RandomExplainer",
    "ReFine",
]
