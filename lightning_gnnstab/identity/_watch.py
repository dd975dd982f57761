"""Whether Python state has changed, and the way back."""

import operator
from collections import deque
from collections.abc import Callable, Container, Iterable
from functools import partial
from itertools import chain
from types import CellType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.storage import BaseStorage

from .._compat import version_of
from ._walk import Parts, parts_of, walk

SMALL = 2**16
"""A tensor with more values is taken for data, such as a stored graph."""


class Watch:
    """Notices a change anywhere inside some values, cheaply enough to be asked at every step.

    Args:
        values: What to watch.
        outside: The ids of objects not to look into.
        undoable: Keep what :meth:`undo` needs.
    """

    def __init__(self, values: Iterable[Any], outside: Container[int], undoable: bool = False) -> None:
        self._containers: list[Any] = []
        self._find(values, outside)
        filled = [container for container in self._containers if container]
        self._views = [*filled, *(entries.values() for entries in filled if isinstance(entries, dict))]
        self._sizes, self._contents = list(map(len, self._containers)), list(chain.from_iterable(self._views))
        self._marks = self._marks_now()
        self._undo = self._ways_back() if undoable else []

    def _find(self, values: Iterable[Any], outside: Container[int]) -> None:
        def parts(value: Any) -> Parts:
            if isinstance(value, type) or id(value) in outside:
                return None
            if isinstance(value, dict | list | deque | set | CellType):
                self._containers.append(container := _Cell(value) if isinstance(value, CellType) else value)
                return dict(enumerate(container.values() if isinstance(container, dict) else container))
            inside = parts_of(value)
            is_own_dict = isinstance(value, BaseStorage) or inside is getattr(value, "__dict__", ())
            return {"__dict__": vars(value)} if is_own_dict else inside

        found = {id(each): each for _, each, _ in walk((("", v) for v in values), parts) if id(each) not in outside}
        self.tensors = [each for each in found.values() if isinstance(each, Tensor)]
        self._tensors = [each for each in self.tensors if not each.is_inference()]  # the others have no version
        self._arrays = [each for each in found.values() if isinstance(each, np.ndarray)]

    def _marks_now(self) -> list[Any]:
        samples = (array.flat[:: array.size // SMALL + 1].tobytes() for array in self._arrays)
        return [*map(version_of, self._tensors), *samples]

    def changed(self) -> bool:
        return (
            list(map(len, self._containers)) != self._sizes
            or not all(map(operator.is_, chain.from_iterable(self._views), self._contents))
            or self._marks_now() != self._marks
        )

    def _ways_back(self) -> list[Callable[[], Any]]:
        ways: list[Callable[[], Any]] = [
            partial(_refill, each, dict(each) if isinstance(each, dict) else list(each)) for each in self._containers
        ]
        ways += [partial(_overwrite, each, each.clone() if each.numel() <= SMALL else None) for each in self._tensors]
        ways += [partial(_overwrite, each, each.copy() if each.size <= SMALL else None) for each in self._arrays]
        return ways

    def undo(self) -> None:
        """Put the values back as they were."""
        unchanged = [False] * len(self._containers) + list(map(operator.eq, self._marks_now(), self._marks))
        for way_back, skip in zip(self._undo, unchanged, strict=True):
            if not skip:
                way_back()


class _Cell:
    """A variable of a closure, as a container of one value."""

    def __init__(self, cell: CellType) -> None:
        self.cell = cell

    def __len__(self) -> int:
        return int(self.cell != CellType())

    def __iter__(self) -> Any:
        return iter([self.cell.cell_contents] if len(self) else [])


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, _Cell):
        for value in contents:
            container.cell.cell_contents = value
        return
    container.clear()
    (container.extend if isinstance(container, list | deque) else container.update)(contents)


def _overwrite(value: Any, kept: Any) -> None:
    if kept is None:
        raise NotImplementedError(
            f"A step wrote to a member's own array of shape {list(value.shape)}, which can be neither stacked nor "
            "undone. Pass `runner='sequential'`."
        )
    with torch.no_grad():
        value[...] = kept
