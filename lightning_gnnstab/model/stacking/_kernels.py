"""Message passing under ``vmap``, which would gather and scatter value by value where whole rows will do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._compat import as_stacked, stacked_values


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
