"""Gathering, weighting and summing messages as one sparse product. On a CPU, those three are most of a model's time."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._compat import version_of
from ...graph import Gathered, LazyMatrix, dense
from ...numerics import gathered_sum

_FEWEST_VALUES = 2**15
_PRODUCTS = (torch.mul, Tensor.mul)


def sums_whole_rows(into: Tensor, dim: int, index: Any, messages: Tensor) -> bool:
    """Whether ``into.scatter_add_(dim, index, messages)`` adds each message to one row, as PyG's aggregations do."""
    if dim not in (0, -2) or type(index) is not Tensor or index.shape != messages.shape or not index.numel():
        return False
    is_column = index.size(1) == 1 or index.stride(1) == 0
    return is_column and into.shape[1:] == index.shape[1:] and into.dtype == messages.dtype


class _Zeros(LazyMatrix):
    """What messages are added to. Their sums take its place."""

    def _build(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)

    def _intact(self) -> bool:
        return False

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.scatter_add_:
            return _Messages.__torch_function__(func, types, args, kwargs)
        return super().__torch_function__(func, types, args, kwargs)


class _Messages(LazyMatrix):
    """``weights * source[index]``. Both are the model's tensors, which it may go on to change."""

    _source: Tensor
    _index: Tensor
    _weights: Tensor | None
    _versions: list[int]

    @classmethod
    def of(cls, source: Tensor, index: Tensor, weights: Tensor | None = None) -> "_Messages":
        messages = cls._shaped((len(index), source.size(1)), source)
        messages._source, messages._index, messages._weights = source, index, weights
        messages._versions = messages._versions_now()
        return messages

    def _versions_now(self) -> list[int]:
        return [version_of(part) for part in (self._source, self._index, self._weights) if part is not None]

    def _check_unchanged(self) -> None:
        if self._versions_now() != self._versions:
            raise RuntimeError("The model has changed a tensor in place between gathering it and using the result.")

    def _build(self) -> Tensor:
        self._check_unchanged()
        rows = self._source.index_select(0, self._index)
        return rows if self._weights is None else rows.mul_(self._weights.unsqueeze(1))

    def _intact(self) -> bool:
        return False  # no shortcut of a feature matrix applies

    def _times(self, other: Any) -> Any:
        is_column = type(other) is Tensor and other.shape == (len(self._index), 1) and other.layout == torch.strided
        if not is_column or other.dtype != self._source.dtype:
            return NotImplemented
        self._check_unchanged()
        return self.of(self._source, self._index, other[:, 0] if self._weights is None else other[:, 0] * self._weights)

    def _add_to(self, into: Tensor, dim: int, index: Tensor) -> Any:
        is_empty = type(into) is _Zeros and into._dense is None
        if not (is_empty or type(into) is Tensor) or not sums_whole_rows(into, dim, index, self):
            return NotImplemented
        self._check_unchanged()
        sums = gathered_sum(self._source, self._index, index[:, 0], len(into), self._weights)
        if isinstance(into, _Zeros):
            into._dense = sums
            return sums
        return into.add_(sums)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        places = [place for place, arg in enumerate(args) if isinstance(arg, cls) and arg._dense is None]
        result: Any = NotImplemented
        if len(places) == 1 and not kwargs and not torch.is_grad_enabled():
            own = args[places[0]]
            if func in _PRODUCTS and len(args) == 2:
                result = own._times(args[1 - places[0]])
            elif func is Tensor.scatter_add_ and places == [3]:
                result = own._add_to(*args[:3])
            elif (
                func is Tensor.new_zeros and len(args) == 2 and isinstance(args[1], tuple | list) and len(args[1]) == 2
            ):
                result = _Zeros._shaped(tuple(args[1]), own._source)
            elif func in (Tensor.new_zeros, Tensor.new_ones):
                result = func(own._source, *args[1:])
            elif func is Tensor.expand_as and places == [1]:
                result = dense(args[0]).expand(own.shape)
        return super().__torch_function__(func, types, args, kwargs) if result is NotImplemented else result


class FusedMessages(TorchFunctionMode):
    """Meanwhile, a large selection of rows is not built until something other than a sum over neighbours needs it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.index_select and not kwargs and _is_gathering(*args):
            rows, _, index = args
            if type(rows) is Tensor:
                return _Messages.of(rows, index)
            return _Messages.of(rows._source, rows._index.index_select(0, index))
        if func is Tensor.__getitem__ and (result := _indexed(*args)) is not None:
            return result
        return func(*args, **(kwargs or {}))


def _indexed(values: Tensor, index: Any) -> Tensor | None:
    """``degree[source]`` and ``edge_index[:, is_no_loop]``, for which general indexing takes several times as long."""
    if type(values) is not Tensor or values.layout != torch.strided:
        return None
    if values.dim() == 1 and _is_vector(index, torch.long):
        with suppress(IndexError):  # negative positions
            return values.index_select(0, index)
    if values.dim() == 2 and isinstance(index, tuple) and len(index) == 2 and isinstance(index[0], slice):
        rows, mask = index
        if rows == slice(None) and _is_vector(mask, torch.bool) and len(mask) == values.size(1) and mask.all():
            return values.clone(memory_format=torch.contiguous_format)
    return None


def _is_vector(value: Any, dtype: torch.dtype) -> bool:
    return type(value) is Tensor and value.dim() == 1 and value.dtype == dtype


def _is_gathering(rows: Tensor, dim: int, index: Tensor) -> bool:
    source = rows._source if type(rows) is Gathered and rows._dense is None else rows
    if type(source) is not Tensor or type(index) is not Tensor or torch.is_grad_enabled() or source.is_inference():
        return False
    is_matrix = source.dim() == 2 and source.layout == torch.strided and source.is_floating_point()
    return is_matrix and dim in (0, -2) and index.dim() == 1 and len(index) * source.size(1) >= _FEWEST_VALUES
