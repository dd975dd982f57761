"""Outputs whose scale depends on the mode, as where a model restores its target's unit only in evaluation."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..._checks import warn
from ..._compat import own_buffers, own_parameters, version_of
from ...identity import SMALL, alike, users_classes
from ...model import ModelAdapter, isolated, raw_output, task_of

_ENOUGH_ROWS = 8  # to tell a line from a curve
_FEW_VALUES, _MOST_FALSE_ALARMS = 256, 4
_OF_EVERY_MODULE = {*vars(LightningModule()), "forward", "training_step"}
_NOISE, _ROUNDING, _FAR = 0.1, 1e-4, 5


class _WithoutDropout(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_noise = kwargs and "training" in kwargs and "norm" not in getattr(func, "__name__", "")
        return func(*args, **(kwargs or {}) | ({"training": False} if is_noise else {}))


def output_of(
    model: nn.Module, adapter: ModelAdapter, batch: Any, training: Collection[type] | None, **options: Any
) -> tuple[Tensor, bool]:
    """The raw output, and whether the buffers stayed as they were. The ``options`` are those of ``isolated``.

    Layers of the classes in ``training`` are in that mode, but without dropout. ``None`` is plain evaluation.
    """
    with isolated(model, **options) as running:
        return isolated_output(running, adapter, batch, training)


def isolated_output(
    running: nn.Module, adapter: ModelAdapter, batch: Any, training: Collection[type] | None
) -> tuple[Tensor, bool]:
    """The same of a model that is isolated already."""
    with nullcontext() if training is None else _WithoutDropout():
        for layer in running.train().modules() if training else ():
            layer.training = type(layer) in (training or ())
        before = [each.detach().clone() for each in running.buffers() if training and each.numel() <= SMALL]
        raw = raw_output(adapter, running, batch).detach()
        return raw, alike(before, [each.detach() for each in running.buffers() if training and each.numel() <= SMALL])


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, _ROUNDING, _ROUNDING, equal_nan=True)


def _shaken(model: nn.Module, seed: int) -> dict[str, Tensor]:
    """Other weights, with which an untrained model's outputs spread."""
    generator = torch.Generator().manual_seed(seed)
    trained = ((name, w) for name, w in model.named_parameters() if w.requires_grad and not nn.parameter.is_lazy(w))
    return {name: w.detach() + _NOISE * torch.randn(w.shape, generator=generator).to(w) for name, w in trained}


def scaling_classes(model: nn.Module, adapter: ModelAdapter, batch: Any) -> set[type]:
    """The user's classes whose training mode changes the output, but not by chance or by the batch's statistics."""
    options: dict[str, Any] = {}
    classes, shipped = (
        {type(layer) for layer in model.modules() if users_classes(layer)},
        output_of(model, adapter, batch, ())[0],
    )
    if not shipped.any():  # any factor would leave that as it is
        options = {"weights": _shaken(model, 0)}
        shipped = output_of(model, adapter, batch, (), **options)[0]
    trained, is_stateless = output_of(model, adapter, batch, classes, **options)
    if _close(trained, shipped):
        return set()
    if is_stateless and _close(trained, output_of(model, adapter, batch, classes, seed=1, **options)[0]):
        return classes
    found = set()
    for cls in classes if len(classes) > 1 else ():
        own, is_stateless = output_of(model, adapter, batch, {cls}, **options)
        if (
            is_stateless
            and not _close(own, shipped)
            and _close(own, output_of(model, adapter, batch, {cls}, seed=1, **options)[0])
        ):
            found.add(cls)
    if not found and not task_of(adapter).has_classes and (shipped - trained).norm() > _FAR * trained.norm():
        warn(
            f"The output of {type(model).__name__} is far larger in evaluation than in training, and the layer that "
            "scales it is also random or keeps statistics, so the scale cannot be measured. Give the scaling a layer "
            "of its own, or bring the teacher to the training scale in `teacher_adapter=ModelAdapter(forward=...)`."
        )
    return found


