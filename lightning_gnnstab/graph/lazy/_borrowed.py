"""Wide features that a model gets without a copy, as long as it only multiplies them by weights."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..._shortcuts import shortcuts_allowed
from ._matrix import WIDE, LazyMatrix, dense, gather_rows

_FEWEST_VALUES = 2**18


def is_wide(value: Any) -> bool:
    """Whether copying these features, or taking their gradient, costs more than a graph layer, and may be spared."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or not value.is_floating_point():
        return False
    return value.dim() == 2 and value.size(1) >= WIDE and value.numel() >= _FEWEST_VALUES and shortcuts_allowed()


@dataclass
class Uses:
    """What a model has done with borrowed features."""

    only_products: bool = True
    products: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """If gradients are on: each weight, with a tensor whose gradient is that of its product."""


class Borrowed(LazyMatrix):
    _shortcuts: ClassVar = LazyMatrix._shortcuts | {
        Tensor.contiguous: "_on_contiguous",
        Tensor.float: "_on_float",
        Tensor.to: "_on_to",
    }
    _source: Tensor
    _uses: Uses

    @classmethod
    def of(cls, source: Tensor, uses: Uses | None = None) -> "Borrowed":
        matrix = cls._shaped((source.size(0), source.size(1)), source)
        matrix._source, matrix._uses = source, uses or Uses()
        return matrix

    def _build(self) -> Tensor:
        self._uses.only_products = False
        return dense(self._source.clone())

    def _linear(self, weight: Tensor) -> Tensor:
        product = torch.nn.functional.linear(self._source, weight)
        if not torch.is_grad_enabled():
            return product
        self._uses.products.append((weight, step := torch.zeros_like(product, requires_grad=True)))
        return product + step

    def _rows(self, index: Tensor) -> Tensor:
        return gather_rows(self._source, index)

    def _on_copy(self, **kwargs: Any) -> Tensor:
        return self.of(self._source, self._uses)

    def _on_detach(self) -> Any:
        return NotImplemented

    def _on_contiguous(self) -> Tensor:
        return self

    def _on_float(self) -> Any:
        return self._on_to(torch.float32)

    def _on_to(self, *args: Any, **kwargs: Any) -> Any:
        nothing = torch.empty(0, dtype=self.dtype, device=self.device)
        return self if nothing.to(*args, **kwargs) is nothing else NotImplemented
