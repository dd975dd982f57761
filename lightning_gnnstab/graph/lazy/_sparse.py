"""Mostly-zero features that an unchanged model can use as if they were dense."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import BaseTransform
from xxhash import xxh3_128_digest

from ..._checks import check_share
from ..._compat import in_one_vmap, stacked_values
from ..._shortcuts import shortcuts_allowed
from ...numerics import pointers, ranges
from ._matrix import LazyMatrix, dense

_MOST_KEPT = 2**21
_kept: ContextVar[WeakKeyDictionary[Any, Any] | None] = ContextVar("kept", default=None)


@contextmanager
def reusing_products(kept: WeakKeyDictionary[Any, Any]) -> Iterator[None]:
    """Meanwhile, what was last worked out for each sparse matrix stays in ``kept``, and so goes with its owner."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)


@dataclass(frozen=True, eq=False)
class _Pattern:
    """Where the non-zeros are: by row for the product, and by column for its gradient."""

    row: Tensor
    column: Tensor
    row_ptr: Tensor
    by_column: Tensor
    row_by_column: Tensor
    column_ptr: Tensor

    @classmethod
    def of(cls, row: Tensor, column: Tensor, shape: tuple[int, int]) -> "_Pattern":
        order = column.argsort(stable=True)
        row_ptr = pointers(torch.bincount(row, minlength=shape[0]))
        column_ptr = pointers(torch.bincount(column, minlength=shape[1]))
        return cls(row, column, row_ptr, order, row[order], column_ptr)

    def reused(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if (kept := _kept.get()) is None:
            return compute()
        if self not in kept or kept[self][0] != key:
            kept[self] = key, compute()
        return kept[self][1]

    def repeated(self, times: int) -> "_Pattern":
        """That of a block-diagonal matrix."""
        rows, columns, count = len(self.row_ptr) - 1, len(self.column_ptr) - 1, len(self.row)
        with torch.inference_mode(False):
            block = torch.arange(times, device=self.row.device).unsqueeze(1)
            entries = (self.row, rows), (self.column, columns), (self.by_column, count), (self.row_by_column, rows)
            row, column, by_column, row_by_column = ((own + step * block).flatten() for own, step in entries)
            row_ptr, column_ptr = (pointers(own.diff().repeat(times)) for own in (self.row_ptr, self.column_ptr))
        return _Pattern(row, column, row_ptr, by_column, row_by_column, column_ptr)

    def frozen_product(self, weight: Tensor, nonzeros: Tensor) -> Tensor:
        """Reused, since a model that is scored is called several times in a row."""
        factors = weight.detach().contiguous(), nonzeros.detach().contiguous()
        key = weight.dtype, *(xxh3_128_digest(each.view(torch.uint8).numpy().data) for each in factors)
        return self.reused(key, lambda: _product(self.column, self.row_ptr, factors[1], factors[0].t())).clone()

    def to(self, device: torch.device) -> "_Pattern":
        return _Pattern(*(getattr(self, field.name).to(device) for field in fields(self)))


def _product(index: Tensor, ptr: Tensor, values: Tensor, matrix: Tensor) -> Tensor:
    matrix = matrix.contiguous()
    return embedding_bag(index, matrix, ptr, mode="sum", per_sample_weights=values, include_last_offset=True)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, values: Tensor, pattern: _Pattern) -> Tensor:
        ctx.values, ctx.pattern = values, pattern
        return _product(pattern.column, pattern.row_ptr, values, matrix.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        pattern = ctx.pattern
        values = ctx.values.index_select(0, pattern.by_column)
        return _product(pattern.row_by_column, pattern.column_ptr, values, grad), None, None


class _StackedProduct(torch.autograd.Function):
    """The product under ``vmap``, which is one product of larger matrices."""

    @staticmethod
    def forward(matrix: Tensor, values: Tensor, pattern: _Pattern) -> Tensor:
        return _SparseProduct.apply(matrix, values, pattern)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Only ``vmap`` runs, whose own operations are differentiated."""

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], matrix: Tensor, values: Tensor, pattern: _Pattern) -> Any:
        size = info.batch_size
        matrix = matrix.expand(size, -1, -1) if dims[0] is None else matrix.movedim(dims[0], 0)
        if dims[1] is None:  # the members' columns side by side
            wide = _SparseProduct.apply(matrix.transpose(0, 1).flatten(1), values, pattern)
            return wide.unflatten(1, (size, -1)), 1
        blocks = pattern.reused(size, lambda: pattern.repeated(size))  # each step asks again
        tall = _SparseProduct.apply(matrix.flatten(0, 1), values.movedim(dims[1], 0).flatten(), blocks)
        return tall.unflatten(0, (size, -1)), 0


class _SparseMatrix(LazyMatrix):
    _shortcuts: ClassVar = LazyMatrix._shortcuts | {
        Tensor.contiguous: "_on_contiguous",
        Tensor.to: "_on_to",
        Tensor.float: "_on_float",
        Tensor.cpu: "_on_cpu",
        Tensor.index_select: "_on_index_select",
        Tensor.pin_memory: "_on_contiguous",
    }
    _pattern: _Pattern
    _nonzeros: Tensor
    _viewed = False
    """Whether a view of the dense values is about. NumPy or ``.data`` can write through one unseen."""

    @classmethod
    def of(cls, pattern: _Pattern, nonzeros: Tensor) -> "_SparseMatrix":
        matrix = cls._shaped((len(pattern.row_ptr) - 1, len(pattern.column_ptr) - 1), nonzeros)
        matrix._pattern, matrix._nonzeros = pattern, nonzeros
        return matrix

    def _build(self) -> Tensor:
        entries = (self._pattern.row, self._pattern.column)
        return self._nonzeros.new_zeros(self.shape).index_put_(entries, self._nonzeros)

    def _intact(self) -> bool:
        if not super()._intact():
            return False
        if not self._viewed:
            return True
        values = self._values()
        same = torch.equal(values[self._pattern.row, self._pattern.column], self._nonzeros)
        return same and bool(values.count_nonzero() == self._nonzeros.count_nonzero())

    def _note_views(self, result: Any) -> None:
        if self._dense is None:
            return
        if stacked_values(self._dense) is not None:  # it lives for one step, in which every write is seen
            return
        memory = self._dense.untyped_storage().data_ptr()
        for part in result if isinstance(result, tuple | list) else [result]:
            is_plain = type(part) is Tensor and part.layout == torch.strided and stacked_values(part) is None
            if is_plain and part.untyped_storage().data_ptr() == memory:
                owner: Any = self
                while owner is not None:
                    owner._viewed, owner = True, owner._detached_from
                return

    def _linear(self, weight: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            if in_one_vmap():
                return _StackedProduct.apply(weight.t(), self._nonzeros, self._pattern)
            if weight.requires_grad or not weight.is_cpu or len(self) * len(weight) > _MOST_KEPT or _kept.get() is None:
                return _SparseProduct.apply(weight.t(), self._nonzeros, self._pattern)
            return self._pattern.frozen_product(weight, self._nonzeros)

    def _on_dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        if not training or p == 0:
            return self
        if inplace or not 0 < p < 1:
            return NotImplemented
        noise = torch.rand(self._nonzeros.shape, device=self.device, dtype=torch.float32)
        kept = (noise >= p).float() if in_one_vmap() else noise.ge_(p)  # vmap would loop over the second
        return self.of(self._pattern, self._nonzeros * kept.div_(1 - p).to(self.dtype))

    def _dense_rows(self, index: Tensor) -> Tensor:
        starts = self._pattern.row_ptr
        entries, row = ranges(starts[index], starts.diff()[index])
        rows = self._nonzeros.new_zeros(len(index), self.size(1))
        return rows.index_put_((row, self._pattern.column[entries]), self._nonzeros[entries])

    def _on_index_select(self, dim: int, index: Tensor) -> Any:
        """A few rows need not wait for all."""
        is_few = self._dense is None and type(index) is Tensor and index.dim() == 1 and len(index) < len(self)
        return self._dense_rows(index) if is_few and dim in (0, -2) and not in_one_vmap() else NotImplemented

    def _on_copy(self, **kwargs: Any) -> Tensor:
        return self.of(self._pattern, self._nonzeros)

    def _on_contiguous(self, *args: Any, **kwargs: Any) -> Tensor:
        return self

    def _on_to(self, *args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(False):
            nonzeros = self._nonzeros.to(*args, **kwargs)
            if nonzeros is self._nonzeros:
                return self
            if not nonzeros.is_floating_point():
                return NotImplemented
            return self.of(self._pattern.to(nonzeros.device), nonzeros)

    def _on_float(self) -> Any:
        return self._on_to(torch.float32)

    def _on_cpu(self) -> Any:
        return self._on_to("cpu")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            func is torch.cat
            and args
            and all(isinstance(p, cls) and p._intact() for p in args[0])
            and shortcuts_allowed()
        ):
            options = dict(kwargs or {})
            dim = args[1] if len(args) > 1 else options.get("dim", 0)
            # A loader's worker offers shared memory as `out`, and uses only what is returned.
            collating = options.get("out") is None or torch.utils.data.get_worker_info() is not None
            if dim == 0 and collating and len({part.size(1) for part in args[0]}) == 1:
                return _concat(args[0])
        result = super().__torch_function__(func, types, args, kwargs)
        if args and isinstance(args[0], cls):
            args[0]._note_views(result)
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._intact():
            return self._values().__reduce_ex__(protocol)
        return _SparseMatrix.of, (self._pattern, self._nonzeros)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()


def _concat(parts: list[_SparseMatrix]) -> _SparseMatrix:
    if len(parts) == 1:
        return _SparseMatrix.of(parts[0]._pattern, parts[0]._nonzeros)
    *starts, rows = pointers(torch.tensor([len(part) for part in parts])).tolist()
    row = torch.cat([part._pattern.row + start for part, start in zip(parts, starts, strict=True)])
    column = torch.cat([part._pattern.column for part in parts])
    pattern = _Pattern.of(row, column, (rows, parts[0].size(1)))
    return _SparseMatrix.of(pattern, torch.cat([part._nonzeros for part in parts]))


def sparsify(x: Tensor) -> Tensor:
    with torch.inference_mode(False):
        row, column = x.nonzero().t().contiguous()
        return _SparseMatrix.of(_Pattern.of(row, column, (x.size(0), x.size(1))), x[row, column])


def sparse_if_faster(x: Tensor) -> Tensor | None:
    """Wide features on a CPU in the sparse form, if at most a twentieth of them is not 0."""
    if type(x) is not Tensor or not x.is_cpu or x.dtype not in (torch.float32, torch.float64):
        return None
    is_set = x.numpy(force=True) != 0  # NumPy finds them five times as fast
    if 20 * np.count_nonzero(is_set) > is_set.size:
        return None
    row, column = map(torch.from_numpy, np.divmod(np.flatnonzero(is_set), x.size(1)))
    return _SparseMatrix.of(_Pattern.of(row, column, (x.size(0), x.size(1))), x.detach()[row, column])


def stored_tensors(value: Tensor) -> list[Tensor]:
    """Ordinary tensors that determine its values, without building the dense form of a sparse one."""
    if isinstance(value, _SparseMatrix) and value._intact():
        return [value._pattern.row_ptr, value._pattern.column, value._nonzeros]
    if value.layout == torch.strided:
        return [dense(value)]
    with torch.inference_mode(value.is_inference()):
        entries = value.detach().to_sparse_coo().coalesce()
        return [entries.indices(), entries.values()]


class SparseFeatures(BaseTransform):
    """Makes an unchanged model fast on a mostly-zero ``x``, such as a bag of words.

    ``x`` keeps its shape and values, but dropout and linear layers work on the non-zeros alone. Any other
    operation gets the dense values. Dropout draws fewer random numbers, so a seed gives another, equally
    distributed, run than it gives on dense features. Apply it once, last of the transforms. Under
    ``no_shortcuts`` every operation gets the dense values.

    Args:
        max_density: Features with a larger share of non-zeros stay dense, which is then as fast.

    Example:
        >>> data = SparseFeatures()(Data(x=torch.eye(8)))
        >>> torch.equal(data.x @ torch.ones(8, 2), torch.ones(8, 2))
        True
    """

    def __init__(self, max_density: float = 0.3) -> None:
        check_share("max_density", max_density)
        self.max_density = max_density

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        for store in data.node_stores:
            x = store.get("x")
            plain = type(x) is Tensor and x.layout == torch.strided and not x.requires_grad
            matrix = plain and x.dim() == 2 and x.is_floating_point()
            if matrix and int(x.count_nonzero()) <= self.max_density * x.numel():
                store["x"] = sparsify(x)
        return data
