"""One layer of all members: which of its attributes are stacked, which are common, and which cannot be read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torchmetrics import Metric, MetricCollection

from ..._compat import BUFFERS, CHILDREN, FORWARD_PRE_HOOKS, HOOKS, PARAMETERS, TIMINGS, TRAINER
from ...identity import SMALL, Watch, difference, kind_of
from ._per_member import capture, of_member
from ._refusal import CannotStack, NotBuiltYet, StackMore
from ._stand_ins import AppendOnly, Effect, MetricStandIn, TrainerStandIn, Unreadable, class_without

Column = tuple[Tensor, ...]
"""The tensor of one name in each member."""
_MISSING = object()
_REGISTRIES = (PARAMETERS, BUFFERS, CHILDREN)


def is_metric(module: nn.Module | None) -> bool:
    return isinstance(module, Metric | MetricCollection)


def entries_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A layer's parameters, buffers, layers and plain attributes, as far as its results depend on them."""
    entries = {name: value for name, value in attributes.items() if name not in (*_REGISTRIES, TIMINGS)}
    return entries | attributes[PARAMETERS] | attributes[BUFFERS] | attributes[CHILDREN]


def _holder(attributes: dict[str, Any], name: str) -> dict[str, Any]:
    return next((attributes[registry] for registry in _REGISTRIES if name in attributes[registry]), attributes)


def _not_built_yet(*args: Any) -> None:
    raise NotBuiltYet("a lazy layer has no weights yet")


