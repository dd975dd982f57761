"""Doing work in pieces of bounded size, which get smaller when memory runs out."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from ._segments import pointers

T = TypeVar("T")


class OutOfRoomError(BaseException):
    """A grown chunk is too large after all. It is no ``Exception``, so that no model catches it."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


class Chunker:
    """Its chunks cost at most ``size * growth``. Work that raises :class:`OutOfRoomError` ends the growth."""

    def __init__(self, size: int) -> None:
        self.size, self.growth = size, 1

    def stream(self, work: Callable[[slice], T], costs: Tensor) -> Iterator[T]:
        """The results for consecutive runs, each made when it is asked for. A dearer element gets a run of its own.

        A run that is out of memory is tried again at half the size.
        """
        ends, start = pointers(costs), 0
        while start < len(costs):
            stop = max(start + 1, int(torch.searchsorted(ends, ends[start] + self.size * self.growth, right=True)) - 1)
            try:
                result = work(slice(start, stop))
            except OutOfRoomError:
                self.growth = 1
            except (RuntimeError, MemoryError) as error:
                if stop - start == 1 or not is_out_of_memory(error):
                    raise
                cost = int(ends[stop] - ends[start])
                self.size, self.growth = min((cost + 1) // 2, cost - 1), 1
            else:
                yield result
                start = stop

    def map(self, work: Callable[[slice], T], costs: Tensor) -> list[T]:
        return list(self.stream(work, costs))

    def map_alike(self, work: Callable[[slice], T], count: int, cost: int = 1) -> list[T]:
        """The same for ``count`` elements of one cost."""
        return self.map(work, torch.full((count,), cost, device="cpu"))


def split_by_cost(costs: Tensor, budget: int) -> list[slice]:
    """A :class:`Chunker`'s runs alone, for work that cannot be tried again."""
    return Chunker(budget).map(lambda run: run, costs)


def split_alike(count: int, cost: int, budget: int) -> list[slice]:
    """The same for ``count`` elements of one cost, which may be millions."""
    step = max(1, budget // cost)
    return [slice(start, start + step) for start in range(0, count, step)]
