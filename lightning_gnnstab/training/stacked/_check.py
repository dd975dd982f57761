"""Comparing a stacked step with the same step of one member on its own. Neither leaves a trace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.loggers.logger import DummyLogger
from torch import Tensor, nn

from ..._compat import TRAINER
from ...graph import private_copy
from ...model.stacking import (
    GRADIENT,
    CannotStack,
    MemberStack,
    Outcome,
    SameNoise,
    StackedCall,
    Trial,
    differences,
    named_parts,
    of_member,
    rounding_in,
    shake,
)
from ...numerics import forked_rng, is_out_of_memory, torch_rng_state
from ..lockstep import TrainerView
from ..members import call_hook
from ._gradients import KnownGradients
from ._logs import StackedLogs


@dataclass
class Step:
    """What one group of members has computed. None of it has reached them yet.

    Attributes:
        outputs: What the step returned, if anything reads that.
    """

    indices: list[int]
    stack: MemberStack
    call: StackedCall
    logs: StackedLogs
    outputs: Any
    gradients: KnownGradients | None


def as_dict(hook: str, output: Any) -> Any:
    return {"loss": output} if hook == "training_step" and isinstance(output, Tensor) else output


class StepCheck:
    """For the member at ``place`` in the step's group. The generators are seeded as they were for the step."""

    def __init__(self, ensemble: Any, hook: str, args: tuple[Any, ...], step: Step, place: int) -> None:
        self._hook, self._args, self._step, self._place = hook, args, step, place
        self._trainer, self._device, self._member = ensemble.trainer, ensemble.device, step.stack.members[place]
        self._weights = [column[place] for column in step.call.columns if isinstance(column[place], nn.Parameter)]
        reached = [("datamodule", getattr(self._trainer.datamodule, "__dict__", None))]
        reached += [(f"callbacks[{index}]", callback) for index, callback in enumerate(self._trainer.callbacks)]
        self._trial = Trial(self._member, (column[place] for column in step.call.columns), reached)
        self._rounding = rounding_in(self._member, self._device)
        self._is_noisy = False

    def differences(self, stacked_again: Callable[[], Step]) -> list[str]:
        """If the step draws noise, both sides run once more with the same. ``stacked_again`` is the stacked one."""
        step, own = self._step, self._in_turn()
        if self._is_noisy:
            own = self._in_turn()
            with self._unseen(step.stack.members[0]), SameNoise():
                step = stacked_again()
        return differences(self._stacked(step), own, self._in_turn, self._rounding, self._trial.before())

    @contextmanager
    def _unseen(self, member: nn.Module, **lent: Any) -> Iterator[None]:
        attributes, loggers = vars(member), [DummyLogger() for _ in self._trainer.loggers]
        own = dict(attributes)
        with forked_rng(self._device), self._trial.undone():
            trainer = TrainerView(own[TRAINER], logger=lambda: next(iter(loggers), None), loggers=lambda: loggers)
            attributes.update(lent, **{TRAINER: trainer})
            try:
                yield
            finally:
                attributes.clear()
                attributes.update(own)

    def _outcome(self, act: Callable[[], tuple[Any, Tensor | None, dict[int, Tensor | None]]]) -> Outcome:
        """``act`` gives the output, the loss and the gradients by the id of their parameter."""
        logs, member = StackedLogs([self._member]), self._member
        with self._unseen(member, log=logs.log, log_dict=logs.log_dict):
            try:
                output, loss, gradients = act()
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                raise CannotStack(f"one member's part of it fails with {type(error).__name__}: {error}") from error
            outcome = self._trial.state(without=(TRAINER, "log", "log_dict", "optimizers"))
            outcome = {"the loss": loss} | outcome | logs.outcome() | named_parts(output, "what the step returns")
        return outcome | {f"{GRADIENT} `{name}`": gradients.get(id(p)) for name, p in member.named_parameters()}

    def _stacked(self, step: Step) -> Outcome:
        def act() -> Any:
            step.call.write_back(self._place)
            for effect in step.call.effects:
                effect(self._place)
            loss, gradients = (None, {}) if step.gradients is None else step.gradients.of_member(self._place)
            return of_member(step.outputs, self._place), loss, gradients

        return self._outcome(act)

    def _in_turn(self, shaken: int = 0) -> Outcome:
        def act() -> Any:
            shake(self._weights, shaken, self._rounding)
            batch, drawn = private_copy(self._args[0]), torch_rng_state(self._device)
            with SameNoise() if self._is_noisy else nullcontext():
                output = as_dict(self._hook, call_hook(self._member, self._hook, batch, *self._args[1:]))
            self._is_noisy |= torch_rng_state(self._device) != drawn
            loss = output["loss"].reshape(()) if self._hook == "training_step" and output is not None else None
            trained = [] if loss is None else [p for p in self._weights if p.requires_grad]
            with torch.autocast(self._device.type, enabled=False):
                found = torch.autograd.grad(loss, trained, allow_unused=True) if loss is not None and trained else ()
            gradients = dict(zip(map(id, trained), found, strict=True))
            return None if self._step.outputs is None else output, None if loss is None else loss.detach(), gradients

        return self._outcome(act)
