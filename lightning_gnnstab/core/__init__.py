"""The public names that both halves use. They are defined in ``graph``, ``model`` and ``numerics``."""

from ..graph import CropToMask, SparseFeatures
from ..model import ModelAdapter
from ..numerics import Estimate

__all__ = ["CropToMask", "Estimate", "ModelAdapter", "SparseFeatures"]
