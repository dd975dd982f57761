"""What a Python object consists of, and the walk through all of it."""

import inspect
import io
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.inspector import Inspector

from .._compat import edge_type_of

Parts = Mapping[Any, Any] | None
CONSTANTS = (
    *(NoneType, int, float, str, bytes, range, slice, Enum, PurePath, CodeType, ModuleType, BuiltinFunctionType),
    *(np.generic, torch.dtype, torch.device, torch.layout, Number),
)
_WITHOUT_PARTS = (*CONSTANTS, Tensor, np.ndarray)
_NOT_STATE = ("__dict__", "__weakref__", "__doc__", "_abc_impl")
_SINKS = ("tensorboardX", "torch.utils.tensorboard", "wandb", "mlflow", "tqdm", "rich", "logging", "unittest.mock")
"""The packages whose objects take a model's output, and give nothing back."""
_OPAQUE_PACKAGES = tuple(f"{package}." for package in (*_SINKS, "typing", "torch_geometric.inspector"))
_OF_LIGHTNING = ("Trainer", "LightningDataModule", "Logger")
_NESTED = (Tensor, Data, HeteroData, TemporalData, Mapping, list, tuple)


def is_constant(value: Any) -> bool:
    return all(map(is_constant, value)) if isinstance(value, tuple) else isinstance(value, CONSTANTS)


def is_opaque(value: Any) -> bool:
    """Whether this is code, a Trainer, a data module or a sink for output, whose insides are not a model's state."""
    return (
        isinstance(value, type | io.IOBase)
        or inspect.isroutine(value)
        or f"{type(value).__module__}.".startswith(_OPAQUE_PACKAGES)
        or any(cls.__name__ in _OF_LIGHTNING and "lightning" in cls.__module__ for cls in value.__class__.__mro__)
    )


def parts_of(value: Any) -> Parts:
    """All that an object consists of, by name; ``None`` if some of it cannot be seen."""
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


def contents_of(value: Any, most: int | None = None) -> Parts:
    """What an object holds, as far as that can be seen. Of a container with more than ``most`` items, a sample."""
    if isinstance(value, Data | HeteroData | TemporalData):
        found = {f"{edge_type_of(own) or ''}.{key}".lstrip("."): own[key] for own in value.stores for key in own}
        return {name: found[name] for name in sorted(found)}
    if isinstance(value, Mapping):
        return dict(islice(value.items(), most))
    if isinstance(value, list | tuple | deque):
        sample = range(0, len(value), max(len(value) - 1, 0) // most + 1 if most else 1)
        return {index: value[index] for index in (*sample, len(value) - 1) if value}
    if isinstance(value, partial):
        return parts_of(value)
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()) if name[:2] != "__"]
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {}) or None


def path_to(path: str, name: Any) -> str:
    return f"{path}.{name}" if isinstance(name, str) else f"{path}[{name if is_constant(name) else '...'}]"


def walk(
    roots: Iterable[tuple[str, Any]], parts: Callable[[Any], Parts] = parts_of, depth: int = -1
) -> Iterator[tuple[str, Any, Parts]]:
    """Each value that the named ``roots`` lead to, the nearest first, with its path and its parts.

    The parts are ``None`` for constants and tensors, for what lies at ``depth``, and for an object that is met again.
    """
    queue, seen = deque((path, value, depth) for path, value in roots), {}
    while queue:
        path, value, left = queue.popleft()
        inside = None
        if left and id(value) not in seen and not isinstance(value, _WITHOUT_PARTS):
            seen[id(value)], inside = value, parts(value)  # it is kept, so that no id is used twice
        yield path, value, inside
        if inside:
            queue.extend([(path_to(path, name), part, left - 1) for name, part in inside.items()])


def leaves_of(value: Any, names: Container[str] | None = None) -> Iterator[Any]:
    """The tensors and other values in nested batches, with their keys. ``names`` limits a graph's attributes."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Data | HeteroData | TemporalData):
        yield getattr(value, "metadata", tuple)() if isinstance(value, HeteroData) else "graph"
        for store in value.stores:
            yield from leaves_of({key: item for key, item in store.items() if names is None or key in names})
    elif isinstance(value, Mapping):
        yield tuple(value)
        for item in value.values():
            yield from leaves_of(item)
    elif isinstance(value, list | tuple) and any(isinstance(item, _NESTED) for item in value[:8]):
        yield len(value)
        for item in value:
            yield from leaves_of(item)
    else:
        yield value
