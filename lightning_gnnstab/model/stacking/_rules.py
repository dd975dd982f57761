"""What torch's functions do inside a stacked call, where ``vmap`` alone would be silent, obscure or slow."""

import os
import weakref
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ..._compat import as_stacked, is_held_by_torch, stacked_values
from ._autocast import MISSED_BY_AUTOCAST, as_autocast_would
from ._per_member import Deferred, Stacked, of_all_members
from ._refusal import CannotStack

_REFUSED = {
    Tensor.__bool__: "the code branches on a value of each member's own, which is data-dependent control flow",
    Tensor.__float__: "`float()` is taken of a value of each member's own, as BatchNorm(momentum=None) does",
    Tensor.__int__: "`int()` is taken of a value of each member's own",
    Tensor.grad.__get__: "a `.grad` is read",  # type: ignore[union-attr]
    Tensor.grad.__set__: "a `.grad` is assigned",  # type: ignore[union-attr]
    Tensor.data.__set__: "a `.data` is assigned",  # type: ignore[attr-defined]
    Tensor.register_hook: "`register_hook` is called",
    Tensor.retain_grad: "`retain_grad` is called",
    Tensor.backward: "`backward` is called",
}
# Under vmap these describe a wrapper: `requires_grad` would be False for every parameter.
_OF_THE_VALUES = {getattr(Tensor, name).__get__ for name in ("requires_grad", "grad_fn", "is_leaf")}
_TO_PYTHON = {Tensor.item, Tensor.tolist, Tensor.numpy}
_DATA = Tensor.data.__get__  # type: ignore[attr-defined]
_FLAGS = {Tensor.requires_grad.__set__, Tensor.requires_grad_}  # type: ignore[attr-defined]
_NOT_VMAPS_OWN = {*_REFUSED, *_OF_THE_VALUES, *_TO_PYTHON, _DATA, *_FLAGS}
# Their fused kernels are chosen by the wrapper's `requires_grad`, and then have no gradient for a learned bias.
_ATTENTION = {nn.functional.scaled_dot_product_attention, nn.functional.multi_head_attention_forward}
_ASSIGNMENTS = {f"__{name}__" for name in ("set", "setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ifloordiv")}
_ASSIGNMENTS |= {f"__{name}__" for name in ("imod", "ipow", "iand", "ior", "ixor", "ilshift", "irshift")}
_SHARE_OF_MEMORY = 0.25


def memory_of(value: Any) -> int | None:
    """Where an ordinary tensor's values lie. Its views have the same."""
    is_ordinary = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_nested
    return value.untyped_storage().data_ptr() if is_ordinary and value.numel() else None


@lru_cache(maxsize=4096)
def _may_write(func: Any) -> bool:
    """Into its first argument. NumPy's array lies in the tensor's memory."""
    name = getattr(func, "__name__", "")
    return name in (*_ASSIGNMENTS, "numpy", "__array__") or (name.endswith("_") and not name.endswith("__"))


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    parts = (part for value in values for part in (value if isinstance(value, list | tuple) else (value,)))
    return [part for part in parts if isinstance(part, Tensor)]


def _is_common_index(index: Any) -> bool:
    return type(index) is Tensor and index.dtype == torch.long and stacked_values(index) is None


def _select_rows(source: Tensor, dim: int, index: Tensor) -> Any:
    values = stacked_values(source)
    if values is None or not source.dim() or not _is_common_index(index) or index.dim() != 1:
        return NotImplemented
    return as_stacked(values.index_select(dim % source.dim() + 1, index))


def _scatter_add(into: Tensor, dim: int, index: Any, source: Any) -> Any:
    """Older versions of torch have no rule for it, and would loop over the members."""
    sums = stacked_values(into)
    if sums is None or not all(type(each) is Tensor and each.dim() == into.dim() > 0 for each in (index, source)):
        return NotImplemented
    dim, values = dim % into.dim(), of_all_members(source, len(sums))
    # PyG broadcasts its index from one number for each row.
    by_row = _is_common_index(index) and dim == 0 and index.dim() > 1 and not any(index.stride()[1:])
    if by_row and index.numel() and index.shape == source.shape and into.shape[1:] == source.shape[1:]:
        sums.index_add_(1, index.as_strided((len(index),), index.stride()[:1]), values)
    else:
        sums.scatter_add_(dim + 1, of_all_members(index, len(sums)), values)
    return into


