"""What torch's functions do inside a stacked call, where ``vmap`` alone would be silent, obscure or slow."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._compat import as_stacked, stacked_values
from ._autocast import MISSED_BY_AUTOCAST, as_autocast_would
from ._per_member import Deferred, Stacked
from ._refusal import CannotStack

_REFUSED = {
    Tensor.__bool__: "the code branches on a value that differs between members, which is data-dependent control flow",
    Tensor.__float__: "`float()` is taken of a value that differs between members",
    Tensor.__int__: "`int()` is taken of a value that differs between members",
    Tensor.grad.__get__: "a `.grad` is read",  # type: ignore[union-attr]
    Tensor.register_hook: "`register_hook` is called",
    Tensor.retain_grad: "`retain_grad` is called",
    Tensor.backward: "`backward` is called",
}
# Under vmap these describe a wrapper: `requires_grad` would be False for every parameter.
_OF_THE_VALUES = {getattr(Tensor, name).__get__ for name in ("requires_grad", "grad_fn", "is_leaf")}
_TO_PYTHON = {Tensor.item, Tensor.tolist, Tensor.numpy}
_SHARE_OF_MEMORY = 0.25


def _is_common_index(index: Any) -> bool:
    return type(index) is Tensor and index.dtype == torch.long and stacked_values(index) is None


def _select_rows(source: Tensor, dim: int, index: Tensor) -> Any:
    values = stacked_values(source)
    if values is None or not source.dim() or not _is_common_index(index) or index.dim() != 1:
        return NotImplemented
    return as_stacked(values.index_select(dim % source.dim() + 1, index))


def _add_rows(into: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    """For an index that was broadcast from one number for each row, as PyG's is."""
    if type(source) is not Tensor or not _is_common_index(index) or index.shape != source.shape or index.dim() < 2:
        return NotImplemented
    sums, values = stacked_values(into), stacked_values(source)
    whole_rows = dim % index.dim() == 0 and not any(index.stride()[1:]) and into.shape[1:] == source.shape[1:]
    if sums is None or values is None or not whole_rows or not index.numel():
        return NotImplemented
    sums.index_add_(1, index.as_strided((len(index),), index.stride()[:1]), values)
    return into


KERNELS: dict[Any, Callable[..., Any]] = {
    Tensor.index_select: _select_rows,
    torch.index_select: _select_rows,
    Tensor.scatter_add_: _add_rows,
}
"""Each takes the function's positional arguments, and gives its result or ``NotImplemented``."""


@cache
def host_budget() -> float:
    """The bytes that one stacked call may produce on a CPU, where running out ends the process without an error."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")] if hasattr(os, "sysconf") else []
    for file in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if file.is_file() and (text := file.read_text().strip()).isdigit():
            limits.append(int(text))
    return _SHARE_OF_MEMORY * min(limits, default=float("inf"))


class StackedRules(TorchFunctionMode):
    """Active during a stacked call.

    Attributes:
        largest: The values in one member's largest result so far.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size, self._bytes, self.largest = size, 0, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _REFUSED or func in _OF_THE_VALUES or func in _TO_PYTHON:
            values = stacked_values(args[0])
            if values is not None:
                return self._on_stacked(func, values)
        has_kernel = func in KERNELS and not kwargs and type(args[0]) is Tensor
        result = KERNELS[func](*args) if has_kernel else NotImplemented
        if result is NotImplemented:
            result = as_autocast_would(func, args, kwargs) if func in MISSED_BY_AUTOCAST else func(*args, **kwargs)
        if type(result) is Tensor and result.layout == torch.strided:
            self._count(result)
        return result

    def _on_stacked(self, func: Any, values: Tensor) -> Any:
        if func in _REFUSED:
            raise CannotStack(_REFUSED[func])
        if func in _OF_THE_VALUES:
            return func(values)
        kept = Stacked(values.detach().clone())
        numbers = kept.values.view(self._size) if func is Tensor.item else None
        return Deferred(f"`.{func.__name__}()`", lambda place: func(kept.rows[place]), numbers)

    def _count(self, result: Tensor) -> None:
        self.largest = max(self.largest, result.numel())
        if result.is_cpu and self._size > 1:
            self._bytes += self._size * result.nbytes
            if self._bytes > host_budget():
                raise torch.OutOfMemoryError(f"{self._size} stacked members would take too much of the memory.")
