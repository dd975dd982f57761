"""Clipping and one optimiser step for all members, on matrices with a row for each.

Each member's optimiser keeps its options and its state, whose tensors are parts of those rows. Schedulers, hooks and
checkpoints so find what they would find in turn.
"""

import copy
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from ..._compat import copy_each, has_step_hooks, note_step, version_of
from ...model.stacking import Column

_ELEMENTWISE = (
    *(optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
    *(optim.RMSprop, optim.Adagrad, optim.Adadelta),
)
"""They treat each value on its own, and the learning rate only scales their step. A subclass need not."""
_COUNTERS = ("step", "mu_product")


class _Rows:
    """A ``[members, values]`` matrix, and its part for each parameter of each member."""

    def __init__(self, columns: Sequence[Column], matrix: Tensor | None = None) -> None:
        first, sizes = columns[0][0], [column[0].numel() for column in columns]
        self.matrix = first.new_empty(len(columns[0]), sum(sizes)) if matrix is None else matrix
        blocks = zip(self.matrix.split(sizes, 1), columns, strict=True)
        self.parts = [part for block, column in blocks for part in block.view(len(column), *column[0].shape).unbind()]

    def gather(self, tensors: list[Any]) -> Tensor:
        copy_each(self.parts, tensors)
        return self.matrix


class _Bundle:
    """Parameters of one group and type that have taken equally many steps, with an optimiser for their matrix."""

    def __init__(self, optimizers: Sequence[Optimizer], group: int, columns: list[Column]) -> None:
        self._optimizers, self._group, self._columns = optimizers, group, columns
        self._owned = [pair for column in columns for pair in zip(optimizers, column, strict=True)]
        self._parameters = [parameter for _, parameter in self._owned]
        self._weights, self._gradients = _Rows(columns), _Rows(columns)
        self._weights.matrix.grad = self._gradients.matrix
        self._state: dict[str, Tensor] = {}
        states = self._states()
        for key, value in states[0].items():
            self._state[key] = value.clone() if key in _COUNTERS else _Rows(columns).gather([s[key] for s in states])
        self._joint = copy.copy(optimizers[0])
        self._joint.state = defaultdict(dict, {self._weights.matrix: self._state})
        self._handed_out: dict[str, Tensor] = {}
        self._counters: dict[str, Tensor] = {}
        self._as_left: list[Any] = []
        self._versions: list[int] = []
        self._shares: tuple[list[float], Tensor] | None = None

    def _states(self) -> list[dict[str, Any]]:
        return [optimizer.state[parameter] for optimizer, parameter in self._owned]

    def is_current(self) -> bool:
        """Whether the members' state is still that of the matrices."""
        now = [value for state in self._states() for value in state.values()]
        same = len(now) == len(self._as_left) and all(map(operator.is_, now, self._as_left))
        return same and list(map(version_of, self._counters.values())) == self._versions

    def step(self) -> None:
        groups = [optimizer.param_groups[self._group] for optimizer in self._optimizers]
        rates = [group["lr"] for group in groups]
        weights = self._weights.gather(self._parameters)
        self._gradients.gather([parameter.grad for parameter in self._parameters])
        before = weights.clone() if min(rates) < max(rates) else None
        self._joint.param_groups = [groups[0] | {"params": [weights], "lr": max(rates)}]
        self._joint.step()
        if before is not None:  # each member goes its share of the way
            if self._shares is None or self._shares[0] != rates:
                self._shares = rates, weights.new_tensor([[rate / max(rates)] for rate in rates])
            torch.lerp(before, weights, self._shares[1], out=weights)
        copy_each(self._parameters, self._weights.parts)
        self._hand_out_state()

    def _hand_out_state(self) -> None:
        new = {key: value for key, value in self._state.items() if value is not self._handed_out.get(key)}
        for key, value in new.items():
            if key in _COUNTERS:
                self._counters[key] = value.new_empty(len(self._owned))
            parts = self._counters[key].unbind() if key in _COUNTERS else _Rows(self._columns, value).parts
            for state, part in zip(self._states(), parts, strict=True):
                state[key] = part
        if new:
            self._handed_out = dict(self._state)
            self._as_left = [value for state in self._states() for value in state.values()]
        for key, counters in self._counters.items():
            counters.copy_(self._state[key])
        self._versions = list(map(version_of, self._counters.values()))


class StackedOptimizer:
    """Each method says whether it has done the work. If not, it has changed nothing. A copy or a pickle starts anew."""

    def __init__(self) -> None:
        self._bundles: list[_Bundle] = []
        self._bundled: list[Any] = []
        self._gradients: _Rows | None = None
        self._clipped: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return StackedOptimizer, ()

    @torch.no_grad()
    def clip(self, optimizers: Sequence[Optimizer], limit: float, algorithm: str | None) -> bool:
        """As Lightning clips each member's gradients: by their joint norm, or by ``"value"``."""
        columns = [column for group in _with_gradients(optimizers) or () for column in group]
        if len({(column[0].dtype, column[0].device) for column in columns}) != 1:
            return False
        if self._gradients is None or self._clipped != _layout(optimizers, [columns]):
            self._gradients, self._clipped = _Rows(columns), _layout(optimizers, [columns])
        own: list[Any] = [parameter.grad for column in columns for parameter in column]
        gradients = self._gradients.gather(own)
        if algorithm == "value":
            gradients.clamp_(-limit, limit)
        else:
            gradients.mul_((limit / (torch.linalg.vector_norm(gradients, dim=1, keepdim=True) + 1e-6)).clamp_(max=1))
        copy_each(own, self._gradients.parts)
        return True

    @torch.no_grad()
    def step(self, optimizers: Sequence[Optimizer]) -> bool:
        groups = _with_gradients(optimizers) if optimizers and _step_alike(optimizers) else None
        layout = None if groups is None else _layout(optimizers, groups)
        if layout != self._bundled or not all(bundle.is_current() for bundle in self._bundles):
            bundles = None if groups is None else _bundled(optimizers, groups)
            self._bundles, self._bundled = bundles or [], layout if layout and bundles is not None else []
            if bundles is None:
                return False
        for bundle in self._bundles:
            bundle.step()
        for optimizer in optimizers:
            note_step(optimizer)
        return True


def _layout(optimizers: Sequence[Optimizer], groups: list[list[Column]]) -> list[Any]:
    columns = [[(*map(id, c), c[0].shape, c[0].dtype, c[0].device) for c in group] for group in groups]
    return [list(optimizers), columns]


def _with_gradients(optimizers: Sequence[Optimizer]) -> list[list[Column]] | None:
    """For each parameter group, the parameters with a gradient; ``None`` if the members differ in those."""
    own = [[[p for p in group["params"] if p.grad is not None] for group in each.param_groups] for each in optimizers]
    kinds = [[[(p.shape, p.dtype) for p in group] for group in groups] for groups in own]
    if not own or kinds.count(kinds[0]) < len(kinds):
        return None
    first = [parameter for group in own[0] for parameter in group]
    if len(set(map(id, first))) < len(first) or any(p.grad.layout != torch.strided or p.is_complex() for p in first):
        return None
    return [list(zip(*groups, strict=True)) for groups in zip(*own, strict=True)]


def _step_alike(optimizers: Sequence[Optimizer]) -> bool:
    """Whether one optimiser can step for all: they are element-wise, and differ in nothing but the learning rate."""
    first = optimizers[0]
    if type(first) not in _ELEMENTWISE or any(type(o) is not type(first) or has_step_hooks(o) for o in optimizers):
        return False
    names = [name for name in first.defaults if name != "lr"]
    options = [[[group[name] for name in names] for group in each.param_groups] for each in optimizers]
    rates = [[group["lr"] for group in each.param_groups] for each in optimizers]
    numbers = [*(rate for own in rates for rate in own), *(b for g in first.param_groups for b in g.get("betas", ()))]
    if any(isinstance(number, Tensor) for number in numbers) or options.count(options[0]) < len(options):
        return False
    # Scaling a step afterwards rounds once more, which half precision would feel.
    is_wide = all(p.dtype.itemsize >= 4 for group in first.param_groups for p in group["params"])
    return is_wide or rates.count(rates[0]) == len(rates)


def _bundled(optimizers: Sequence[Optimizer], groups: list[list[Column]]) -> list[_Bundle] | None:
    """``None`` if the members differ in how far a parameter has come."""
    found: dict[tuple[Any, ...], list[Column]] = defaultdict(list)
    for group, columns in enumerate(groups):
        for column in columns:
            states = [optimizer.state[p] for optimizer, p in zip(optimizers, column, strict=True)]
            if len({frozenset(state) for state in states}) > 1 or not _is_stackable(states[0], column[0]):
                return None
            counts = [set(torch.stack([s[key] for s in states]).tolist()) for key in _COUNTERS if key in states[0]]
            if any(len(values) > 1 for values in counts):
                return None
            kind = group, column[0].dtype, column[0].device, frozenset(states[0]), *map(frozenset, counts)
            found[kind].append(column)
    return [_Bundle(optimizers, kind[0], columns) for kind, columns in found.items()]


def _is_stackable(state: dict[str, Any], parameter: Tensor) -> bool:
    return all(
        isinstance(v, Tensor) and v.shape == (() if k in _COUNTERS else parameter.shape) for k, v in state.items()
    )
