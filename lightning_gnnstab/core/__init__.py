"""What both halves stand on: calling a model safely, edge algebra on batches, fast inputs."""

from ._adapter import ModelAdapter
from ._estimate import Estimate
from ._sparse import SparseFeatures
from ._transforms import CropToMask

__all__ = ["CropToMask", "Estimate", "ModelAdapter", "SparseFeatures"]
