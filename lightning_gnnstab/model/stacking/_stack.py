"""One call of the first member's code, under ``torch.func.vmap``, with the tensors of all members."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._compat import BUFFERS, CHILDREN, copy_each, mark_as_parameter, own_buffers, own_parameters, version_of
from ...identity import alike, difference, kind_of
from ...numerics import is_out_of_memory
from ._layer import Column, StackedLayer, is_metric
from ._refusal import CannotStack, NotBuiltYet, StackMore, located
from ._rules import StackedRules, memory_of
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
        columns: The members' own tensors that were stacked.
        path: The functions of torch that were called, and the kinds of change that are left.
    """

    result: Any = None
    effects: list[Effect] = field(default_factory=list)
    trained: list[tuple[Tensor, Column]] = field(default_factory=list)
    largest: int = 0
    written: list[tuple[Tensor, Column]] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    path: list[Hashable] = field(default_factory=list)

    def write_back(self, place: int | None = None) -> None:
        """Give each member, or the one at ``place``, its running statistics and whatever else was changed in place."""
        part = slice(None) if place is None else slice(place, place + 1)
        with torch.inference_mode():
            for stacked, column in self.written:
                copy_each(column[part], stacked.unbind()[part])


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
        outdated += _parted([layer for layer in self._layers if layer.alike and layer not in outdated])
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
            for tensor, column in zip(tensors, columns, strict=True):
                vars(tensor).update(vars(column[0]))  # such as a mark that exempts it from weight decay
            with ExitStack() as standing_in:
                for layer, numbers in zip(self._layers, numbers_by_layer, strict=True):
                    own = {name: tensors[number] for name, number in numbers.items()}
                    for name in own.keys() & own_parameters(layer.modules[0]).keys():
                        mark_as_parameter(own[name])
                    own |= (lent or {}) if layer is self._layers[0] else {}
                    standing_in.enter_context(layer.standing_in(own, call.effects))
                marks = _attributes_of(tensors)
                with rules:
                    call.result = act(first, call.effects)
                if _attributes_of(tensors) != marks:
                    raise CannotStack("an attribute of a parameter or a buffer is set")
            return ()

        @cache
        def holders() -> dict[int | None, list[tuple[StackedLayer, str, bool]]]:
            """By memory, the attributes whose tensors serve all members, and whether the call has a copy of them."""
            found = defaultdict(list)
            for layer, numbers in zip(self._layers, numbers_by_layer, strict=True):
                for name, tensor in [*layer.held, *((name, stacked[numbers[name]]) for name in layer.copied)]:
                    found[memory_of(tensor)].append((layer, name, name in layer.copied))
            return {memory: own for memory, own in found.items() if memory}

        def before_write(tensor: Tensor, differs: bool) -> None:
            held = holders().get(memory_of(tensor), ())
            if refusals := [layer.refusal_to_write(name, differs) for layer, name, copy in held if differs or not copy]:
                raise next((each for each in refusals if not isinstance(each, StackMore)), refusals[0])

        try:
            with around(first):
                columns, numbers_by_layer, buffers = self._columns(weights)
                copies = {
                    own[name]
                    for layer, own in zip(self._layers, numbers_by_layer, strict=True)
                    for name in layer.copied
                }
                # A `state_dict` that stands in may differ where the members do not.
                dims = [None if number in copies and weights is None else 0 for number in range(len(columns))]
                stacked = list(map(_stack, columns, dims))
                versions, drawn = list(map(version_of, stacked)), _other_generators()
                rules = StackedRules(len(self.members), stacked, before_write)
                size = torch.empty(len(self.members), 0)  # vmap needs one input, also for members without any tensor
                torch.func.vmap(run, (dims, 0), randomness="different" if own_noise else "same")(stacked, size)
        except (CannotStack, Exception) as error:
            if isinstance(error, NotBuiltYet | StackMore) or is_out_of_memory(error):
                raise
            raise located(error, dict(first.named_modules())) from error
        if own_noise and _other_generators() != drawn:
            raise CannotStack("Python's `random` or NumPy's is drawn from, which would give all members one draw")
        changed = [version_of(tensor) != version for tensor, version in zip(stacked, versions, strict=True)]
        if any(changed):
            self._check_no_views(columns, changed)
        for number, (tensor, column) in enumerate(zip(stacked, columns, strict=True)):
            if tensor.requires_grad:
                call.trained.append((tensor, column))
            if id(tensor) in rules.flagged:
                call.effects.append(partial(_set_flag, column, tensor.requires_grad))
            if dims[number] is None:
                call.written.append((tensor.expand(len(column), *tensor.shape), column))
            elif number in buffers or changed[number]:  # BatchNorm's kernel leaves no mark
                call.written.append((tensor, column))
        call.largest, call.columns, call.path = rules.largest, columns, rules.path
        call.path += [*(layer.modules[0].training for layer in self._layers), *map(_kind_of_effect, call.effects)]
        call.path += [tuple(changed), tuple(tensor.requires_grad for tensor in stacked)]
        return call

    def _check_no_views(self, columns: list[Column], changed: list[bool]) -> None:
        """Stacking parts a tensor from its views, so that a write to one would not reach the others."""
        held = {id(tensor): tensor for layer in self._layers for _, tensor in layer.held}
        memories = list(map(memory_of, (*(column[0] for column in columns), *held.values())))
        for column, memory in compress(zip(columns, memories, strict=False), changed):
            if memory and memories.count(memory) > 1:
                names = (
                    f"{each.path}.{n}" for each in self._layers for n, c in each.columns.items() if c[0] is column[0]
                )
                raise CannotStack(f"`{next(names, '').lstrip('.')}` is written to, and another tensor is a view of it")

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
                if any(map(vars, column)) and not all(alike(vars(column[0]), vars(other)) for other in column[1:]):
                    raise CannotStack(f"`{layer.path}.{name}` has other attributes in some members".replace("`.", "`"))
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


def _stack(column: Column, dim: int | None) -> Tensor:
    with torch.inference_mode(False), torch.no_grad():
        return column[0].clone() if dim is None else torch.stack(column).requires_grad_(column[0].requires_grad)


def _attributes_of(tensors: Sequence[Tensor]) -> list[Any]:
    return [(name, id(value)) for tensor in tensors for name, value in vars(tensor).items()]


def _set_flag(column: Column, requires_grad: bool, place: int) -> None:
    column[place].requires_grad = requires_grad


def _kind_of_effect(effect: Any) -> Hashable:
    """With the name of the attribute or the logged value, if it has one."""
    name = effect.args[0] if isinstance(effect, partial) else getattr(effect, "name", None)
    return name if isinstance(name, str) else None


def _parted(layers: list[StackedLayer]) -> list[StackedLayer]:
    """Those whose equal tensors are so no longer. A hook's write through ``.data`` or NumPy leaves no other mark."""
    columns = [(layer, column) for layer in layers for column in layer.alike if len(column) > 1]
    if any(len(set(map(kind_of, column))) > 1 for _, column in columns):
        return layers
    flags = [(torch.stack(column) != column[0]).any().to(columns[0][1][0].device) for _, column in columns]
    parted = torch.stack(flags).tolist() if flags else []
    return [layer for (layer, _), has_parted in zip(columns, parted, strict=True) if has_parted]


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
