"""The nodes' features of a batch as one ``[nodes, features]`` matrix, to scale them or to differentiate by them."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...graph import FeatureBlock, dense
from ..engine import ExplainedBatch
from ._codes import Scaled


class FeatureInputs:
    def __init__(self, batch: ExplainedBatch) -> None:
        self._data, graphs = batch.to_data(), batch.graphs
        self._blocks = batch.features.required().blocks
        self._nodes = {block.name: block.owned(graphs).nonzero().flatten() for block in self._blocks}
        self._values = {b.name: dense(_store(self._data, b)[b.key]).to_dense().detach() for b in self._blocks}
        self._like = batch.outputs.new_empty(()).expand(graphs.num_nodes, batch.features.width)

    def full(self, value: float) -> Tensor:
        return torch.full_like(self._like, value)

    def _with(self, matrix: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Any:
        data = copy.copy(self._data)
        for block in self._blocks:
            values = self._values[block.name]
            own = matrix[:, block.columns]
            own = own if block.node_type is None else own[self._nodes[block.name]]
            _store(data, block)[block.key] = combine(values, own.reshape(values.shape))
        return data

    def scaled(self, scale: Tensor) -> Any:
        """The batch with each feature times its scale. For a code, that is its embedding."""
        return self._with(scale, _scaled)

    def nudged(self, step: Tensor) -> Any:
        """The batch with ``step`` added to float features, and to the scale of codes."""
        return self._with(step, lambda own, by: own + by.to(own) if own.is_floating_point() else _scaled(own, 1 + by))

    def are_set(self) -> Tensor:
        """``[nodes, features]``: a scale can make a difference there, as it cannot to a float 0."""
        flags = torch.zeros_like(self._like, dtype=torch.bool)
        for block in self._blocks:
            values = self._values[block.name].reshape(-1, block.width)
            may_be_codes = not values.is_floating_point() or (_is_whole(values) and bool((values > 1).any()))
            flags[self._nodes[block.name], block.columns] = (values != 0) | may_be_codes
        return flags


def _store(data: Any, block: FeatureBlock) -> Any:
    return data if block.node_type is None else data[block.node_type]


def _is_whole(values: Tensor) -> bool:
    return torch.equal(values, values.round())


def _scaled(values: Tensor, scale: Tensor) -> Tensor:
    if not values.is_floating_point():
        return Scaled.of(values, values, scale)
    product = values * scale.to(values.dtype)
    return Scaled.of(product, values, scale) if _is_whole(values) else product  # a model may cast those to codes
