"""What a model holds from one call to the next: attributes, containers, buffers, and weights that evolve."""

from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from operator import is_
from types import SimpleNamespace
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torch_geometric.data.data import BaseData
from torchmetrics import Metric

from .._compat import HOOKS, LAYER_INTERNALS, own_buffers, own_parameters
from ..identity import CONSTANTS, SMALL, alike, is_opaque, users_classes
from ..numerics import ONE_AT_A_TIME
from ._isolation import is_lazy_layer

_FEW_ITEMS = 64
"""A longer container may gain, lose and replace items, but nothing is looked for inside them."""
_EVOLVING_WEIGHTS = 2**20  # a larger weight is a table, which no `forward` writes to
_MOST_CONTAINERS = 20_000
_CONTAINERS = (dict, list, deque, set)


@cache
def _of_the_framework() -> frozenset[str]:
    return frozenset(vars(LightningModule())) - {"training"}


def _is_attribute(name: str, value: Any) -> bool:
    is_internal = name in _of_the_framework() or name.startswith(LAYER_INTERNALS) or name.endswith(HOOKS)
    return not is_internal and (not callable(value) or _is_plain_object(value))


def _is_weight(name: str, value: Any) -> bool:
    return not name.startswith(LAYER_INTERNALS) and (value is None or value.numel() <= _EVOLVING_WEIGHTS)


def _is_plain_object(value: Any) -> bool:
    """Of the user's own class, or with tensors, as TGN's ``LastNeighborLoader``."""
    is_other = isinstance(value, (*CONSTANTS, Tensor, nn.Module, BaseData, Dataset, DataLoader)) or is_opaque(value)
    if is_other or not hasattr(value, "__dict__") or hasattr(value, "__wrapped__"):  # that one stands in for a method
        return False
    is_own = isinstance(value, SimpleNamespace) or bool(users_classes(value))
    return is_own or any(isinstance(part, Tensor) for part in vars(value).values())


@dataclass(frozen=True)
class _Held:
    """A container, and what it held."""

    holder: Any
    content: Any
    counts: Callable[[str, Any], bool] | None
    """Which entries of a module's dict are state; of the user's own containers, all are."""
    is_metric: bool

    @classmethod
    def of(cls, holder: Any, counts: Callable[[str, Any], bool] | None, is_metric: bool) -> Self:
        if counts is not None:
            return cls(holder, {key: value for key, value in holder.items() if counts(key, value)}, counts, is_metric)
        return cls(holder, dict(holder) if isinstance(holder, dict) else list(holder), None, is_metric)

    def now(self) -> Self:
        return self.of(self.holder, self.counts, self.is_metric)

    @property
    def values(self) -> Any:
        return self.content.values() if isinstance(self.content, dict) else self.content

    @property
    def is_searched(self) -> bool:
        return self.counts is not None or len(self.content) <= _FEW_ITEMS

    def _is_in_place(self) -> bool:
        if isinstance(self.holder, set):
            return self.holder == set(self.content)
        now, then = ([*own, *own.values()] if isinstance(own, dict) else own for own in (self.holder, self.content))
        return len(now) == len(then) and all(map(is_, now, then))

    def put_back(self) -> None:
        holder = self.holder
        if self.counts is None and self._is_in_place():  # another thread may be reading it
            return
        if self.counts is not None:
            for key in self.now().content.keys() - self.content.keys():
                del holder[key]
        else:
            holder.clear()
        if isinstance(self.content, dict):
            for key, value in self.content.items():
                holder[key] = value
        else:
            (holder.update if isinstance(holder, set) else holder.extend)(self.content)


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return alike(first.detach(), second.detach())
    return isinstance(first, (*CONSTANTS, np.ndarray)) and type(first) is type(second) and alike(first, second)


@dataclass(frozen=True)
class State:
    """The contents of a model's containers. Those stay the user's own objects, and only their contents are swapped."""

    held: list[_Held]

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        """It shares the model's tensors."""
        held: list[_Held] = []
        for layer in (layer for layer in model.modules() if not is_lazy_layer(layer)):
            is_metric, is_scripted = isinstance(layer, Metric), isinstance(layer, torch.jit.ScriptModule)
            held.append(_Held.of(own_buffers(layer), lambda name, value: True, is_metric))
            if not is_scripted:
                held.append(_Held.of(vars(layer), _is_attribute, is_metric))
                held.append(_Held.of(own_parameters(layer), _is_weight, is_metric))
        seen = {id(each.holder) for each in held}
        for outer in held:  # it grows
            values = list(outer.values) if outer.is_searched else []
            for value in values:  # so does this
                holder = value if isinstance(value, _CONTAINERS) else vars(value) if _is_plain_object(value) else None
                if isinstance(value, tuple):
                    values += value[:_FEW_ITEMS]
                elif holder is not None and id(holder) not in seen and len(held) < _MOST_CONTAINERS:
                    seen.add(id(holder))
                    held.append(_Held.of(holder, None, outer.is_metric))
        return cls(held)

    def copied(self, which: Literal["all", "small"] = "all", *, with_gradients: bool = False) -> Self:
        """With tensors of its own, which may be written to. Those that are one in the model are one here.

        ``with_gradients``, the weights that are trained stay the model's own.
        """
        copies: dict[int, Any] = {}

        def copy(value: Any) -> Any:
            if type(value) is tuple:
                return (*map(copy, value[:_FEW_ITEMS]), *value[_FEW_ITEMS:])
            is_tensor = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
            if not is_tensor and type(value) is not np.ndarray:
                return value
            if (value.numel() if is_tensor else value.size) > SMALL and which == "small":
                return value
            if with_gradients and isinstance(value, nn.Parameter) and value.requires_grad:
                return value
            if id(value) not in copies:
                own = value.clone() if is_tensor else value.copy()
                copies[id(value)] = nn.Parameter(own, value.requires_grad) if isinstance(value, nn.Parameter) else own
                getattr(copies[id(value)], "__dict__", {}).update(getattr(value, "__dict__", {}))
            return copies[id(value)]

        def of(each: _Held) -> _Held:
            if not each.is_searched or isinstance(each.holder, set):
                return each
            values = list(map(copy, each.values))
            is_dict = isinstance(each.content, dict)
            return replace(each, content=dict(zip(each.content, values, strict=True)) if is_dict else values)

        with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
            return type(self)(list(map(of, self.held)))

    def has_changed(self, without: Container[int] = ()) -> bool:
        """Whether the model holds anything else now, apart from its mode, its Metrics and the dicts of these ids."""

        def differs(then: _Held) -> bool:
            first, second = then.content, then.now().content
            if isinstance(then.holder, set):
                return then.holder != set(first)
            if not isinstance(first, dict):
                return len(first) != len(second) or not all(map(_same, first, second))
            keys = (key for key in first if key != "training" or then.counts is None)
            return first.keys() != second.keys() or not all(_same(first[key], second[key]) for key in keys)

        return any(differs(each) for each in self.held if not each.is_metric and id(each.holder) not in without)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Afterwards the model has what it had."""
        with ONE_AT_A_TIME:
            before = [each.now() for each in self.held]
            try:
                for each in self.held:
                    each.put_back()
                yield
            finally:
                for each in before:
                    each.put_back()
