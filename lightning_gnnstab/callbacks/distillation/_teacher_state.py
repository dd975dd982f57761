"""All that a teacher's answers rest on. A change to it is seen, and one that its own ``forward`` makes is undone."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from ..._compat import REGISTRIES, own_buffers, own_parameters
from ...identity import Watch, alike, is_opaque, methods_of, outside_variables, users_classes


def _functions_of(layers: list[nn.Module]) -> list[Any]:
    """The user's code that a ``forward`` may reach. Lightning's hooks are not among it."""
    methods = (
        each for cls in {c for layer in layers for c in users_classes(layer)} for each in methods_of(cls).items()
    )
    own = [method for name, method in methods if name == "forward" or not hasattr(LightningModule, name)]
    return own + [value for layer in layers for value in vars(layer).values() if inspect.isfunction(value)]


def _are_equal(tensors: list[Tensor], kept: list[Tensor]) -> bool:
    """With one wait for an accelerator."""
    flags = []
    for own, other in zip(tensors, kept, strict=True):
        if own.is_cpu and other.is_cpu:
            if not torch.equal(own, other) and not alike(own.detach(), other):  # NaN is equal to itself
                return False
        elif own.shape != other.shape or own.device != other.device:
            return False
        else:
            flags.append(own.isclose(other, 0, 0, equal_nan=True).all())
    return not flags or bool(torch.stack(flags).all())


class TeacherState:
    """Tensors are compared by value, since a write through ``.data`` leaves no other trace."""

    def __init__(self, models: Sequence[nn.Module], callers: Sequence[Any] = ()) -> None:
        """``callers`` are the adapters' ``forward``s."""
        self._models, self._callers = models, [each for each in callers if inspect.isfunction(each)]
        self._take()

    def _take(self) -> None:
        layers = [layer for model in self._models for layer in model.modules()]
        held = [
            value
            for each in layers
            for value in chain(*(own.values() for own in (vars(each), own_parameters(each), own_buffers(each))))
        ]
        self._tensors = [each for each in held if type(each) in (Tensor, nn.Parameter) and each.layout == torch.strided]
        self._kept = [each.detach().clone() for each in self._tensors]
        hooks = [vars(layer).get(name) for layer in layers for name in REGISTRIES if "hook" in name]
        outside = set(map(id, (*self._tensors, *hooks, *layers, *filter(is_opaque, held))))
        self._own = Watch(map(vars, layers), outside, undoable=True)
        self._functions = [*_functions_of(layers), *self._callers]
        self._look_outside()

    def _look_outside(self) -> None:
        named = [(function, *each) for function in self._functions for each in outside_variables(function).items()]
        self._globals = [(f.__globals__, name, value) for f, name, value in named if f.__globals__.get(name) is value]
        cells = [cell for function in self._functions for cell in function.__closure__ or ()]
        values = [value for _, _, value in named]
        self._outer = Watch(
            [*cells, *values], {id(each) for each in values if is_opaque(each) or isinstance(each, nn.Module)}
        )

    def _changed_outside(self) -> bool:
        return self._outer.changed() or any(where.get(name) is not value for where, name, value in self._globals)

    def changed(self) -> bool:
        """Since it was last asked."""
        if self._own.changed() or self._changed_outside():
            self._take()
        elif not _are_equal(self._tensors, self._kept):
            self._kept = [each.detach().clone() for each in self._tensors]
        else:
            return False
        return True

    @contextmanager
    def kept(self) -> Iterator[None]:
        """For a pass right after ``changed``."""
        try:
            yield
        finally:
            if is_other := self._own.changed():
                self._own.undo()
            for tensor, kept in (
                () if _are_equal(self._tensors, self._kept) else zip(self._tensors, self._kept, strict=True)
            ):
                tensor.data = tensor.data.copy_(kept) if tensor.shape == kept.shape else kept.clone()
            if is_other or self._changed_outside():
                self._take()
