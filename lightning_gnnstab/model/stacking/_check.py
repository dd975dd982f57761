"""When a stacked call is compared with one member's own, and what counts as a difference."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import pairwise
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..._compat import as_stacked, stacked_values, tree_map_only
from ..._shortcuts import SpotChecks
from ...graph import stored_tensors
from ...identity import difference
from ...numerics import forked_rng, rounding_of
from ._refusal import CannotStack

Outcome = dict[str, Any]
"""All that a call gives and changes, by a name for messages."""
GRADIENT = "the gradient of"

_PATHS_ALWAYS_CHECKED = 8
_ZERO = object()
_SHAKES = [sign * seed for seed in range(1, 7) for sign in (1, -1)]


class Schedule:
    """The calls that are checked: the first, later ones at growing intervals, and each that takes a new path."""

    def __init__(self) -> None:
        self._calls = self._checks = self._agreed = 0
        self._spot_checks = SpotChecks()
        self._paths: set[int] = set()
        self._turns: set[tuple[Hashable, Hashable]] = set()

    def is_due(self, path: Sequence[Hashable]) -> bool:
        """Count a call. A loop over a batch's graphs has ever new paths, which soon have no new turn in them."""
        self._calls += 1
        if self._spot_checks.is_due():
            return True
        if hash(tuple(path)) in self._paths:
            return False
        return len(self._paths) < _PATHS_ALWAYS_CHECKED or not self._turns.issuperset(pairwise(path))

    def choose(self, groups: Sequence[int]) -> tuple[int, int]:
        """A group of these sizes and a place in it, another at each check. A group's first member does the work."""
        others = [(group, place) for group, size in enumerate(groups) for place in range(size > 1, size)]
        return others[-1 - self._checks % len(others)]

    def conclude(self, path: Sequence[Hashable], member: int, differing: list[str]) -> None:
        """Note a check, and raise :class:`CannotStack` if it has found a difference."""
        if differing:
            more = f" and {len(differing) - 3} more" if len(differing) > 3 else ""
            since = f"; the last check that agreed was at call {self._agreed}" if self._agreed else ""
            raise CannotStack(
                f"at call {self._calls}, member {member} run on its own differs from the stacked one in "
                f"{', '.join(differing[:3])}{more}{since}"
            )
        self._checks, self._agreed = self._checks + 1, self._calls
        self._paths.add(hash(tuple(path)))
        self._turns.update(pairwise(path))


def shake(weights: Iterable[Tensor], seed: int, rounding: float) -> None:
    """Move the weights by a little more than rounding does. A seed's negative moves them the other way."""
    generator = torch.Generator().manual_seed(abs(seed))
    for weight in weights if seed else ():
        if type(weight) in (Tensor, nn.Parameter) and weight.is_floating_point():
            noise = torch.randn(weight.shape, generator=generator, dtype=torch.float32, device="cpu")
            with torch.inference_mode():
                weight.data.addcmul_(weight.data, noise.to(weight), value=math.copysign(rounding**0.75, seed))


def rounding_in(member: nn.Module, device: torch.device) -> float:
    convolves = any(hasattr(layer, "dilation") for layer in member.modules())
    return rounding_of(device, {p.dtype for p in member.parameters() if p.is_floating_point()}, convolves)


def differences(
    stacked: Outcome, own: Outcome, shaken: Callable[[int], Outcome], rounding: float, before: Mapping[str, Any]
) -> list[str]:
    """The names of what differs by more than rounding explains.

    A gap is rounding if it is small beside the value, or beside its change from ``before``. Otherwise the member runs
    again with ``shaken`` weights: a tie, a kink, cancellation or a sum in no fixed order then moves its own result too.
    """
    names = [name for name in own | stacked if name not in own or stacked.get(name, name) is not own[name]]
    gaps = {name: gap for name, gap in _gaps(names, stacked, own, rounding).items() if gap}
    sizes, changes = _gaps(gaps, dict.fromkeys(gaps, _ZERO), own, 1), _gaps(gaps, before, own, 1)
    whole_gradient = math.hypot(
        *(size for name, size in sizes.items() if name.startswith(GRADIENT) and size < math.inf)
    )

    def allowed(name: str) -> float:
        if gaps[name] == math.inf or not _is_inexact(own[name]):
            return 0
        cancelled = rounding**0.75 * whole_gradient if name.startswith(GRADIENT) else 0
        return rounding**0.5 * min(sizes[name], changes[name]) + 4 * _spacing(own[name]) * sizes[name] + cancelled

    left = [name for name in gaps if gaps[name] > allowed(name)]
    for seed in _SHAKES:
        if any(gaps[name] < math.inf for name in left):
            moved = _gaps(left, shaken(seed), own, rounding)
            left = [name for name in left if not gaps[name] <= 3 * moved[name] < math.inf]
    return left


