"""Running models through a pass, each with a state of its own that runs on from batch to batch."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import TGNMemory

from .._checks import warn
from .._shortcuts import SpotChecks, shortcuts_allowed
from ..graph import with_tensors
from ._adapter import ModelAdapter
from ._isolation import isolated, standing_in, unwrap
from ._predictions import raw_output
from ._state import State

Answer = Callable[[nn.Module], Tensor]
Weights = Mapping[str, Tensor] | None


def answers_differ(first: Tensor, second: Tensor) -> bool:
    """By more than sums in another order do."""
    return first.shape != second.shape or not torch.allclose(first, second, 1e-4, 1e-5, equal_nan=True)


def state_matters(model: nn.Module, adapter: ModelAdapter, batch: Any, earlier: State) -> bool:
    """Whether the model answers otherwise from an earlier state than from its present one.

    It is asked about other values than the batch's, since what it kept of those may be what it would have assumed.
    """

    def tried(state: State, data: Any) -> Tensor | None:
        with suppress(Exception), state.copied().in_place(), isolated(model):  # a real fault comes again later
            return raw_output(adapter, model, data).clone()
        return None

    for data in (with_tensors(batch, lambda value: value / 2 if value.is_floating_point() else value), batch):
        then, now = tried(earlier, data), tried(State.of(model), data)
        if then is not None or now is not None:
            return then is None or now is None or answers_differ(then, now)
    return False


@dataclass
class _Habit:
    """Whether a model's ``forward`` changes it. One that has not yet is watched only now and then."""

    changes: bool = False
    uses: int = 0
    was_unwatched: bool = False
    checks: SpotChecks = field(default_factory=SpotChecks)

    def is_watched(self) -> bool:
        self.uses += 1
        return self.checks.is_due() or self.changes or self.uses <= 2 or not shortcuts_allowed()


class Memories:
    """Each model starts from the state that it has, and still has that afterwards. A key stands for one of them."""

    def __init__(self) -> None:
        self._habits: dict[nn.Module, _Habit] = defaultdict(_Habit)
        self._states: dict[Hashable, State] = {}
        self._unfed: set[Hashable] = set()

    def restart(self) -> None:
        """Before another pass."""
        self._states, self._unfed = {}, set()
        for habit in self._habits.values():
            habit.was_unwatched = False

    def changes(self, model: nn.Module) -> bool:
        """Whether it has been seen to change itself."""
        return self._habits[unwrap(model)].changes

    def answer(self, key: Hashable, model: nn.Module, weights: Weights, answer: Answer) -> Tensor:
        """What ``answer`` makes of the isolated model."""
        model = unwrap(model)
        habit = self._habits[model]
        if key in self._unfed:
            raise NotImplementedError(
                f"{type(model).__name__} has a TGNMemory that its `forward` does not update, so it would never learn "
                "of the earlier events. Call the model and then the memory's `update_state` in "
                "`adapter=ModelAdapter(forward=...)`, and return the model's scores."
            )
        if not habit.is_watched() and key not in self._states:
            habit.was_unwatched = True
            with isolated(model, weights=weights):
                return answer(model)
        with standing_in(model, weights):
            own = None if key in self._states else State.of(model)
            start = (
                self._states[key] if own is None else own.copied("all" if habit.changes or habit.uses == 1 else "small")
            )
            with start.in_place(), isolated(model):
                memories = [
                    (each, each.memory.clone()) for each in model.modules() if own and isinstance(each, TGNMemory)
                ]
                output = answer(model)
                if any(torch.equal(each.memory, before) for each, before in memories):
                    self._unfed.add(key)
                if own is None or habit.changes or own.has_changed():
                    self._note_change(habit, model)
                    self._states[key] = State.of(model)
        return output

    @staticmethod
    def _note_change(habit: _Habit, model: nn.Module) -> None:
        if habit.was_unwatched and not habit.changes:
            warn(
                f"The `forward` of {type(model).__name__} has begun to change it. From now on its state runs on from "
                "batch to batch, but the last batches may have been answered without. Measure inside "
                "`no_shortcuts()` to watch every batch."
            )
        habit.changes = True
