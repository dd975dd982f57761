"""Doing work in pieces of bounded size, which get smaller when memory runs out."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from ._segments import pointers

T = TypeVar("T")


class OutOfRoomError(BaseException):
    """A grown chunk is too large after all. It is no ``Exception``, so that no model catches it."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def _stop(ends: Tensor, start: int, budget: int) -> int:
    return max(start + 1, int(torch.searchsorted(ends, ends[start] + budget, right=True)) - 1)


def split_by_cost(costs: Tensor, budget: int) -> list[slice]:
    """Cut a sequence into runs that cost at most ``budget``; a dearer element gets a run of its own.

    These are a :class:`Chunker`'s runs, for pieces that are handed on and so cannot be tried again.
    """
    ends, runs, start = pointers(costs), [], 0
    while start < len(costs):
        runs.append(slice(start, start := _stop(ends, start, budget)))
    return runs


class Chunker:
    """Its chunks cost at most ``size * growth``. Work that raises :class:`OutOfRoomError` ends the growth."""

    def __init__(self, size: int) -> None:
        self.size, self.growth = size, 1

    def map(self, work: Callable[[slice], T], costs: Tensor) -> list[T]:
        """The results for consecutive runs. One that is out of memory is tried again at half the size."""
        ends, results, start = pointers(costs), [], 0
        while start < len(costs):
            stop = _stop(ends, start, self.size * self.growth)
            try:
                results.append(work(slice(start, stop)))
                start = stop
            except OutOfRoomError:
                self.growth = 1
            except (RuntimeError, MemoryError) as error:
                if stop - start == 1 or not is_out_of_memory(error):
                    raise
                cost = int(ends[stop] - ends[start])
                self.size, self.growth = min((cost + 1) // 2, cost - 1), 1
        return results

    def map_alike(self, work: Callable[[slice], T], count: int, cost: int = 1) -> list[T]:
        """The same for ``count`` elements of one cost."""
        return self.map(work, torch.full((count,), cost, device="cpu"))
