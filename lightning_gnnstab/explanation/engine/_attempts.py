"""Trying a model on graphs that it may not be able to take."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..._compat import OperatorMode
from ...numerics import is_out_of_memory

T = TypeVar("T")

_ALONG_A_DIMENSION = {
    *("gather", "scatter", "scatter_add", "scatter_reduce"),
    *("index_select", "index_add", "index_copy", "index_fill", "index_reduce"),
}
_OF_ROWS = {"embedding", "embedding_renorm", "embedding_bag", "embedding_bag_forward_only"}
_IN_BRACKETS = {"index", "index_put", "index_put_impl"}
_TAKE_NEGATIVES = {*_IN_BRACKETS, "index_fill", "take"}


def _indices_and_sizes(name: str, args: Any) -> Iterator[tuple[Tensor, int]]:
    """Each index that an operator gets, with the size of what it indexes."""
    if name in _ALONG_A_DIMENSION:
        yield args[2], args[0].size(args[1]) if args[0].dim() else 1
    elif name in _OF_ROWS:
        yield args[1], len(args[0])
    elif name == "take":
        yield args[1], args[0].numel()
    elif name in _IN_BRACKETS:
        dim = 0
        for index in args[1]:
            is_flags = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_flags:
                yield index, args[0].size(dim)
            dim += index.dim() if is_flags else 1


def _run_checked(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = operator.overloadpacket.__name__.strip("_")
    for index, size in _indices_and_sizes(name, args):
        lowest = -size if name in _TAKE_NEGATIVES else 0
        for extreme in torch.stack(index.aminmax()).tolist() if index.numel() else ():
            if not lowest <= extreme < size:
                raise IndexError(f"index {extreme} is out of bounds for size {size}, in `{name}`")
    return operator(*args, **kwargs)


def checked_indices(device: torch.device) -> AbstractContextManager[Any]:
    """Meanwhile an index out of bounds raises, as on a CPU. On a GPU it would end the process's use of the card."""
    return nullcontext() if device.type == "cpu" else OperatorMode(_run_checked)


def attempt(call: Callable[[], T], device: torch.device, *, needed: bool = True) -> T | Exception:
    """The result, or what the model raised. Running out of memory says nothing about the model, and is raised
    if a call of that size is ``needed`` in any case.
    """
    try:
        with checked_indices(device):
            return call()
    except Exception as error:
        if needed and is_out_of_memory(error):
            raise
        return error


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
