"""The public names that both halves use. They are defined in ``graph``, ``model`` and ``numerics``."""

from .._files import keep_pickles_opening
from ..graph import CropToMask, SparseFeatures
from ..model import ModelAdapter
from ..numerics import Estimate

__all__ = ["CropToMask", "Estimate", "ModelAdapter", "SparseFeatures"]


keep_pickles_opening(
    __name__, _adapter="..model", _estimate="..numerics", _sparse="..graph.lazy._sparse", _transforms="..graph"
)
