"""Fine-tuning callbacks, which work on one model and its optimiser: each member gets a copy."""

import copy
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback

from ..members import lightning_classes
from ._runner import SequentialRunner


def give_each_member_its_own(
    callbacks: list[Any], runner: SequentialRunner, num_members: int, final_states: dict[str, Any]
) -> None:
    """Replace the fine-tuning callbacks in a Trainer's list until the run ends.

    A fit then leaves the copies' states in ``final_states``, for checkpoints that are saved afterwards.
    """
    for place, callback in enumerate(callbacks):
        if isinstance(callback, lightning_classes("callbacks.BaseFinetuning")):
            callbacks[place] = _ForEachMember(callback, runner, num_members, final_states)


class _ForEachMember(Callback):
    def __init__(self, original: Any, runner: SequentialRunner, num_members: int, final_states: dict[str, Any]) -> None:
        self.original, self.runner, self.final_states = original, runner, final_states
        self.copies = [copy.deepcopy(original) for _ in range(num_members)]

    @property
    def state_key(self) -> str:
        return f"{self.original.state_key} for each member"

    def state_dict(self) -> dict[str, Any]:
        return {"members": [callback.state_dict() for callback in self.copies]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for callback, state in zip(self.copies, state_dict["members"], strict=True):
            callback.load_state_dict(state)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """A callback that asks a member for its ``members`` was written for the ensemble, and gets that."""
        try:
            self.runner.call_callbacks(self.copies, "setup", stage)
        except AttributeError as error:
            if error.name != "members":
                raise
            self._step_aside(trainer)
            self.original.setup(trainer, pl_module, stage)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self.runner.call_callbacks(self.copies, "teardown", stage)
        if stage == "fit":
            self.final_states[self.state_key] = self.state_dict()
        self._step_aside(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._step_aside(trainer)

    def _step_aside(self, trainer: Any) -> None:
        trainer.callbacks[:] = [self.original if callback is self else callback for callback in trainer.callbacks]


def _passed_on(hook: str) -> Callable[..., None]:
    def method(self: _ForEachMember, trainer: Any, pl_module: Any, *args: Any, **kwargs: Any) -> None:
        defaults = [getattr(base, hook) for base in lightning_classes("Callback")]
        if getattr(type(self.original), hook) not in defaults:
            self.runner.call_callbacks(self.copies, hook, *args, *kwargs.values())

    return method


for _hook in vars(Callback).keys() - vars(_ForEachMember).keys():
    if _hook.startswith("on_") and not _hook.endswith("checkpoint"):
        setattr(_ForEachMember, _hook, _passed_on(_hook))
