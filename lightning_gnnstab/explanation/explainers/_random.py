"""The baseline that every explainer should beat."""

from torch import Tensor

from ...numerics import derive, uniform
from .._subjects import Subjects
from ._base import BatchedExplainer


class RandomExplainer(BatchedExplainer):
    """Uniform importances, equal in both directions, from a hash of the seed and the graph."""

    def _attribute(self, subjects: Subjects, seed: int) -> Tensor:
        return uniform(subjects.hashes(derive("random", seed))).float()[subjects.units.of_edge]
