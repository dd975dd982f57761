"""The predictions of many members from one call."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .._checks import warn
from .._shortcuts import shortcuts_allowed
from ..graph import on_device
from ..identity import alike
from ..model import ModelAdapter, RunnerName, device_of, has_lazy_weights, isolated, raw_output, weights_of
from ..model.stacking import (
    CannotStack,
    Groups,
    MemberStack,
    Outcome,
    Schedule,
    StackedCall,
    Trial,
    differences,
    of_all_members,
    rounding_in,
    shake,
    slower_reason,
)
from ..numerics import ONE_AT_A_TIME, full_precision

Watching = Callable[[range, nn.Module], AbstractContextManager[Any]]
"""A context for a stacked call, from the places of its members and the one that does their work."""


class Stacker:
    """Predicts for all members at once, if the runner asks for that. Now and then one member's own answer checks it."""

    def __init__(self, runner: RunnerName = "sequential") -> None:
        self._runner = runner
        self._groups: dict[tuple[int, ...], Groups | None] = {}
        """For each set of members; ``None`` once it is known that they go in turn."""
        self._schedules: dict[tuple[int, ...], Schedule] = defaultdict(Schedule)

    def outputs(
        self,
        adapter: ModelAdapter,
        members: Sequence[nn.Module],
        data: Any,
        weights: Sequence[Mapping[str, Tensor]] | None = None,
        watching: Watching | None = None,
    ) -> Tensor | None:
        """``[members, rows, columns]``: each isolated member's raw output; ``None`` if they are to go in turn."""
        if self._runner == "sequential" or len(members) < 2 or not shortcuts_allowed():
            return None
        key, device = tuple(map(id, members)), device_of(members[0])
        if key not in self._groups and any(map(has_lazy_weights, members)):
            self._groups[key] = Groups()
            return None
        groups = self._groups.setdefault(key, Groups())
        if groups is None or self._is_slower(device, len(members), 0):
            return None
        data = on_device(data, device)

        def outputs_of(stack: MemberStack, part: slice) -> StackedCall:
            places = range(len(members))[part]

            def act(member: nn.Module, _: Any) -> Tensor:
                with watching(places, member) if watching else nullcontext():
                    return of_all_members(raw_output(adapter, member, data), len(places))

            call = stack.call(act, weights=weights and weights[part], around=isolated)
            if self._is_slower(device, len(members), call.largest):
                self._groups[key] = None
            return call

        try:
            with ONE_AT_A_TIME:
                calls, schedule = groups.map(members, outputs_of), self._schedules[key]
                if schedule.is_due(calls[0].path):
                    if any(map(_changes_members, calls)):
                        raise CannotStack(
                            "`forward` changes them, and each one's state has to run on to the next batch"
                        )
                    sizes = [len(call.result) for call in calls]
                    group, place = schedule.choose(sizes)
                    index = sum(sizes[:group]) + place
                    own = adapter, members[index], data, weights[index] if weights else None
                    schedule.conclude(calls[0].path, index, _differences(calls[group].result[place], *own))
            return torch.cat([call.result for call in calls])
        except CannotStack as refusal:
            self._groups[key] = None
            if self._runner == "stacked":
                warn(f"The members predict in turn, not stacked: {refusal}.")
            return None

    def _is_slower(self, device: torch.device, num_members: int, largest: int) -> bool:
        return self._runner == "auto" and slower_reason(device, num_members, largest) is not None


def _changes_members(call: StackedCall) -> bool:
    written = ((now, before) for tensor, column in call.written for now, before in zip(tensor, column, strict=True))
    return bool(call.effects) or not all(alike(now.detach(), before.detach()) for now, before in written)


def _differences(
    stacked: Tensor, adapter: ModelAdapter, member: nn.Module, data: Any, weights: Mapping[str, Tensor] | None
) -> list[str]:
    trial, device = Trial(member, ()), device_of(member)
    with torch.autocast(device.type, enabled=False), full_precision(device):
        rounding = rounding_in(member, device)

    def on_its_own(shaken: int) -> Outcome:
        given = weights_of(member) | {k: v.clone() for k, v in (weights or {}).items()} if shaken else weights
        shake((given[name] for name, _ in member.named_parameters() if given and name in given), shaken, rounding)
        with trial.undone(), isolated(member, weights=given) as model:
            return {"the output": raw_output(adapter, model, data).detach().clone()}

    return differences({"the output": stacked}, on_its_own(0), on_its_own, rounding, {})
