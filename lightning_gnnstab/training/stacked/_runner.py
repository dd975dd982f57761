"""One step for all members at once. Every other hook, and whatever cannot be stacked, runs in turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._checks import warn
from ..._shortcuts import shortcuts_allowed
from ...graph import private_copy
from ...identity import difference
from ...model import has_lazy_weights
from ...model.stacking import (
    CannotStack,
    Groups,
    MemberStack,
    NotBuiltYet,
    Schedule,
    Unreadable,
    capture,
    of_all_members,
    of_member,
    slower_reason,
)
from ...numerics import is_out_of_memory
from ..lockstep import SequentialRunner
from ..members import call_hook, overrides
from ._check import Step, StepCheck, as_dict
from ._gradients import KnownGradients
from ._logs import StackedLogs
from ._optimizer import StackedOptimizer

_LOOPS = {"training_step": "train", "validation_step": "validation", "test_step": "test", "predict_step": "predict"}


class StackedRunner(SequentialRunner):
    """Runs the first member's step under ``torch.func.vmap``, with the tensors of all.

    The members keep their own weights, gradients and optimisers, so any step may as well be taken in turn. With the
    ensemble's ``runner="auto"`` that is done, with a warning, where ``"stacked"`` refuses. Now and then one member
    takes the step on its own too, and a difference is such a reason.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._start_anew()

    def _start_anew(self) -> None:
        self._groups = {hook: Groups() for hook in _LOOPS}
        self._schedules = {hook: Schedule() for hook in _LOOPS}
        self._optimizer = StackedOptimizer()
        self._tried: set[str] = set()
        self._stacked: set[str] = set()
        self._given_up: set[str] = set()

    def attach(self) -> None:
        super().attach()
        self._start_anew()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        in_turn = partial(super().training_step, batch, batch_idx)
        steps = self._stacked_steps("training_step", (batch, batch_idx), in_turn)
        if steps is None:
            return in_turn()
        self._outputs = self._finish("training_step", steps)
        through_autograd = self._ensemble.trainer.world_size > 1  # DDP waits there
        trained = [step for step in steps if step.gradients is not None]
        terms = [step.gradients.as_loss(through_autograd) for step in trained if step.gradients is not None]
        return self._total(terms, {index for step in trained for index in step.indices})

    def _evaluate(self, hook: str, *args: Any) -> dict[int, Any]:
        in_turn = partial(super()._evaluate, hook, *args)
        steps = self._stacked_steps(hook, args, in_turn)
        return in_turn() if steps is None else self._finish(hook, steps)

    def clip_gradients(self, value: float | None, algorithm: str | None) -> None:
        own_way = self._taking_part("configure_gradient_clipping") or (value and self._taking_part("clip_gradients"))
        if (
            own_way
            or "training_step" not in self._stacked
            or (value and value > 0 and not self._optimizer.clip(self._active_optimizers(), value, algorithm))
        ):
            super().clip_gradients(value, algorithm)

    def optimizer_step(self) -> None:
        self._check_callbacks()
        if "training_step" not in self._stacked or not self._optimizer.step(self._active_optimizers()):
            super().optimizer_step()

    def _active_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self._optimization[index].optimizer for index in self._active("step")]

    def _stacked_steps(self, hook: str, args: tuple[Any, ...], in_turn: Callable[[], Any]) -> list[Step] | None:
        """The step of each group, or ``None`` if the members are to take this one in turn."""
        indices = self._taking_part(hook, inherited=hook == "predict_step")
        if not indices or hook in self._given_up or not shortcuts_allowed():
            self._stacked.discard(hook)
            return None
        everyone = list(self._ensemble.members)
        members = [everyone[index] for index in indices]
        is_first = hook not in self._tried
        self._tried.add(hook)
        if is_first and any(map(has_lazy_weights, members)):
            return None
        try:
            self._check_hooks(hook, members)
            if hook not in self._stacked:
                self._check_pays(0)
            args = (self._common_batch(hook, indices, args[0]), *args[1:])
            steps = self._groups[hook].map(members, lambda stack, part: self._step(hook, stack, indices[part], args))
            if hook not in self._stacked:
                self._check_pays(max(step.call.largest for step in steps))
            self._check_against_one(hook, steps, args)
        except NotBuiltYet:
            return None
        except CannotStack as refusal:
            reason, cause = str(refusal), refusal.__cause__
        else:
            self._stacked.add(hook)
            return steps
        name = f"{type(members[0]).__name__}.{hook}"
        if self._ensemble.runner == "stacked":
            in_turn()  # a fault of the step itself is raised as it is
            raise NotImplementedError(
                f"`runner='stacked'` cannot stack `{name}`: {reason}. Pass `runner='auto'` or `'sequential'`, which "
                "run it for each member in turn."
            ) from (cause if isinstance(cause, Exception) else None)
        warn(f"`runner='auto'` runs `{name}` in turn, not stacked: {reason}.")
        self._given_up.add(hook)
        self._stacked.discard(hook)
        return None

    def _check_against_one(self, hook: str, steps: list[Step], args: tuple[Any, ...]) -> None:
        schedule, path = self._schedules[hook], steps[0].call.path
        if not schedule.is_due(path):
            return
        group, place = schedule.choose([len(step.indices) for step in steps])
        step, first = steps[group], steps[group].indices[0]
        again = partial(self._call, hook, step.stack, step.indices, args, own_noise=False)
        try:
            check = StepCheck(self._ensemble, hook, args, step, place)
            differing = self._in_turn(hook, [first], lambda _: check.differences(again))[first]
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):  # otherwise a new path stays due
                raise
        else:
            schedule.conclude(path, step.indices[place], differing)

    def _check_pays(self, largest: int) -> None:
        ensemble = self._ensemble
        if ensemble.runner == "auto" and (reason := slower_reason(ensemble.device, len(ensemble.members), largest)):
            raise CannotStack(reason)

    def _check_hooks(self, hook: str, members: list[nn.Module]) -> None:
        if any(hook in vars(member) for member in members):
            raise CannotStack("it is replaced in each member, as DistillationCallback and `torch.compile` do")
        if hook == "training_step" and self._taking_part("on_before_backward"):
            raise CannotStack("`on_before_backward` needs each member's own loss before its gradient is taken")

    def _common_batch(self, hook: str, indices: list[int], batch: Any) -> Any:
        """The batch as the members' hooks have left it."""
        if not self._batches:
            return batch
        own = [self._batches.get(index, batch) for index in indices]
        if any(difference(own[0], other) is not None for other in own[1:]):
            raise CannotStack(f"`on_{_LOOPS[hook]}_batch_start` leaves the members with different batches")
        return own[0]

    def _step(self, hook: str, stack: MemberStack, indices: list[int], args: tuple[Any, ...]) -> Step:
        own_noise = self._streams[0].train != self._streams[1].train
        return self._in_turn(hook, indices[:1], lambda _: self._call(hook, stack, indices, args, own_noise))[indices[0]]

    def _call(self, hook: str, stack: MemberStack, indices: list[int], args: tuple[Any, ...], own_noise: bool) -> Step:
        ending = f"on_{_LOOPS[hook]}_batch_end"
        has_ending = any(overrides(member, ending) for member in stack.members)
        batch, logs = private_copy(args[0]), StackedLogs(stack.members)

        def act(member: nn.Module, effects: list[Any]) -> tuple[Tensor | None, Any]:
            logs.effects = effects
            output, losses = as_dict(hook, call_hook(member, hook, batch, *args[1:])), None
            if hook == "training_step" and output is not None:
                losses = of_all_members(output["loss"].reshape(()), len(indices))
            if has_ending and not _is_unchanged(batch, args[0]):
                raise CannotStack(f"the step changes its batch, which `{ending}` gets")
            return losses, capture(output, "what the step returns") if has_ending or hook == "predict_step" else None

        lent = {"log": logs.log, "log_dict": logs.log_dict, "optimizers": Unreadable("`self.optimizers()` is called")}
        call = stack.call(act, own_noise=own_noise, lent=lent)
        (losses, outputs), call.result = call.result, None
        gradients = None if losses is None else KnownGradients(losses, call.trained)
        return Step(indices, stack, call, logs, outputs, gradients)

    def _finish(self, hook: str, steps: list[Step]) -> dict[int, Any]:
        """Let each member have what its step changed and logged. The result is what the step returned, by member."""
        outputs: dict[int, Any] = {}
        for step in steps:
            step.call.write_back()
            effects = step.logs.pass_on(self._logs, self._ensemble, step.indices, step.call.effects)
            places = {index: place for place, index in enumerate(step.indices)}
            self._in_turn(hook, step.indices if effects else [], partial(_apply, effects, places))
            if step.outputs is not None or hook == "predict_step":
                outputs |= {index: of_member(step.outputs, place) for index, place in places.items()}
        return outputs


def _apply(effects: list[Any], places: dict[int, int], index: int) -> None:
    for effect in effects:
        effect(places[index])


def _is_unchanged(batch: Any, original: Any) -> bool:
    try:
        return difference(batch, original) is None
    except (CannotStack, RuntimeError):  # it holds stacked tensors, which cannot be compared
        return False
