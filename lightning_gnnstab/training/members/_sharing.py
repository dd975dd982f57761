"""Objects that a factory hands to every member. Shared layers are copied, and the rest must not change."""

import copy
import inspect
import io
import random
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset
from torch_geometric.data import Data, HeteroData

from ..._compat import version_of
from ._packages import lightning_classes
from ._user_code import only_appended_to, outside_objects, users_classes

_SINKS = ("tensorboardX", "torch.utils.tensorboard", "wandb", "mlflow", "tqdm", "rich", "logging", "unittest.mock")
"""The packages whose objects take a member's output, and give nothing back."""
_OPAQUE_PACKAGES = tuple(f"{package}." for package in (*_SINKS, "typing", "torch_geometric.inspector"))
_IMMUTABLE = (type(None), Number, str, bytes, PurePath, range, torch.dtype, torch.device, Enum, type, ModuleType)
_DEPTH, _WIDTH, _SAMPLED_ITEMS, _SAMPLED_VALUES = 6, 64, 4, 4096
_LARGE_BUFFER = 2**16  # it is data, such as a stored graph


class SharedStateError(ValueError):
    """A member changed an object that the others hold too."""


def copy_shared_layers(members: Sequence[nn.Module], *, with_parameters: bool = False) -> None:
    """Give each member its own copy of a metric, a loss or any other module that several hold.

    Parameters stay shared unless ``with_parameters``, so a large frozen encoder is in memory once.
    """
    holders = Counter(layer for member in members for layer in member.modules())
    for member in members:
        kept: dict[int, Any] = {}
        for layer in (layer for layer in member.modules() if holders[layer] > 1):
            tensors = [b for b in layer.buffers(recurse=False) if not is_lazy(b) and b.numel() > _LARGE_BUFFER]
            tensors += [value for value in vars(layer).values() if isinstance(value, Tensor) and not value.is_leaf]
            tensors += [] if with_parameters else layer.parameters(recurse=False)
            kept |= {id(tensor): tensor for tensor in tensors}
        for parent in [layer for layer in member.modules() if holders[layer] == 1]:
            for name, child in list(parent.named_modules(remove_duplicate=False)):
                if name and "." not in name and holders[child] > 1:
                    parent.add_module(name, copy.deepcopy(child, kept))


class SharedObjects:
    """Everything mutable that two or more of the members can reach, by an attribute or by a name in their code."""

    def __init__(self, members: Sequence[nn.Module] = ()) -> None:
        reached = [_reachable(member) for member in members]
        holders = Counter(key for objects in reached for key in objects)
        shared = {key: entry for objects in reached for key, entry in objects.items() if holders[key] > 1}
        self._objects = [(path, value) for path, value in shared.values() if not _is_record(members[0], path, value)]

    def state(self) -> list[Any]:
        return [_state_of(value) for _, value in self._objects]

    def check_unchanged(self, before: list[Any], during: str) -> None:
        for (path, value), earlier, now in zip(self._objects, before, self.state(), strict=True):
            if not _same(earlier, now):
                raise SharedStateError(
                    f"The members share `{path}` (a {type(value).__name__}), and it changed during {during}, so one "
                    "member's training would reach the others. Create it in the module's `__init__`, or let `factory` "
                    "pass each member a `copy.deepcopy` of it."
                )


def public_numbers(owner: object) -> dict[str, Any]:
    """The plain numbers among an object's attributes: settings and counters, such as a curriculum's."""
    attributes = getattr(owner, "__dict__", {}).items()
    return {name: value for name, value in attributes if type(value) in (int, float) and name[0] != "_"}


def is_opaque(value: Any) -> bool:
    """Whether this is code, a source of data or a sink for output, whose insides are not a member's state."""
    ours = [cls for name in ("Trainer", "LightningDataModule", "loggers.Logger") for cls in lightning_classes(name)]
    if isinstance(value, (*_IMMUTABLE, Dataset, DataLoader, io.IOBase, *ours)) or inspect.isroutine(value):
        return True
    return f"{type(value).__module__}.".startswith(_OPAQUE_PACKAGES)


