"""Training a student to agree with a teacher."""

from ._callback import DistillationCallback
