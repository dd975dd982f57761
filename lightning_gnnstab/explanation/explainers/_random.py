"""The baseline that every explainer should beat."""

from torch import Tensor

from ...numerics import derive, uniform
from ..engine import ExplainedBatch
from ._base import BatchedExplainer


class RandomExplainer(BatchedExplainer):
    """Uniform importances, equal in both directions of an edge, from a hash of the seed and the graph."""

    def attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        return batch.units.by_element(uniform(batch.hashes(derive("random", seed))).float())

    attribute_nodes = attribute_features = attribute_columns = attribute