def _reachable(member: nn.Module) -> dict[int, tuple[str, Any]]:
    found: dict[int, tuple[str, Any]] = {}
    queue: deque[tuple[str, Any, int]] = deque()
    for prefix, layer in member.named_modules(prefix="self"):
        of_class = [entry for cls in users_classes(layer) for entry in vars(cls).items() if entry[0][:2] != "__"]
        entries = [(name, value) for name, value in of_class if not hasattr(type(value), "__get__")]
        entries += [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False), *vars(layer).items()]
        queue.extend((f"{prefix}.{name}", value, 0) for name, value in entries)
        queue.extend((name, value, 0) for name, value in outside_objects(layer).items())
    seen = {id(layer) for layer in member.modules()}
    while queue:
        path, value, depth = queue.popleft()
        value = value.__self__ if isinstance(value, MethodType) else value
        if id(value) in seen or isinstance(value, _IMMUTABLE):
            continue
        seen.add(id(value))
        if not isinstance(value, tuple | frozenset):
            found[id(value)] = path, value
        if depth < _DEPTH and not isinstance(value, Tensor) and (contents := _contents(value)) and not is_opaque(value):
            queue.extend((path + step, item, depth + 1) for step, item in contents)
    return found


def _contents(value: Any) -> list[tuple[str, Any]]:
    """What an object holds, each with the way to it; of a long container, a sample."""
    if isinstance(value, Data | HeteroData):
        return [(f".{key}", item) for store in value.stores for key, item in store.items()]
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in islice(value.items(), _WIDTH)]
    if isinstance(value, list | tuple | deque):
        sample = range(0, len(value), 1 if len(value) <= 2 * _SAMPLED_ITEMS else len(value) // _SAMPLED_ITEMS)
        return [(f"[{index}]", value[index]) for index in (*sample, *([-1] if value else []))]
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()) if name[:2] != "__"]
    attributes = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return [(f".{name}", item) for name, item in attributes.items() if name != "training"]


def _state_of(value: Any) -> list[Any]:
    """One level of an object. What it holds is watched in its own right."""
    if isinstance(value, Tensor):
        if is_lazy(value) or value.is_inference():
            return []
        small = type(value) is Tensor and value.is_cpu and value.layout == torch.strided
        small = small and value.numel() <= _SAMPLED_VALUES  # a write through `.data` or NumPy has no version
        return [version_of(value), value.detach().double().numpy().tobytes() if small else None]
    if isinstance(value, np.ndarray):
        return [value.flat[:: value.size // _SAMPLED_VALUES + 1].tobytes()]
    if isinstance(value, torch.Generator):
        return [value.get_state().numpy().tobytes()]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return [copy.deepcopy(value).bytes(16)]
    if type(value) is random.Random:
        return [hash(value.getstate())]
    if type(value).__module__ == "itertools":
        return [repr(value)]
    size = len(value) if isinstance(value, Mapping | list | deque | set) else None
    return [size, *(item for _, item in _contents(value))]


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(_equal, first, second))


def _equal(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, Tensor) and isinstance(second, Tensor):  # a graph that was moved or cast is the same graph
        return first.layout == second.layout and (
            first.layout != torch.strided or torch.equal(first.to(second), second)
        )
    return isinstance(first, _IMMUTABLE) and isinstance(second, _IMMUTABLE) and bool(first == second)


def _is_record(member: nn.Module, path: str, value: Any) -> bool:
    """Whether this only takes the members' output: a logger, or a list that their code appends to and never reads."""
    name = path.rpartition(".")[2]
    if type(value) is not list or not name.isidentifier():
        return is_opaque(value)
    return only_appended_to(member, name)
