"""Reusing what a model and its parts returned in a training step, when they are called with the same arguments."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from .._compat import version_of
from ..graph import LazyMatrix, stored_tensors
from ..identity import alike, leaves_of


class _Replacement:
    """Has the signature of the method that it replaces. A copy of the owner gets the plain method."""

    def __init__(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        self.owner, self.name, self.function, self.__wrapped__ = owner, name, function, getattr(owner, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.__wrapped__, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.owner, self.name)


@contextmanager
def method_replaced(owner: Any, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """Calls of the method go to ``function(method, *args, **kwargs)``."""
    attributes = vars(owner)
    earlier = {name: attributes[name]} if name in attributes else {}
    attributes[name] = _Replacement(owner, name, function)
    try:
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(earlier)


def _version(leaf: Any) -> Any:
    if isinstance(leaf, LazyMatrix):
        return [_version(part) for part in stored_tensors(leaf)]
    return version_of(leaf) if isinstance(leaf, Tensor) and not leaf.is_inference() else None


class Watched:
    """The tensors and other values in something nested, as they are now."""

    def __init__(self, value: Any) -> None:
        self.leaves = list(leaves_of(value))
        self._versions = [_version(leaf) for leaf in self.leaves]

    def changed_in_place(self) -> bool:
        return self._versions != [_version(leaf) for leaf in self.leaves]

    def equals(self, value: Any) -> bool:
        return not self.changed_in_place() and alike(self.leaves, list(leaves_of(value)))


@dataclass(frozen=True, eq=False)
class _Call:
    arguments: Watched
    output: Any
    returned: Watched
    training: bool


@lru_cache(maxsize=256)
def _positional_names(function: Callable[..., Any]) -> list[str]:
    return inspect.getfullargspec(function).args[1:]


def _by_name(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The same for a call by position and by keyword."""
    while hasattr(method, "__wrapped__"):
        method = method.__wrapped__
    names = _positional_names(method.__func__) if hasattr(method, "__func__") else []
    named = {names[place] if place < len(names) else f"*{place}": value for place, value in enumerate(args)}
    return dict(sorted((named | kwargs).items()))


class StepCalls:
    """The calls of a model and of its direct parts. A step may use ``self(...)``, ``self.forward`` or ``self.net``."""

    def __init__(self, model: nn.Module) -> None:
        parts = [part for part in model.children() if not isinstance(part, torch.jit.ScriptModule)]
        self._model = model
        self._calls: dict[nn.Module, list[_Call]] = {module: [] for module in (model, *parts)}
        self.had_other_inputs = False
        """Whether the model itself was called, but only with other arguments than in the replay."""

    @contextmanager
    def _intercepted(self, modules: list[nn.Module], function: Callable[..., Any]) -> Iterator[None]:
        with ExitStack() as stack:
            for module in modules:
                stack.enter_context(method_replaced(module, "forward", partial(function, module)))
            yield

    def recording(self) -> Any:
        return self._intercepted(list(self._calls), self._record)

    def replaying(self) -> Any:
        """Each recorded output is handed out once, so that two calls of a layer with dropout stay two."""
        return self._intercepted([module for module, calls in self._calls.items() if calls], self._replay)

    def _record(self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        named = _by_name(forward, args, kwargs)
        arguments, output = Watched(named), forward(*args, **kwargs)
        if torch.is_grad_enabled() and arguments.equals(named):  # else it has side effects, which a replay would skip
            self._calls[module].append(_Call(arguments, output, Watched(output), module.training))
        return output

    def _replay(self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        named, calls = _by_name(forward, args, kwargs), self._calls[module]
        equal = [call for call in calls if call.arguments.equals(named)]
        for call in equal:
            if call.training == module.training and call.returned.equals(call.output):
                calls.remove(call)
                return call.output
        self.had_other_inputs |= module is self._model and not equal
        return forward(*args, **kwargs)
