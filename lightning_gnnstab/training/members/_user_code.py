"""What can be read from the classes that a user wrote, as against those of the libraries."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType
from typing import Any

from torch import nn
from torchmetrics import Metric, MetricCollection

_LIBRARIES = ("builtins", "torch", "torch_geometric", "torchmetrics", "lightning", "pytorch_lightning")


def users_classes(value: object) -> list[type]:
    return [cls for cls in type(value).__mro__ if cls.__module__.partition(".")[0] not in _LIBRARIES]


def names_used(value: object) -> set[str]:
    """The attributes and globals that the user's methods of this object mention."""
    return {name for cls in users_classes(value) for code in _code_of(cls) for name in code.co_names}


def outside_variables(function: Any) -> dict[str, Any]:
    """The globals that a function names, and the variables that it closes over."""
    names = (name for code in _with_nested([function.__code__]) for name in code.co_names)
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def outside_objects(value: object) -> dict[str, Any]:
    """Layers, metrics and instances of the user's own classes that this object's methods take from outside.

    A metric that is only called, and never asked to ``compute``, gives each batch's own value and is left out.
    """
    found = {}
    for cls in users_classes(value):
        methods = (method for method in _methods(cls) if method.__name__ != "__init__")
        for name, item in (entry for method in methods for entry in outside_variables(method).items()):
            if isinstance(item, Metric | MetricCollection) and "compute" not in names_used(value):
                continue
            if isinstance(item, nn.Module) or type(item).__module__ == cls.__module__:
                found[name] = item
    return found


def only_appended_to(module: nn.Module, attribute: str) -> bool:
    """Whether the user's code in a module adds to the list of this name, and never reads it."""
    classes = {cls for layer in module.modules() for cls in users_classes(layer)}
    uses = [
        following.argval
        for cls in classes
        for code in _code_of(cls)
        if attribute in code.co_names
        for load, following in pairwise(dis.get_instructions(code))
        if load.opname == "LOAD_ATTR" and load.argval == attribute
    ]
    return bool(uses) and all(use in ("append", "extend") for use in uses)


def _methods(cls: type) -> list[Any]:
    entries = [getattr(entry, "fget", entry) for entry in vars(cls).values()]
    return list(filter(inspect.isfunction, map(inspect.unwrap, filter(inspect.isfunction, entries))))


def _code_of(cls: type) -> Iterator[CodeType]:
    return _with_nested(method.__code__ for method in _methods(cls))


def _with_nested(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    for code in codes:
        yield code
        yield from _with_nested(constant for constant in code.co_consts if isinstance(constant, CodeType))