@dataclass(frozen=True)
class Scale:
    """How a student's output in evaluation follows from that in training.

    Attributes:
        classes: Its ``scaling_classes``; empty if the two are on one scale.
        line: The slope and the offset of each column, ``[1, columns]``, if they say it all.
    """

    classes: Collection[type] = ()
    line: tuple[Tensor, Tensor] | None = None

    @classmethod
    def of(cls, model: nn.Module, adapter: ModelAdapter, batch: Any) -> "Scale":
        classes: set[type] = set()
        with suppress(TypeError, ValueError, RuntimeError, AttributeError):  # it cannot run so, and is never shipped so
            classes = scaling_classes(model, adapter, batch)
        if not classes:
            return cls()
        pairs: list[list[Tensor]] = []
        while len(pairs) < 2 or len(pairs) * max(len(pairs[0][0]), 1) < _ENOUGH_ROWS:
            weights = _shaken(model, len(pairs))
            pairs.append([output_of(model, adapter, batch, modes, weights=weights)[0].cpu() for modes in (classes, ())])
        if pairs[0][0].shape != pairs[0][1].shape:
            return cls(classes)
        trained, shipped = (torch.cat(own).double() for own in zip(*pairs, strict=True))
        x, y = trained - trained.mean(0), shipped - shipped.mean(0)
        slope = (x * y).sum(0, keepdim=True) / x.square().sum(0)
        is_line = ((y - slope * x).abs().amax(0) <= _ROUNDING * y.abs().amax(0) + 1e-6 * shipped.abs().amax(0)).all()
        return cls(classes, (slope, shipped.mean(0) - slope * trained.mean(0)) if is_line and slope.all() else None)

    def in_training(self, shipped: Tensor, adapter: ModelAdapter) -> Tensor:
        """Outputs in the task's form, whose first classes are the student's, on the scale that it is trained on."""
        if self.line is None or adapter.output == "probs":
            return shipped
        read = task_of(adapter).read
        slope, offset = (read(each).to(shipped) for each in self.line)
        slope, own = slope / read(torch.ones_like(self.line[0])).to(shipped), slope.size(-1)
        return torch.cat([(shipped[..., :own] - offset) / slope, shipped[..., own:]], -1)


def _mark(value: Any) -> Any:
    """What tells that it has changed, without a wait for a device."""
    if isinstance(value, Tensor):
        is_read = value.is_cpu and value.layout == torch.strided and value.numel() <= _FEW_VALUES
        return repr(value.tolist()) if is_read else (id(value), value.is_inference() or version_of(value))
    return (
        value.tobytes()
        if isinstance(value, np.ndarray) and value.size <= _FEW_VALUES
        else repr(value)
        if isinstance(value, Real)
        else id(value)
    )


class ScaleWatch:
    """Measures the scale again when something that may hold it changes: whatever a user's layer has and does not train.

    A value whose changes have left the scale as it was, such as a counter, is soon left to the spot checks.
    """

    def __init__(self, model: nn.Module) -> None:
        self.scale, self._layers = Scale(), [layer for layer in model.modules() if users_classes(layer)]
        self._marks: dict[tuple[int, str], Any] = {}
        self._false_alarms: Counter[tuple[int, str]] = Counter()

    def update(self, measure: Callable[[], Scale], *, anyway: bool) -> None:
        marks = {
            (place, name): _mark(value)
            for place, layer in enumerate(self._layers)
            for name, value in chain(vars(layer).items(), own_buffers(layer).items(), own_parameters(layer).items())
            if name not in _OF_EVERY_MODULE and not (isinstance(value, nn.Parameter) and value.requires_grad)
        }
        changed = [
            key
            for key, mark in marks.items()
            if mark != self._marks.get(key) and self._false_alarms[key] < _MOST_FALSE_ALARMS
        ]
        self._marks = marks
        if changed or anyway:
            before, self.scale = self.scale, measure()
            lines = before.line or (), self.scale.line or ()
            if before.classes == self.scale.classes and len(lines[0]) == len(lines[1]) and all(map(_close, *lines)):
                self._false_alarms.update(changed)
