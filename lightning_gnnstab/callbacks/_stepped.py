"""Models whose evaluation step changes what they answer next, as with a hidden state or TGN's memory."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from .._checks import warn
from .._compat import TRAINER
from .._shortcuts import SpotChecks, shortcuts_allowed
from ..data import Stage
from ..graph import private_copy
from ..model import (
    Answer,
    Memories,
    ModelAdapter,
    State,
    StepPass,
    has_wide_features,
    isolated,
    method_replaced,
    standing_in,
    state_matters,
    unwrap,
    weights_of,
)
from ..training import call_with_arity, overrides

Weights = dict[str, Tensor]
_LOOPS = {"val": "validation", "test": "test"}


class _Answered(BaseException):
    """Ends a step early. It is no ``Exception``, so that no step catches it."""


class SteppedMemories(Memories):
    """Through a run of the Trainer. Until the running model shows such state, every model only runs ``forward``.

    From then on each LightningModule takes its own step on a copy of its state, without logging, and is asked at the
    moment when that step calls it.

    Attributes:
        has_state: Whether a step was seen to change the running model's answer.
    """

    def __init__(self, trainer: Trainer, running: Sequence[nn.Module], *, reuses: bool = True) -> None:
        super().__init__()
        self.has_state, self._trainer, self._running = False, trainer, list(map(unwrap, running))
        self._checks, self._num_passes, self._num_batches, self._steps_change = SpotChecks(), 0, 0, False
        self._has_copied = self._missed_some = False
        self._pass = StepPass(self._running[0]) if reuses and self._running == [trainer.lightning_module] else None
        self._before: dict[nn.Module, State] = {}
        self._at_start: dict[nn.Module, State] = {}
        self._earlier_starts: list[tuple[Weights, State]] = []
        self._loop, self._step = "validation", tuple[Any, ...]()

    def begin_pass(self, stage: Stage) -> None:
        self.restart()
        self._loop, self._num_batches, self._at_start, self._missed_some = _LOOPS[stage], 0, {}, False
        self._num_passes += not self._trainer.sanity_checking

    def end_pass(self) -> None:
        self.restart()
        self._before, self._at_start, self._step = {}, {}, ()
        if self._pass is not None:
            self._pass.forget()

    def _is_due(self) -> bool:
        """The first two batches of the first pass; if steps change anything at all, of passes 2, 4, 8 and so on too."""
        is_such_pass = self._num_passes <= 1 or (self._steps_change and self._num_passes.bit_count() == 1)
        return self._checks.is_due() or (is_such_pass and self._num_batches < 2) or not shortcuts_allowed()

    def before_step(self, batch: Any) -> None:
        if self._pass is not None and not self.changes(self._running[0]) and not has_wide_features(batch):
            self._pass.await_step(f"{self._loop}_step")
        watched = self._running if self.has_state or self._is_due() else []
        is_whole = self.has_state or self._steps_change or not self._has_copied
        self._before = {model: State.of(model).copied("all" if is_whole else "small") for model in watched}
        self._at_start = self._at_start if self._num_batches else self._before
        self._has_copied, self._missed_some = True, self._missed_some or not watched
        self._num_batches += 1

    def after_step(self, adapter: ModelAdapter, step: tuple[Any, ...]) -> None:
        """``step`` has its arguments as they were before it."""
        self._step = step
        changed = [model for model, state in self._before.items() if not self.has_state and state.has_changed()]
        if not changed:
            return
        model, self._steps_change = changed[0], True
        self.has_state = state_matters(model, adapter, step[0], self._before[model])
        if self.has_state and self._missed_some:
            warn(
                f"The {self._loop} step of {type(model).__name__} has begun to change what it answers. From now on "
                "that is followed, but the last batches may have been measured after their step. Run inside "
                "`no_shortcuts()` to watch every batch."
            )

    def weights_at_start(self, model: nn.Module) -> Weights:
        """With these the model later goes through a pass from the state with which it began this one."""
        model = unwrap(model)
        if not self.has_state:
            return weights_of(model)
        start = self._at_start.get(model, self._before[model])
        with start.in_place():
            weights = weights_of(model)
        self._earlier_starts = [*self._earlier_starts[1 - 2 * len(self._running) :], (weights, start)]
        return weights

    def changes(self, model: nn.Module) -> bool:
        return self.has_state or super().changes(model)

    def answer(self, key: Hashable, model: nn.Module, weights: Any, answer: Answer) -> Tensor:
        model = unwrap(model)
        if not self.has_state:
            self._unfed.clear()  # its step may be what updates a TGN's memory
            if self._pass is not None and weights is None and model is self._running[0] and not self.changes(model):
                answer = partial(self._pass.answer, answer)
            return super().answer(key, model, weights, answer)
        if not overrides(model, f"{self._loop}_step"):
            output = super().answer(key, model, weights, answer)
            if not super().changes(model):
                warn(
                    f"The running model carries state from batch to batch. {type(model).__name__}, which it is "
                    f"compared with, has no `{self._loop}_step`, and its `forward` changes nothing. If it has a state "
                    "that a step should update, pass its LightningModule."
                )
            return output
        is_running = weights is None and model in self._before
        with ExitStack() as stack:
            stack.enter_context(standing_in(model, weights))
            is_new = key not in self._states or is_running
            stack.enter_context((self._start(model, weights) if is_new else self._states[key]).in_place())
            stack.enter_context(isolated(model))
            stack.enter_context(torch.no_grad())
            vars(model)[TRAINER] = self._trainer
            for name in ("log", "log_dict", "print"):
                stack.enter_context(method_replaced(model, name, lambda *args, **options: None))
            if is_new and model not in self._before:
                _call_hooks(model, (f"on_{self._loop}_start",), (f"on_{self._loop}_epoch_start",))
            output = self._in_own_step(model, answer, goes_on=not is_running)
            if not is_running:
                self._states[key] = State.of(model)
        return output

    def _start(self, model: nn.Module, weights: Weights | None) -> State:
        """Other weights in the running module start as it did in their own pass, or else as it does now."""
        if model not in self._before:
            return State.of(model).copied()
        earlier = next((state for own, state in self._earlier_starts if own is weights), None)
        with (earlier or self._before[model]).in_place(), standing_in(model, weights):
            return State.of(model).copied()

    def _in_own_step(self, model: nn.Module, answer: Answer, goes_on: bool) -> Tensor:
        """The answer when the step first calls the model, or else one of its parts."""
        found: dict[bool, Tensor] = {}
        is_answering = False

        def ask(is_whole: bool, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            nonlocal is_answering
            if not is_answering and True not in found and is_whole not in found:
                is_answering = True
                with State.of(model).copied().in_place():
                    found[is_whole] = answer(model).clone()
                is_answering = False
                if is_whole and not goes_on:
                    raise _Answered
            return forward(*args, **kwargs)

        batch, *numbers = self._step
        batch = private_copy(batch)
        parts = [part for part in (model, *_parts(model)) if not isinstance(part, torch.jit.ScriptModule)]
        with ExitStack() as stack, suppress(_Answered):
            for part in parts:
                stack.enter_context(method_replaced(part, "forward", partial(ask, part is model)))
            _call_hooks(model, (f"on_{self._loop}_batch_start", batch, *numbers))
            result = call_with_arity(getattr(model, f"{self._loop}_step"), batch, *numbers)
            _call_hooks(model, (f"on_{self._loop}_batch_end", result, batch, *numbers))
        if not found:
            with State.of(model).copied().in_place():
                return answer(model).clone()
        return found[max(found)]


def _parts(model: nn.Module) -> list[nn.Module]:
    """Its children, and in place of a mere container that one's."""
    nested = (_parts(each) if isinstance(each, nn.ModuleList | nn.ModuleDict) else [each] for each in model.children())
    return list(dict.fromkeys(part for parts in nested for part in parts))


def _call_hooks(model: nn.Module, *calls: tuple[Any, ...]) -> None:
    for name, *arguments in calls:
        call_with_arity(getattr(model, name), *arguments)