KERNELS: dict[Any, Callable[..., Any]] = {
    Tensor.index_select: _select_rows,
    torch.index_select: _select_rows,
    Tensor.scatter_add_: _scatter_add,
}
"""Each takes the function's positional arguments, and gives its result or ``NotImplemented``."""


def _call(func: Any, args: Any, kwargs: Any) -> Any:
    return as_autocast_would(func, args, kwargs) if func in MISSED_BY_AUTOCAST else func(*args, **kwargs)


def _attend(func: Any, args: Any, kwargs: Any) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return _call(func, args, kwargs)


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

    Args:
        size: The number of members.
        columns: Their stacked tensors.
        before_write: Gets a common tensor that is about to change, and whether each member would change it in its way.

    Attributes:
        largest: The values in one member's largest result so far.
        path: The functions that were called.
        flagged: The ids of the columns whose ``requires_grad`` was set.
    """

    def __init__(
        self, size: int, columns: Iterable[Tensor] = (), before_write: Callable[[Tensor, bool], None] = lambda *_: None
    ) -> None:
        super().__init__()
        self._size, self._bytes, self.largest = size, 0, 0
        self._columns, self._before_write = set(map(id, columns)), before_write
        self._made: set[int] = set()
        self.path: list[Any] = []
        self.flagged: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.path.append(func)
        if func in _NOT_VMAPS_OWN and (values := stacked_values(args[0])) is not None:
            return self._set_flag(values, *args, **kwargs) if func in _FLAGS else self._on_stacked(func, values)
        if _may_write(func) or "out" in kwargs or kwargs.get("inplace"):
            self._prepare_write(func, args, kwargs)
        has_kernel = func in KERNELS and not kwargs and type(args[0]) is Tensor
        result = KERNELS[func](*args) if has_kernel else NotImplemented
        if result is NotImplemented:
            result = _attend(func, args, kwargs) if func in _ATTENTION else _call(func, args, kwargs)
        if type(result) is Tensor and result.layout == torch.strided:
            self._count(result)
            if not any(result is each for each in (*args, *kwargs.values())):
                self._made.add(id(result))
        return result

    def _prepare_write(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """A new tensor that is filled with each member's values, as in dense padding, becomes one for each member."""
        written = [kwargs["out"]] if "out" in kwargs else args[:1] or kwargs.values()
        for target in (each for each in _tensors_in(written) if stacked_values(each) is None):
            differs = any(stacked_values(each) is not None for each in _tensors_in((*args, *kwargs.values())))
            self._before_write(target, differs or func in _FLAGS or func in _REFUSED)
            if differs and id(target) in self._made and not is_held_by_torch(target):
                memory = weakref.ref(target.untyped_storage())
                rows = target.expand(self._size, *target.shape).clone(memory_format=torch.contiguous_format)
                torch.utils.swap_tensors(target, as_stacked(rows))
                if memory() is not None:
                    raise CannotStack("each member writes to a tensor whose memory another tensor shares")

    def _set_flag(self, values: Tensor, tensor: Tensor, requires_grad: bool = True) -> Tensor:
        if id(values) not in self._columns:
            raise CannotStack("`requires_grad` is set on a result that differs between members")
        values.requires_grad = requires_grad
        self.flagged.add(id(values))
        return tensor

    def _on_stacked(self, func: Any, values: Tensor) -> Any:
        if func in _REFUSED:
            raise CannotStack(_REFUSED[func])
        if func in _OF_THE_VALUES:
            return func(values)
        if func == _DATA:
            return as_stacked(values.detach())
        kept = Stacked(values.detach().clone())
        numbers = kept.values.view(self._size) if func is Tensor.item else None
        return Deferred(f"`.{func.__name__}()`", lambda place: func(kept.rows[place]), numbers)

    def _count(self, result: Tensor) -> None:
        self.largest = max(self.largest, result.numel())
        if result.is_cpu and self._size > 1:
            self._bytes += self._size * result.nbytes
            if self._bytes > host_budget():
                raise torch.OutOfMemoryError(f"{self._size} stacked members would take too much of the memory.")
