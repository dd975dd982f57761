"""Lightning callbacks: when to measure, and what to log."""

from ._churn import ChurnCallback
from ._disagreement import DisagreementCallback
from ._oar import OARCallback
from .distillation import DistillationCallback

__all__ = ["ChurnCallback", "DisagreementCallback", "DistillationCallback", "OARCallback"]
