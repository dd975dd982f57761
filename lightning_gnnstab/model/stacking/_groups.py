"""How many members are stacked at a time, and whether stacking them pays."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import nn

from ...graph import reusing_products
from ...numerics import Chunker
from ._refusal import StackMore
from ._stack import MemberStack

RunnerName = Literal["sequential", "stacked", "auto"]
T = TypeVar("T")

_ALL = 2**31
_FEWEST_ON_A_CPU = 4
_LARGEST_ON_A_CPU = 2**17


class Groups:
    """Stacks as many members as fit in memory. A copy or a pickle starts anew."""

    def __init__(self) -> None:
        self._chunker = Chunker(_ALL)
        self._stacks: dict[tuple[int, ...], MemberStack] = {}
        self._products: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Groups, ()

    def map(self, members: Sequence[nn.Module], work: Callable[[MemberStack, slice], T]) -> list[T]:
        """The result for each group. One that runs out of memory is tried again at half the size, which then stays."""
        used = {}

        def on_group(part: slice) -> T:
            key = tuple(map(id, members[part]))
            stack = used[key] = self._stacks.get(key) or MemberStack(members[part])
            while True:
                stack.update()
                with suppress(StackMore):
                    return work(stack, part)

        with reusing_products(self._products):
            results = self._chunker.map_alike(on_group, len(members))
        self._stacks = used
        return results


def slower_reason(device: torch.device, num_members: int, largest: int) -> str | None:
    """Why these members are faster in turn, or ``None``. It times nothing, so that a run can be repeated.

    Stacking saves launching an operation for each member. On a CPU it adds to the operation itself, whose tensors no
    longer fit in the cache. ``largest`` is the number of values in one member's largest tensor.
    """
    if device.type != "cpu":
        return None
    if num_members < _FEWEST_ON_A_CPU:
        return f"on a CPU, fewer than {_FEWEST_ON_A_CPU} members are faster that way"
    if largest > _LARGEST_ON_A_CPU:
        return f"on a CPU, members with tensors of more than {_LARGEST_ON_A_CPU:,} values are faster that way"
    return None
