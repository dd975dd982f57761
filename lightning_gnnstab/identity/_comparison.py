"""Whether two values are known to act alike."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..graph import stored_tensors
from ._walk import CONSTANTS, Parts, parts_of, path_to

_MOST_PARTS = 20_000


def difference(
    first: Any, second: Any, places: Mapping[int, int] | None = None, parts: Callable[[Any], Parts] = parts_of
) -> str | None:
    """Where two values are not known to act alike, as a path such as ``".lr"``; ``None`` if they do.

    ``places`` numbers the layers and tensors of the members, by id. Layers at one place are alike. A second way to a
    member's tensor is alike to nothing, since it would not lead to the stacked one.
    """
    places, seen = places or {}, {}
    queue: deque[tuple[str, Any, Any]] = deque([("", first, second)])
    while queue:
        path, ours, theirs = queue.popleft()
        if ours is theirs or (id(ours), id(theirs)) in seen:
            continue
        seen[id(ours), id(theirs)] = ours, theirs  # they are kept, so that no id is used twice
        if len(seen) > _MOST_PARTS:
            return ""
        if id(ours) in places or id(theirs) in places:
            if not isinstance(ours, nn.Module) or places.get(id(ours)) != places.get(id(theirs)):
                return path
        elif isinstance(ours, (*CONSTANTS, Tensor, np.ndarray, set, frozenset)):
            if type(ours) is not type(theirs) or not _equal(ours, theirs):
                return path
        else:
            own, other = parts(ours), parts(theirs)
            if own is None or other is None or list(own) != list(other):
                return path
            queue.append((path, type(ours), type(theirs)))
            queue.extend((path_to(path, name), own[name], other[name]) for name in own)
    return None


def alike(first: Any, second: Any, *opened: type) -> bool:
    """Constants, tensors, containers and instances of ``opened`` are compared by value, and all else by identity."""

    def parts(value: Any) -> Parts:
        return parts_of(value) if isinstance(value, (dict, list, tuple, *opened)) else None

    return difference(first, second, parts=parts) is None


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    if not isinstance(first, Tensor):
        return bool(first == second) or (first != first and second != second)
    if first.requires_grad or second.requires_grad or kind_of(first) != kind_of(second):
        return False
    ours, theirs = stored_tensors(first), stored_tensors(second)
    return len(ours) == len(theirs) and all(map(_have_equal_values, ours, theirs))


def _have_equal_values(first: Tensor, second: Tensor) -> bool:
    if first is second or torch.equal(first, second):
        return True
    return first.is_floating_point() and torch.allclose(first, second, 0, 0, equal_nan=True)


def kind_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device, tensor.layout
