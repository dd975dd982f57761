"""The predictions of many members from one call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .._checks import warn
from .._shortcuts import shortcuts_allowed
from ..graph import on_device
from ..model import ModelAdapter, RunnerName, device_of, has_lazy_weights, isolated, raw_output
from ..model.stacking import CannotStack, Groups, MemberStack, of_all_members, slower_reason

Watching = Callable[[range, nn.Module], AbstractContextManager[Any]]
"""A context for a stacked call, from the places of its members and the one that does their work."""


class Stacker:
    """Predicts for all members at once, if the runner asks for that. It changes no value beyond rounding."""

    def __init__(self, runner: RunnerName = "sequential") -> None:
        self._runner = runner
        self._groups: dict[tuple[int, ...], Groups | None] = {}
        """For each set of members; ``None`` once it is known that they go in turn."""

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

        def outputs_of(stack: MemberStack, part: slice) -> Tensor:
            places = range(len(members))[part]

            def act(member: nn.Module, _: Any) -> Tensor:
                with watching(places, member) if watching else nullcontext():
                    return of_all_members(raw_output(adapter, member, data), len(places))

            call = stack.call(act, weights=weights and weights[part], around=isolated)
            if self._is_slower(device, len(members), call.largest):
                self._groups[key] = None
            return call.result

        try:
            return torch.cat(groups.map(members, outputs_of))
        except CannotStack as refusal:
            self._groups[key] = None
            if self._runner == "stacked":
                warn(f"The members predict in turn, not stacked: {refusal}.")
            return None

    def _is_slower(self, device: torch.device, num_members: int, largest: int) -> bool:
        return self._runner == "auto" and slower_reason(device, num_members, largest) is not None