def _is_inexact(value: Any) -> bool:
    return any(part.is_floating_point() or part.is_complex() for part in _numbers(value))


def _spacing(value: Any) -> float:
    return torch.finfo(_numbers(value)[-1].dtype).eps


def _numbers(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return stored_tensors(value.detach())
    if isinstance(value, Number | np.generic | np.ndarray):
        with suppress(TypeError):
            return [torch.from_numpy(np.array(value))]
    return []


def _gaps(names: Iterable[str], found: Mapping[str, Any], own: Outcome, rounding: float) -> dict[str, float]:
    """The distance of each pair, which is infinite for values of two kinds. They are fetched from a device at once."""
    gaps: dict[str, Any] = {n: _gap(found[n], own[n], rounding) if n in found and n in own else math.inf for n in names}
    for device in {gap.device for gap in gaps.values() if isinstance(gap, Tensor)}:
        there = {name: gap for name, gap in gaps.items() if isinstance(gap, Tensor) and gap.device == device}
        gaps |= zip(there, torch.stack(list(there.values())).tolist(), strict=True)
    return gaps


def _gap(found: Any, own: Any, rounding: float) -> Tensor | float:
    theirs, ours = _numbers(found), _numbers(own)
    if found is _ZERO and ours:
        theirs = [*ours[:-1], torch.where(ours[-1].isfinite(), 0, ours[-1]).to(ours[-1].dtype)]
    if not ours or len(theirs) != len(ours):
        return 0.0 if difference(found, own) is None else math.inf
    first, second = theirs[-1], ours[-1]
    is_mixed = rounding > 1e-6 and first.is_floating_point() and second.is_floating_point()  # as autocast leaves them
    is_alike = (first.shape, first.device) == (second.shape, second.device) and (
        first.dtype == second.dtype or is_mixed
    )
    if not is_alike or difference(theirs[:-1], ours[:-1]) is not None:
        return math.inf
    wide = torch.float32 if first.device.type == "mps" else torch.float64
    first, second = (torch.view_as_real(v).to(wide) if v.is_complex() else v.to(wide) for v in (first, second))
    gap = torch.linalg.vector_norm((first - second).nan_to_num(0, 0, 0))
    return torch.where(first.isfinite().all() == second.isfinite().all(), gap, math.inf)


_DROPOUTS = {
    *(getattr(functional, name) for name in vars(functional) if "dropout" in name and name[0] != "_"),
    *(torch.dropout, torch.dropout_, torch.alpha_dropout, torch.feature_dropout),
}
_DROPOUT_RATES = {functional.scaled_dot_product_attention: 4, functional.multi_head_attention_forward: 10}
_FILLS = {getattr(Tensor, f"{name}_") for name in ("bernoulli", "normal", "uniform", "exponential", "random")}
_DRAWS = {
    *(torch.bernoulli, torch.multinomial, torch.normal, torch.poisson, torch.binomial),
    *(torch.rand_like, torch.randn_like, torch.randint_like, Tensor.bernoulli, Tensor.multinomial, *_FILLS),
}
"""What they draw depends on a tensor's layout, or on its values, for which ``vmap`` has no shared noise."""


class SameNoise(TorchFunctionMode):
    """From one seed, a member then draws what a stacked call draws if its members share their noise.

    Dropout is off, since a GPU has another kernel for it under ``vmap``.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DROPOUTS and args:
            return args[0] if kwargs.get("inplace") or func is torch.dropout_ else args[0].clone()
        if (place := _DROPOUT_RATES.get(func)) is not None:
            if len(args) > place:
                return func(*args[:place], 0.0, *args[place + 1 :], **kwargs)
            return func(*args, **kwargs | {"dropout_p": 0.0})
        if func not in _DRAWS:
            return func(*args, **kwargs)
        stacked = (stacked_values(each) for each in (*args, *kwargs.values()) if isinstance(each, Tensor))
        values = next((each for each in stacked if each is not None), None)
        if values is None:
            drawn = _draw(func, args, kwargs, 0)
        else:
            drawn = as_stacked(torch.stack([_draw(func, args, kwargs, place, values) for place in range(len(values))]))
        return args[0].copy_(drawn) if func in _FILLS else drawn


def _draw(func: Any, args: Any, kwargs: Any, place: int, values: Tensor | None = None) -> Tensor:
    """For one member. The generator moves on only after the last one."""

    def own(tensor: Tensor) -> Tensor:
        rows = stacked_values(tensor)
        return (tensor if rows is None else rows[place]).clone(memory_format=torch.contiguous_format)

    args, kwargs = tree_map_only(Tensor, own, (args, kwargs))
    with nullcontext() if values is None or place == len(values) - 1 else forked_rng(values.device):
        return func(*args, **kwargs)