class StackedLayer:
    """The first member's layer does the work of all.

    Args:
        path: Its name in a member.
        modules: The layer of each member.
        places: The place of each layer and registered tensor of the members, by id.

    Attributes:
        columns: The tensors that are stacked, by name.
        copied: The names of those that stay equal in all members, so that one copy serves a call.
        alike: These, and the other small tensors that are equal in all members.
        held: The first member's tensors that serve all, each with the name of the attribute that leads to it.
    """

    def __init__(self, path: str, modules: Sequence[nn.Module], places: Mapping[int, int]) -> None:
        self.path, self.modules, self._places = path, modules, places
        self._records: set[str] = set()
        """The lists that a step has appended to. They would be dear to compare again and again."""
        self._written: dict[str, bool] = {}
        """The tensors that a step writes to, and whether each member writes values of its own."""
        self.compare()

    def _named(self, name: str) -> str:
        return ".".join(filter(None, (self.path, name.lstrip("_") if name.endswith("hparams") else name)))

    def compare(self) -> None:
        self.columns: dict[str, Column] = {}
        self._unreadable: dict[str, str] = {}
        self._metrics: dict[str, Sequence[Any]] = {}
        self._lists: dict[str, bool] = {}
        """Whether each has the same contents in all members."""
        self._stackable: set[str] = set()
        self.copied: set[str] = set()
        self._is_undone = False
        common: dict[str, Sequence[Any]] = {}
        entries = [entries_of(vars(module)) for module in self.modules]
        self._lazy = any(isinstance(value, Tensor) and is_lazy(value) for own in entries for value in own.values())
        outside = {*self._places, *(id(vars(each).get(name)) for each in self.modules for name in (TRAINER, TIMINGS))}
        for name in dict.fromkeys(name for own in entries for name in own if name != TRAINER):
            values = [own.get(name, _MISSING) for own in entries]
            if self._is_common(name, values):
                common[name] = values
            else:
                outside.update(map(id, values))
        tensors = [values for values in common.values() if isinstance(values[0], Tensor) and not is_lazy(values[0])]
        outside -= {id(tensor) for values in tensors for tensor in values}
        small = [name for name in common if name in self._stackable and common[name][0].numel() <= SMALL]
        self.alike = [*(tuple(common[name]) for name in small), *(self.columns[name] for name in self.copied)]
        # What all members share is their own affair, and may be as large as a data set.
        outside.update(id(values[0]) for values in common.values() if len(values) > 1 and values[0] is values[-1])
        self._watch = Watch([vars(module) for module in self.modules], outside)
        self._insides = {name: Watch(values[:1], outside, undoable=True) for name, values in common.items()}
        self._any_inside = Watch([values[0] for values in common.values()], outside)
        self.held = [(name, tensor) for name, watch in self._insides.items() for tensor in watch.tensors]

    def _is_common(self, name: str, values: Sequence[Any]) -> bool:
        """Whether the first member's value serves all. Otherwise, note what takes its place."""
        first = values[0]
        if is_metric(first) and name in vars(self.modules[0])[CHILDREN]:
            self._metrics[name] = values
            return False
        if name in self._records and all(type(value) is list for value in values):
            self._lists[name] = False
            return False
        stackable = _are_stackable(values) and (len(values) == 1 or first is not values[-1])
        self._stackable.update([name] if stackable else ())
        if stackable and (self._written.get(name) or _is_always_stacked(first)):
            self.columns[name] = tuple(values)
            return False
        # A hook's key is only its handle.
        compared = [list(value.values()) for value in values] if name.endswith(HOOKS) and _are_dicts(values) else values
        differences = (difference(compared[0], other, self._places_but(values)) for other in compared[1:])
        is_unbuilt = isinstance(first, Tensor) and is_lazy(first)
        where = "" if is_unbuilt else next((d for d in differences if d is not None), None)
        if all(type(value) is list for value in values):
            self._lists[name] = where is None
        elif stackable and (where is not None or name in self._written):
            self.columns[name] = tuple(values)
            self.copied.update([name] if where is None else ())
            return False
        elif where is not None:
            self._unreadable[name] = f"`{self._named(name)}{where}` is read, and is not the same in all members"
        return where is None

    def _places_but(self, values: Sequence[Any]) -> Mapping[int, int]:
        """A registered tensor is compared by its values where it is met under its own name."""
        return {} if isinstance(values[0], Tensor) else self._places

    def refusal_to_write(self, name: str, differs: bool) -> CannotStack:
        """For a call that writes to a tensor which serves all. With ``differs``, each member writes its own values."""
        if name not in self._stackable:
            return CannotStack(f"`{self._named(name)}` is changed in place, and each member has its own")
        self._written[name], self._is_undone = differs, True
        return StackMore()

    def is_outdated(self) -> bool:
        return self._lazy or self._is_undone or self._watch.changed()

    @contextmanager
    def standing_in(self, lent: Mapping[str, Any], effects: list[Effect]) -> Iterator[None]:
        """Give the first member's layer a copy of its attributes, with those of ``lent`` in place.

        What a call assigns or appends becomes ``effects``, and the layer is left as it was.
        """
        module = self.modules[0]
        own, cls = vars(module), type(module)
        attributes = own | {registry: dict(own[registry]) for registry in _REGISTRIES}
        for name in self._unreadable:
            _holder(attributes, name).pop(name, None)
        for name, value in (self._stand_ins(own, effects) | dict(lent)).items():
            if name in self.columns and _holder(attributes, name).get(name) is None:
                continue  # a cache or a mask, which isolation has set aside
            _holder(attributes, name)[name] = value
        before = entries_of(attributes)
        module.__dict__ = attributes
        if self._unreadable:
            module.__class__ = class_without(cls, tuple(self._unreadable.items()))  # type: ignore[arg-type]
        try:
            yield
        finally:
            module.__dict__, module.__class__ = own, cls
            changed = self._undo_changes_inside()
        if changed:
            raise self.refusal_to_write(changed[0], differs=True)
        self._note_changes(own, before, attributes, effects)

    def _stand_ins(self, own: Mapping[str, Any], effects: list[Effect]) -> dict[str, Any]:
        found: dict[str, Any] = {
            name: MetricStandIn(self._named(name), metrics, effects) for name, metrics in self._metrics.items()
        }
        for name, is_alike in self._lists.items():
            found[name] = list(own[name]) if is_alike else AppendOnly(self._named(name))
        if own.get(TRAINER) is not None:
            found[TRAINER] = TrainerStandIn(own[TRAINER])
        if isinstance(layer := self.modules[0], nn.RNNBase):
            kind = f"`{self.path}` is an `nn.{type(layer).__name__}`, which torch runs for one model at a time"
            found["forward"] = found["flatten_parameters"] = Unreadable(kind)
        if self._lazy:
            found[FORWARD_PRE_HOOKS] = {0: _not_built_yet}
        return found

    def _undo_changes_inside(self) -> list[str]:
        if not self._any_inside.changed():
            return []
        changed = [name for name, watch in self._insides.items() if watch.changed()]
        for name in changed:
            self._insides[name].undo()
        self._is_undone = True
        return changed

    def _note_changes(
        self, own: Mapping[str, Any], before: Mapping[str, Any], now: dict[str, Any], effects: list[Effect]
    ) -> None:
        after = entries_of(now)
        for name in before.keys() - after.keys():
            raise CannotStack(f"`{self._named(name)}` is deleted")
        for name, value in after.items():
            if value is not before.get(name, _MISSING):
                if isinstance(value, nn.Parameter) or name in own[PARAMETERS]:
                    raise CannotStack(f"the parameter `{self._named(name)}` is assigned")
                captured = capture(value, f"the new `{self._named(name)}`")
                effects.append(partial(self._assign, name, name in now[BUFFERS], captured))
            elif name in self._lists and (added := self._added_to(name, value, own[name])):
                self._records.add(name)
                effects.append(partial(self._append, name, capture(added, f"an item of `{self._named(name)}`")))

    def _added_to(self, name: str, now: Any, earlier: list[Any]) -> list[Any]:
        if isinstance(now, AppendOnly):
            return now.added
        if len(now) < len(earlier) or any(old is not new for old, new in zip(earlier, now, strict=False)):
            raise CannotStack(f"`{self._named(name)}` is changed by more than `append` and `extend`")
        return now[len(earlier) :]

    def _assign(self, name: str, is_buffer: bool, captured: Any, place: int) -> None:
        attributes = vars(self.modules[place])
        (attributes[BUFFERS] if is_buffer else _holder(attributes, name))[name] = of_member(captured, place)

    def _append(self, name: str, captured: Any, place: int) -> None:
        vars(self.modules[place])[name].extend(of_member(captured, place))


def _are_dicts(values: Sequence[Any]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _are_stackable(values: Sequence[Any]) -> bool:
    if not all(type(value) in (Tensor, nn.Parameter) and value.is_leaf for value in values):
        return False
    return values[0].layout == torch.strided and len(set(map(kind_of, values))) == 1


def _is_always_stacked(tensor: Tensor) -> bool:
    """Weights, and what a kernel may write to unseen. Indices and masks stay common, since shapes follow from them."""
    is_weight = tensor.requires_grad or isinstance(tensor, nn.Parameter)
    return is_weight or tensor.numel() <= (SMALL if tensor.is_floating_point() else 1)
