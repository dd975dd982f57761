"""Objects that a factory hands to every member. Shared layers are copied, and the rest must not change."""

import copy
import random
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Metric, MetricCollection

from ..._compat import version_of
from ...identity import (
    CONSTANTS,
    alike,
    attributes_read,
    contents_of,
    is_opaque,
    methods_of,
    only_appended_to,
    outside_variables,
    users_classes,
    walk,
)

_DEPTH, _SAMPLED_ITEMS, _SAMPLED_VALUES = 6, 64, 4096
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
            if len(earlier) != len(now) or not all(map(_same, earlier, now)):
                raise SharedStateError(
                    f"The members share `{path}` (a {type(value).__name__}), and it changed during {during}, so one "
                    "member's training would reach the others. Create it in the module's `__init__`, or let `factory` "
                    "pass each member a `copy.deepcopy` of it."
                )


def public_numbers(owner: object) -> dict[str, Any]:
    """The plain numbers among an object's attributes: settings and counters, such as a curriculum's."""
    attributes = getattr(owner, "__dict__", {}).items()
    return {name: value for name, value in attributes if type(value) in (int, float) and name[0] != "_"}


def _is_read_only(value: Any) -> bool:
    return is_opaque(value) or isinstance(value, Dataset | DataLoader)


def _contents(value: Any) -> Mapping[Any, Any]:
    """Of a long container, a sample. A method stands for its object, and each member sets a layer's mode in turn."""
    if isinstance(value, MethodType):
        return {"__self__": value.__self__}
    most = _SAMPLED_ITEMS if isinstance(value, Mapping) else _SAMPLED_ITEMS // 8
    found = None if _is_read_only(value) else contents_of(value, most)
    return {name: part for name, part in (found or {}).items() if name != "training"}


def _reachable(member: nn.Module) -> dict[int, tuple[str, Any]]:
    roots = []
    for prefix, layer in member.named_modules(prefix="self"):
        of_class = [entry for cls in users_classes(layer) for entry in vars(cls).items() if entry[0][:2] != "__"]
        entries = [(name, value) for name, value in of_class if not hasattr(type(value), "__get__")]
        entries += [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False), *vars(layer).items()]
        roots += [*((f"{prefix}.{name}", value) for name, value in entries), *_outside_objects(layer).items()]
    own = {id(layer) for layer in member.modules()}
    found: dict[int, tuple[str, Any]] = {}
    for path, value, _ in walk(roots, lambda value: None if id(value) in own else _contents(value), _DEPTH):
        if id(value) not in own and not isinstance(value, (*CONSTANTS, tuple, frozenset)):
            found.setdefault(id(value), (path, value))
    return found


def _outside_objects(layer: nn.Module) -> dict[str, Any]:
    """Layers, metrics and instances of the user's own classes that a layer's methods take from outside.

    A metric that is only called, and never asked to ``compute``, gives each batch's own value and is left out.
    """
    found: dict[str, Any] = {}
    for cls in users_classes(layer):
        methods = (method for name, method in methods_of(cls).items() if name != "__init__")
        for name, item in (entry for method in methods for entry in outside_variables(method).items()):
            if isinstance(item, Metric | MetricCollection) and all(n.attr != "compute" for n in attributes_read(layer)):
                continue
            if isinstance(item, nn.Module) or type(item).__module__ == cls.__module__:
                found[name] = item
    return found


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
    return [size, *_contents(value).values()]


def _same(first: Any, second: Any) -> bool:
    if first is not second and isinstance(first, Tensor) and isinstance(second, Tensor):
        return alike(first.detach().to(second), second.detach())  # a graph that was moved or cast is the same graph
    return first is second or (isinstance(first, CONSTANTS) and alike(first, second))


def _is_record(member: nn.Module, path: str, value: Any) -> bool:
    """Whether this only takes the members' output: a logger, or a list that their code appends to and never reads."""
    name = path.rpartition(".")[2]
    if type(value) is not list or not name.isidentifier():
        return _is_read_only(value)
    return only_appended_to(member, name)
