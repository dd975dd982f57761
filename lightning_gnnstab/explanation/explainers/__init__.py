"""Explainers that work on whole batches, and that PyG's ``Explainer`` takes as algorithms."""

from ._base import BatchedExplainer, TrainedExplainer, spread
from ._cxplain import CXPlain
from ._gnnexplainer import GNNExplainer
from ._gradients import SA, GradCAM
from ._pyg import PGExplainer, from_pyg
from ._random import RandomExplainer
from ._refine import ReFine

__all__ = ["SA", "CXPlain", "GNNExplainer", "GradCAM", "PGExplainer", "RandomExplainer", "ReFine"]
