"""Feature matrices that answer ``linear`` cheaply and become ordinary tensors for everything else."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ..._compat import tensor_without_storage, tree_map_only, version_of, without_subclass_rules
from ..._shortcuts import shortcuts_allowed

_METADATA = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "layout")),
    *(getattr(Tensor, f"is_{name}").__get__ for name in ("sparse", "nested", "cuda", "cpu", "meta")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.element_size, Tensor.__len__, Tensor.is_floating_point),
    torch.is_floating_point,
}
# Through these the values can change without torch's version counter seeing it.
_UNTRACKED = {
    *(Tensor.data.__get__, Tensor.data.__set__),  # type: ignore[attr-defined]
    *(Tensor.numpy, Tensor.__array__, Tensor.__dlpack__),
}
WIDE = 128
"""From this many columns on, rows are not copied until something needs the copy."""


class LazyMatrix(Tensor):
    """A matrix that is stored in a cheaper form. Subclasses give ``_build``, ``_linear`` and ``_on_copy``.

    An operation without a shortcut gets the dense values, which are built once. If it changes them in
    place, or asks for their gradient, the shortcuts end.
    """

    _shortcuts: ClassVar[dict[Callable[..., Any], str]] = {
        torch.nn.functional.linear: "_on_linear",
        torch.nn.functional.dropout: "_on_dropout",
        **dict.fromkeys((Tensor.clone, torch.clone), "_on_copy"),
        **dict.fromkeys((Tensor.detach, torch.detach), "_on_detach"),
        **dict.fromkeys((torch.matmul, torch.mm, Tensor.matmul, Tensor.__matmul__, Tensor.mm), "_on_matmul"),
    }
    _dense: Tensor | None
    _dense_version: int
    _detached_from: "LazyMatrix | None" = None

    @classmethod
    def _shaped(cls, shape: tuple[int, int], like: Tensor) -> Self:
        with torch.inference_mode(False):
            matrix = tensor_without_storage(cls, shape, like)
        matrix._dense = None
        return matrix

    def _build(self) -> Tensor:
        raise NotImplementedError

    def _linear(self, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def _on_copy(self, **kwargs: Any) -> Tensor:
        raise NotImplementedError

    def _on_detach(self) -> Tensor:
        """As with any tensor, a write to the result is a write to this one, and the other way round."""
        alias = self._on_copy()
        if not isinstance(alias, LazyMatrix):
            return self._values().detach()
        alias._detached_from = self
        return alias

    def _rows(self, index: Tensor) -> Tensor:
        return Gathered.of(self, index)

    def _values(self) -> Tensor:
        if self._dense is None:
            with torch.inference_mode(False):
                origin = self._detached_from
                self._dense = self._build() if origin is None else origin._values().detach()
            self._dense_version = version_of(self._dense)
        return self._dense

    def _intact(self) -> bool:
        if self._detached_from is not None and not self._detached_from._intact():
            return False
        dense = self._dense
        return dense is None or (version_of(dense) == self._dense_version and not dense.requires_grad)

    def _on_linear(self, weight: Tensor, bias: Tensor | None = None) -> Any:
        if isinstance(weight, LazyMatrix) or weight.dim() != 2 or weight.size(1) != self.size(1):
            return NotImplemented
        if weight.layout != torch.strided or weight.dtype != self.dtype:
            return NotImplemented
        out = self._linear(weight)
        out = out if bias is None else out + bias
        kind = self.device.type
        cast = torch.is_autocast_enabled(kind) and out.dtype == torch.float32
        return out.to(torch.get_autocast_dtype(kind)) if cast else out

    def _on_matmul(self, other: Tensor, out: Tensor | None = None) -> Any:
        return self._on_linear(other.t()) if other.dim() == 2 and out is None else NotImplemented

    def _on_dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        return NotImplemented if training and p else self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else None
        if func in _METADATA and getattr(first, "_dense", None) is None:  # dense values can change their shape
            with without_subclass_rules():
                return func(*args, **kwargs)
        if isinstance(first, LazyMatrix) and func in first._shortcuts and first._intact() and shortcuts_allowed():
            result = getattr(first, first._shortcuts[func])(*args[1:], **kwargs)
            if result is not NotImplemented:
                return result
        if isinstance(first, LazyMatrix) and func in _UNTRACKED:
            torch.autograd.graph.increment_version(first._values())
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(LazyMatrix, LazyMatrix._values, (args, kwargs or {}))
        return func(*args, **kwargs)


class Gathered(LazyMatrix):
    """``source[index]`` with many repeats: the first layer runs once for each distinct row."""

    _source: Tensor
    _index: Tensor

    @classmethod
    def of(cls, source: Tensor, index: Tensor) -> Self:
        matrix = cls._shaped((len(index), source.size(1)), source)
        matrix._source, matrix._index = source, index
        return matrix

    def _build(self) -> Tensor:
        return self._source.index_select(0, self._index)

    def _on_copy(self, **kwargs: Any) -> Tensor:
        return self.of(self._source, self._index)

    def _on_detach(self) -> Any:
        return NotImplemented if self._source.requires_grad else super()._on_detach()

    def _rows(self, index: Tensor) -> Tensor:
        return self.of(self._source, self._index.index_select(0, index))

    def _distinct_products(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        source, index = self._source, self._index
        if not isinstance(source, LazyMatrix):
            source, index = used_rows(source, index)
        return torch.nn.functional.linear(source, weight), index

    def _linear(self, weight: Tensor) -> Tensor:
        products, index = self._distinct_products(weight)
        return products.index_select(0, index)


def used_rows(source: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """The same ``source[index]``, from only the rows that it takes."""
    used = torch.zeros(len(source), dtype=torch.bool, device=index.device).index_fill_(0, index, True)
    return source.index_select(0, used.nonzero().flatten()), (used.cumsum(0) - 1).index_select(0, index)


def _is_wide_matrix(value: Tensor) -> bool:
    return value.dim() == 2 and value.is_floating_point() and value.size(1) >= WIDE


def is_gathered_lazily(value: Tensor) -> bool:
    return isinstance(value, LazyMatrix) or _is_wide_matrix(value)


def gather_rows(value: Tensor, index: Tensor) -> Tensor:
    """``value[index]``, without copying wide features until something needs the copy."""
    if not shortcuts_allowed():
        return value.index_select(0, index)
    if isinstance(value, LazyMatrix) and value._intact():
        return value._rows(index)
    return Gathered.of(value, index) if _is_wide_matrix(value) else value.index_select(0, index)


def take_rows(value: Tensor, index: Tensor) -> Tensor:
    """:func:`gather_rows`, for torch's sparse tensors too."""
    return value.index_select(0, index) if value.is_sparse else gather_rows(value, index)


def with_rows(value: Tensor, places: Tensor, source: Tensor, index: Tensor) -> Tensor:
    """A copy with ``source[index]`` at ``places``. Rows that were not copied before are not copied now."""
    if isinstance(value, Gathered) and value._intact():
        (own, number), (new, index) = used_rows(value._source, value._index), used_rows(source, index)
        return value.of(torch.cat([own, new]), number.index_copy(0, places, index + len(own)))
    return dense(value).to_dense().index_copy(0, places, source.index_select(0, index))


def dense(value: Tensor) -> Tensor:
    """The values as an ordinary tensor."""
    return value._values() if isinstance(value, LazyMatrix) else value


def detached(value: Tensor) -> Tensor:
    """Cut from the user's autograd graph, and no inference tensor, which autograd would refuse."""
    if isinstance(value, LazyMatrix):
        return value
    return value.clone() if value.is_inference() else value.detach()
