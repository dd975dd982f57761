"""The ``self.log`` calls of a stacked step, which are passed on once the step has succeeded."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from ...model.stacking import Deferred, MetricStandIn, Stacked, capture, is_metric, named_parts, of_member
from ..lockstep import MemberLogs

_OPTIONS = list(inspect.signature(LightningModule.log).parameters)[3:]


@dataclass
class _Logged:
    """As an effect, it makes the call for one member. Without a ``name`` it is one of ``log_dict``."""

    members: Sequence[Any]
    name: str | None
    value: Any
    options: dict[str, Any]

    def __call__(self, place: int) -> None:
        member, stands_in = self.members[place], isinstance(self.value, MetricStandIn)
        value = self.value.metrics[place] if stands_in else of_member(self.value, place)
        if self.name is None:
            member.log_dict(value, **self.options)
        else:
            member.log(self.name, value, **self.options)

    def numbers(self, device: torch.device) -> Tensor | None:
        """``[members]``, if each member logs one number."""
        value, size = self.value, len(self.members)
        if isinstance(value, Deferred):  # Lightning gives a Python number the default type
            return None if value.numbers is None else value.numbers.to(device, _number_type())
        if isinstance(value, Stacked):
            return value.values.reshape(size) if value.values.numel() == size else None
        if isinstance(value, Tensor):
            return value.reshape(1).repeat(size) if value.numel() == 1 else None
        if isinstance(value, float | int):
            return torch.full((size,), value, device=device, dtype=_number_type())
        return None


def _number_type() -> torch.dtype:
    return torch.promote_types(torch.get_default_dtype(), torch.float32)


class StackedLogs:
    """Its ``log`` and ``log_dict`` take the place of the first member's, and add to the ``effects`` of the call."""

    def __init__(self, members: Sequence[Any]) -> None:
        self._members = members
        self.effects: list[Any] = []

    def log(self, name: str | None, value: Any, *args: Any, **options: Any) -> None:
        kept = value if isinstance(value, MetricStandIn) or is_metric(value) else capture(value, f"the logged `{name}`")
        options = dict(zip(_OPTIONS, args, strict=False)) | options
        if isinstance(size := options.get("batch_size"), Tensor):
            options["batch_size"] = int(size)
        self.effects.append(_Logged(self._members, name, kept, options))

    def log_dict(self, dictionary: Mapping[str, Any] | MetricStandIn | Deferred, *args: Any, **options: Any) -> None:
        if isinstance(dictionary, MetricStandIn | Deferred):
            self.log(None, dictionary, *args, **options)
        else:
            for name, value in dictionary.items():
                self.log(name, value, *args, **options)

    def outcome(self) -> dict[str, Any]:
        """What a member that ran on its own has logged, in the form in which a check compares it."""
        by_name: dict[str, list[Any]] = {}
        for logged in self.effects:
            by_name.setdefault(logged.name, []).append({"value": logged.value, **logged.options})
        named = (named_parts(own[0] if len(own) == 1 else own, f"the logged `{name}`") for name, own in by_name.items())
        return {name.removesuffix(" at `value`"): part for parts in named for name, part in parts.items()}

    @staticmethod
    def pass_on(logs: MemberLogs, ensemble: LightningModule, indices: list[int], effects: list[Any]) -> list[Any]:
        """Log the numbers for all members at once. The result is the effects that are left."""
        left = []
        for effect in effects:
            numbers = effect.numbers(ensemble.device) if isinstance(effect, _Logged) and effect.name else None
            # Ranks may group their members differently, and must exchange values in the same order.
            if numbers is None or (ensemble.trainer.world_size > 1 and _syncs_each_step(effect.options, ensemble)):
                left.append(effect)
            else:
                logs.log_each(ensemble, indices, effect.name, numbers, **effect.options)
        return left


def _syncs_each_step(options: Mapping[str, Any], ensemble: LightningModule) -> bool:
    on_step = options.get("on_step")
    return bool(options.get("sync_dist") and (ensemble.trainer.training if on_step is None else on_step))
