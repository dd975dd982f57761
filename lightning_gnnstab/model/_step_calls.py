"""Reusing the training pass of a step: what a model or its parts returned for the same arguments."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._compat import FORWARD_HOOKS, own_buffers, own_parameters, version_of
from ..graph import LazyMatrix, stored_tensors
from ..identity import alike, leaves_of
from ..numerics import rng_restorer
from ._isolation import device_of
from ._state import State

_SWITCHES = {bool, int, float, str, type(None)}
Attributes = dict[nn.Module, dict[str, Any]]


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
    attributes: Attributes
    """Of each of its layers, when it began."""
    hooks: list[int]
    rewound: Callable[[], AbstractContextManager[None]] | None
    """Brings back the state and the random numbers with which it began."""


def _switches(attributes: Attributes) -> Attributes:
    """The plain ones, ``training`` among them."""
    return {layer: {k: v for k, v in own.items() if type(v) in _SWITCHES} for layer, own in attributes.items()}


def _rewinder(module: nn.Module) -> Callable[[], AbstractContextManager[None]]:
    rewind_rng, state = rng_restorer(device_of(module)), State.of(module).copied(with_gradients=True)

    def rewound() -> AbstractContextManager[None]:
        rewind_rng()
        return state.in_place()

    return rewound


def _tensors(call: _Call) -> list[Tensor]:
    return [leaf for leaf in call.returned.leaves if isinstance(leaf, Tensor)]


def _feeds(call: _Call, module: nn.Module, loss: Tensor) -> bool:
    """Whether the loss has a gradient through this call. That of a frozen part cannot."""
    wanted = {tensor.grad_fn for tensor in _tensors(call)} - {None}
    if not wanted:
        return not any(weight.requires_grad for weight in module.parameters())
    queue, seen = deque([loss.grad_fn]), {None}
    while queue:
        if (node := queue.popleft()) in wanted:
            return True
        if node not in seen:
            seen.add(node)  # type: ignore[arg-type]
            queue.extend(earlier for earlier, _ in node.next_functions)  # type: ignore[union-attr]
    return False


def _agrees(call: _Call, output: Any) -> bool:
    """Within what sums in another order make of each precision."""

    def is_close(own: Tensor, other: Tensor) -> bool:
        slack = 1e-3 if own.element_size() > 2 else 5e-2
        is_compared = own.requires_grad and own.layout == torch.strided
        return own.shape == other.shape and (not is_compared or torch.allclose(own, other, slack, slack, True))

    fresh = [leaf for leaf in leaves_of(output) if isinstance(leaf, Tensor)]
    return len(fresh) == len(_tensors(call)) and all(map(is_close, _tensors(call), fresh))


@lru_cache(maxsize=256)
def _positional_names(function: Callable[..., Any]) -> list[str]:
    return inspect.getfullargspec(function).args[1:]


@contextmanager
def intercepted(modules: list[nn.Module], function: Callable[..., Any]) -> Iterator[None]:
    """Each one's ``forward`` goes to ``function``, with the module and its own ``forward`` first."""
    with ExitStack() as stack:
        for module in dict.fromkeys(modules):
            stack.enter_context(method_replaced(module, "forward", partial(function, module)))
        yield


