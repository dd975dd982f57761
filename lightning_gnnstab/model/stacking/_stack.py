"""One call of the first member's code, under ``torch.func.vmap``, with the tensors of all members."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._compat import BUFFERS, CHILDREN, copy_each, mark_as_parameter, own_buffers, own_parameters, version_of
from ...identity import difference
from ...numerics import is_out_of_memory
from ._layer import Column, StackedLayer, is_metric
from ._refusal import CannotStack, NotBuiltYet, located
from ._rules import StackedRules
from ._stand_ins import Effect

_NEVER_STACKED = (torch.jit.ScriptModule, nn.SyncBatchNorm)


@dataclass
class StackedCall:
    """A stacked call. The members are as they were until :meth:`write_back` and its ``effects`` have run.

    Attributes:
        result: What the call returned.
        effects: What is left to do for each member, in order.
        trained: Each stacked tensor that needs a gradient, with the members' own.
        largest: The values in one member's largest intermediate tensor.
    """

    result: Any = None
    effects: list[Effect] = field(default_factory=list)
    trained: list[tuple[Tensor, Column]] = field(default_factory=list)
    largest: int = 0
    written: list[tuple[Tensor, Column]] = field(default_factory=list)

    def write_back(self) -> None:
        """Give each member its running statistics, and whatever else was changed in place."""
        with torch.inference_mode():
            for stacked, column in self.written:
                copy_each(column, stacked.unbind())


class MemberStack:
    """Members of one architecture. They keep their own tensors, which are stacked anew for each call.

    Raises:
        CannotStack: From any method, if a stacked call would not do what a call of each member does.
    """

    def __init__(self, members: Sequence[nn.Module]) -> None:
        self.members = members
        self._layers: list[StackedLayer] = []
        self._children: list[list[nn.Module | None]] = []
        self._places: dict[int, int] = {}

    def update(self) -> None:
        """Compare whatever has changed in the members since the last call."""
        outdated = [layer for layer in self._layers if layer.is_outdated()]
        if not self._layers or (outdated and self._children != self._children_now()):
            self._layers, trees = [], _aligned(self.members)
            self._number(list(trees.values()))
            self._layers = [StackedLayer(path, modules, self._places) for path, modules in trees.items()]
            self._children = self._children_now()
        elif outdated:
            self._number([layer.modules for layer in self._layers])
            for layer in outdated:
                layer.compare()

    def _children_now(self) -> list[list[nn.Module | None]]:
        return [list(vars(module)[CHILDREN].values()) for layer in self._layers for module in layer.modules]

    def _number(self, layers: Sequence[Sequence[nn.Module]]) -> None:
        self._places.clear()
        for place, modules in enumerate(layers):
            for module in modules:
                held = chain([module], own_parameters(module).values(), own_buffers(module).values())
                self._places.update((id(each), place) for each in held if each is not None)

    def call(
        self,
        act: Callable[[nn.Module, list[Effect]], Any],
        *,
        own_noise: bool = False,
        lent: Mapping[str, Any] | None = None,
        weights: Sequence[Mapping[str, Tensor]] | None = None,
        around: Callable[[nn.Module], AbstractContextManager[Any]] = nullcontext,
    ) -> StackedCall:
        """Call ``act(first member, effects)`` for all members. :meth:`update` comes first.

        Args:
            act: Its tensors leave the call through ``capture`` or ``stacked_values``.
            own_noise: Each member draws random numbers of its own; otherwise all draw the same.
            lent: Attributes that the member has for this call.
            weights: For each member, a ``state_dict`` that stands in for its own.
            around: A context for the first member, which is entered before it gets the stacked tensors.
        """
        call, first = StackedCall(), self.members[0]

        def run(tensors: Sequence[Tensor], _: Tensor) -> tuple[()]:
            with ExitStack() as standing_in:
                for layer, numbers in zip(self._layers, numbers_by_layer, strict=True):
                    own = {name: tensors[number] for name, number in numbers.items()}
                    for name in own.keys() & own_parameters(layer.modules[0]).keys():
                        mark_as_parameter(own[name])
                    own |= (lent or {}) if layer is self._layers[0] else {}
                    standing_in.enter_context(layer.standing_in(own, call.effects))
                with StackedRules(len(self.members)) as rules:
                    call.result = act(first, call.effects)
            call.largest = rules.largest
            return ()

        try:
            with around(first):
                columns, numbers_by_layer, buffers = self._columns(weights)
                stacked = list(map(_stack, columns))
                versions, drawn = list(map(version_of, stacked)), _other_generators()
                size = torch.empty(len(self.members), 0)  # vmap needs one input, also for members without any tensor
                torch.func.vmap(run, randomness="different" if own_noise else "same")(stacked, size)
        except (CannotStack, Exception) as error:
            if isinstance(error, NotBuiltYet) or is_out_of_memory(error):
                raise
            raise located(error, dict(first.named_modules())) from error
        if own_noise and _other_generators() != drawn:
            raise CannotStack("Python's `random` or NumPy's is drawn from, which would give all members one draw")
        for number, (tensor, column) in enumerate(zip(stacked, columns, strict=True)):
            if tensor.requires_grad:
                call.trained.append((tensor, column))
            if number in buffers or version_of(tensor) != versions[number]:  # BatchNorm's kernel leaves no mark
                call.written.append((tensor, column))
        return call

    def _columns(
        self, weights: Sequence[Mapping[str, Tensor]] | None
    ) -> tuple[list[Column], list[dict[str, int]], set[int]]:
        """The distinct columns, the number of each in each layer, and the numbers of buffers. Tied ones count once."""
        numbers: dict[tuple[int, ...], int] = {}
        columns: list[Column] = []
        by_layer: list[dict[str, int]] = []
        buffers = set()
        for layer in self._layers:
            by_layer.append({})
            for name, column in (layer.columns | ({} if weights is None else _given(layer, weights))).items():
                number = by_layer[-1][name] = numbers.setdefault(tuple(map(id, column)), len(columns))
                if number == len(columns):
                    columns.append(column)
                if torch.is_grad_enabled() and len({tensor.requires_grad for tensor in column}) > 1:
                    raise CannotStack(f"`{layer.path}.{name}` is frozen in some members only".replace("`.", "`"))
                if len({tensor.dtype for tensor in column}) > 1:
                    raise CannotStack(f"`{layer.path}.{name}` differs in type between members".replace("`.", "`"))
                if name in vars(layer.modules[0])[BUFFERS]:
                    buffers.add(number)
        return columns, by_layer, buffers


def _given(layer: StackedLayer, weights: Sequence[Mapping[str, Tensor]]) -> dict[str, Column]:
    columns = {}
    for name, own in (own_parameters(layer.modules[0]) | own_buffers(layer.modules[0])).items():
        key = f"{layer.path}.{name}".lstrip(".")
        if own is not None and any(key in each for each in weights):
            column = tuple(each[key].to(own.device, own.dtype) for each in weights)
            if name in layer.columns or not all(torch.equal(own, other) for other in column):
                columns[name] = column
    return columns


def _stack(column: Column) -> Tensor:
    needs_gradient = torch.is_grad_enabled() and column[0].requires_grad
    with torch.inference_mode(False), torch.no_grad():
        return torch.stack(column).requires_grad_(needs_gradient)


def _other_generators() -> tuple[Any, ...]:
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), position


def _aligned(members: Sequence[nn.Module]) -> dict[str, list[nn.Module]]:
    """The layers at each path. A layer that has two paths is listed at the first."""
    trees = [_layers_of(member) for member in members]
    for tree in trees[1:]:
        for path in [path for path in (*trees[0], *tree) if path not in tree or path not in trees[0]]:
            raise CannotStack(f"the members differ in their layers: only some have `{path}`")
    aligned = {path: [tree[path] for tree in trees] for path in trees[0]}
    places = {id(module): place for place, modules in enumerate(aligned.values()) for module in modules}
    for path, modules in aligned.items():
        name = f"`{path}`" if path else "the module"
        if isinstance(modules[0], _NEVER_STACKED):
            raise CannotStack(f"{name} is a {type(modules[0]).__name__}")
        for other in modules[1:]:
            if difference(type(modules[0]), type(other), places) is not None:
                kinds = f"{type(modules[0]).__name__} and {type(other).__name__}"
                raise CannotStack(f"the members differ in the class of {name}: {kinds}")
    return aligned


def _layers_of(member: nn.Module) -> dict[str, nn.Module]:
    layers = dict(member.named_modules())
    inside_metrics = {id(part) for layer in layers.values() if is_metric(layer) for part in layer.modules()}
    return {path: layer for path, layer in layers.items() if id(layer) not in inside_metrics}
