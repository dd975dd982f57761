"""Python state: whether two members hold the same, and whether it has changed since."""

import operator
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from enum import Enum
from functools import partial
from itertools import chain
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data.storage import BaseStorage
from torch_geometric.inspector import Inspector

from ..._compat import version_of

SMALL = 2**16
"""A tensor with more values is taken for data, such as a stored graph."""
CONSTANTS = (
    *(NoneType, Number, str, bytes, range, slice, Enum, PurePath, CodeType, ModuleType, BuiltinFunctionType),
    *(np.generic, torch.dtype, torch.device, torch.layout),
)
_MOST_PARTS = 20_000
_NOT_STATE = ("__dict__", "__weakref__", "__doc__", "_abc_impl")


def is_constant(value: Any) -> bool:
    return all(map(is_constant, value)) if isinstance(value, tuple) else isinstance(value, CONSTANTS)


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """What an object consists of, by name; ``None`` if there is no way to look inside."""
    if isinstance(value, Inspector):  # PyG's cache of a layer's signatures
        return {}
    if isinstance(value, BaseStorage):  # without its weak reference to the graph
        return dict(value.items())
    if isinstance(value, dict):
        return {"keys": tuple(value), **getattr(value, "__dict__", {}), **value} if _has_names(value) else value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__
        return {"code": value.__code__, "closure": value.__closure__, "defaults": defaults, **vars(value)}
    if isinstance(value, CellType):
        return {} if value == CellType() else {"value": value.cell_contents}
    if isinstance(value, partial):
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, property):
        return {"get": value.fget, "set": value.fset}
    if isinstance(value, staticmethod | classmethod):
        return {"function": value.__func__}
    if isinstance(value, type):  # one that is made for each member, as a parametrization's is
        own = {name: part for name, part in vars(value).items() if name not in _NOT_STATE}
        return {"name": value.__qualname__, "bases": value.__bases__, **own}
    plain = all(vars(base).get("__new__") is None and not vars(base).get("__slots__") for base in _bases(value))
    return vars(value) if plain and hasattr(value, "__dict__") else None


def _has_names(entries: dict[Any, Any]) -> bool:
    return all(isinstance(key, str) for key in entries)


def _bases(value: Any) -> list[type]:
    return [base for base in type(value).__mro__ if base.__module__ != "types" and base is not object]


def difference(first: Any, second: Any, places: Mapping[int, int] | None = None) -> str | None:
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
            own, other = parts_of(ours), parts_of(theirs)
            if own is None or other is None or list(own) != list(other):
                return path
            queue.append((path, type(ours), type(theirs)))
            queue.extend((f"{path}.{name}", own[name], other[name]) for name in own)
    return None


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    if not isinstance(first, Tensor):
        return bool(first == second) or (first != first and second != second)
    if first.requires_grad or second.requires_grad or kind_of(first) != kind_of(second):
        return False
    if first.layout != torch.strided:
        first, second = first.to_sparse_coo().coalesce(), second.to_sparse_coo().coalesce()
        return torch.equal(first.indices(), second.indices()) and torch.equal(first.values(), second.values())
    return torch.equal(first, second) or (
        first.is_floating_point() and torch.allclose(first, second, 0, 0, equal_nan=True)
    )


def kind_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device, tensor.layout


class Watch:
    """Notices a change anywhere inside some values, cheaply enough to be asked at every step.

    Args:
        values: What to watch.
        outside: The ids of objects not to look into.
        undoable: Keep what :meth:`undo` needs.
    """

    def __init__(self, values: Iterable[Any], outside: Container[int], undoable: bool = False) -> None:
        self._containers: list[Any] = []
        self._tensors: list[Tensor] = []
        self._arrays: list[np.ndarray] = []
        self._find(values, outside)
        filled = [container for container in self._containers if container]
        self._views = [*filled, *(entries.values() for entries in filled if isinstance(entries, dict))]
        self._sizes, self._contents = list(map(len, self._containers)), list(chain.from_iterable(self._views))
        self._marks = self._marks_now()
        self._undo = self._ways_back() if undoable else []

    def _find(self, values: Iterable[Any], outside: Container[int]) -> None:
        pending, seen = list(values), {}
        while pending:
            value = pending.pop()
            if isinstance(value, (*CONSTANTS, type)) or id(value) in seen or id(value) in outside:
                continue
            seen[id(value)] = value
            if isinstance(value, Tensor):
                self._tensors += [] if value.is_inference() else [value]
            elif isinstance(value, np.ndarray):
                self._arrays.append(value)
            elif isinstance(value, dict | list | deque | set):
                self._containers.append(value)
                pending.extend(value.values() if isinstance(value, dict) else value)
            elif isinstance(value, CellType):
                self._containers.append(_Cell(value))
                pending.extend(self._containers[-1])
            elif (parts := parts_of(value)) is not None:
                is_own_dict = isinstance(value, BaseStorage) or parts is getattr(value, "__dict__", None)
                pending.extend([vars(value)] if is_own_dict else parts.values())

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