def by_name(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The same for a call by position and by keyword."""
    while hasattr(method, "__wrapped__"):
        method = method.__wrapped__
    names = _positional_names(method.__func__) if hasattr(method, "__func__") else []
    named = {names[place] if place < len(names) else f"*{place}": value for place, value in enumerate(args)}
    return dict(sorted((named | kwargs).items()))


class StepCalls:
    """The calls of a model and of its direct parts. A step may use ``self(...)``, ``self.forward`` or ``self.net``.

    The training pass is one that the loss has a gradient through, with every layer's mode and hooks as they are now.
    With ``reuse="check"`` it is made again from its own start and compared; with ``"never"`` the new pass takes its
    place.
    """

    _start: State | None

    def __init__(self, model: nn.Module, reuse: Literal["always", "check", "never"], keeps_start: bool = False) -> None:
        self._keeps_start, self._start = keeps_start, None
        self.reuse, self._is_repeating = reuse, False
        parts = [part for part in model.children() if not isinstance(part, torch.jit.ScriptModule)]
        self._model, self._layers = model, {part: list(part.modules()) for part in parts}
        self._layers[model] = [model, *(layer for layers in self._layers.values() for layer in layers)]
        self._calls: dict[nn.Module, list[_Call]] = {module: [] for module in (model, *parts)}
        self.had_other_inputs = False
        """Whether the model itself was called, but only with other arguments than in the replay."""

    @property
    def has_whole_pass(self) -> bool:
        """Whether the model itself was called, and left its arguments as they were."""
        return bool(self._calls[self._model])

    def has_moved_on(self) -> bool:
        """Whether the step has changed more than running statistics since its first call. It needs ``keeps_start``."""
        norms = {id(own_buffers(layer)) for layer in self._layers[self._model] if hasattr(layer, "running_mean")}
        return self._start is not None and self._start.has_changed(norms)

    @contextmanager
    def from_the_start(self) -> Iterator[None]:
        """With the model's state at the step's first call, if that was kept, and the present switches and weights."""
        if self._start is None:
            yield
            return
        layers = self._layers[self._model]
        switches = _switches({layer: vars(layer) for layer in layers})
        trained = [(own_parameters(layer), *each) for layer in layers for each in layer.named_parameters(recurse=False)]
        with self._start.in_place():
            for layer, values in switches.items():
                vars(layer).update({name: value for name, value in values.items() if value is not None})
            for registry, name, weight in (each for each in trained if each[2].requires_grad):
                registry[name] = weight
            yield

    def recording(self) -> Any:
        return intercepted(list(self._calls), self._record)

    def replaying(self, loss: Tensor) -> Any:
        """Each recorded output is handed out once, so that two calls of a layer with dropout stay two."""
        return intercepted([module for module, calls in self._calls.items() if calls], partial(self._replay, loss))

    def _record(self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._keeps_start and self._start is None:
            self._start = State.of(self._model).copied(with_gradients=True)
        named, attributes = (
            by_name(forward, args, kwargs),
            {layer: vars(layer).copy() for layer in self._layers[module]},
        )
        arguments, rewind = Watched(named), None if self.reuse == "always" else _rewinder(module)
        hooks, output = self._hooks_of(module), forward(*args, **kwargs)
        if torch.is_grad_enabled() and arguments.equals(named):  # else it has side effects, which a replay would skip
            self._calls[module].append(_Call(arguments, output, Watched(output), attributes, hooks, rewind))
        return output

    def _replay(
        self, loss: Tensor, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        call = None if self._is_repeating else self._training_pass(module, by_name(forward, args, kwargs), loss)
        if call is None:
            return forward(*args, **kwargs)
        self._calls[module].remove(call)
        if self.reuse == "check":
            with (
                torch.no_grad(),
                torch.autocast(
                    device := loss.device.type,
                    torch.get_autocast_dtype(device),
                    torch.is_autocast_enabled(device),
                    cache_enabled=False,
                ),
            ):
                self.reuse = (
                    "check" if _agrees(call, self._repeated(call, partial(forward, *args, **kwargs))) else "never"
                )
        return self._repeated(call, partial(forward, *args, **kwargs)) if self.reuse == "never" else call.output

    def _hooks_of(self, module: nn.Module) -> list[int]:
        return [key for layer in self._layers[module] for name in FORWARD_HOOKS for key in vars(layer).get(name, ())]

    def _training_pass(self, module: nn.Module, named: dict[str, Any], loss: Tensor) -> _Call | None:
        """Of several, the first that had all switches as they are now."""
        equal = [call for call in self._calls[module] if call.arguments.equals(named)]
        self.had_other_inputs |= module is self._model and not equal
        found = [
            call
            for call in equal
            if all(layer.training == own.get("training", layer.training) for layer, own in call.attributes.items())
            and call.hooks == self._hooks_of(module)
            and call.returned.equals(call.output)
            and _feeds(call, module, loss)
        ]
        if len(found) > 1:
            now = _switches({layer: vars(layer) for layer in self._layers[module]})
            found.sort(key=lambda call: _switches(call.attributes) != now)
        return next(iter(found), None)

    def _repeated(self, call: _Call, forward: Callable[[], Any]) -> Any:
        assert call.rewound is not None
        self._is_repeating = True
        try:
            with call.rewound():
                return forward()
        finally:
            self._is_repeating = False
