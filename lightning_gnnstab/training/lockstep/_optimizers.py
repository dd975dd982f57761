"""The members' optimisers and schedulers, presented to Lightning as one optimiser.

Optimisation so stays automatic, and the Trainer's accumulation, clipping and scheduling work as usual.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..members import as_list
from ._refusals import unsupported


class JointOptimizer:
    """Satisfies Lightning's ``Optimizable``. ``step_members`` is the runner's ``optimizer_step``."""

    def __init__(self, optimizers: list[Optimizer], step_members: Callable[[], None]) -> None:
        self.optimizers, self.step_members = optimizers, step_members
        self.defaults = optimizers[0].defaults
        self._handed_out: list[list[dict[str, Any]]] | None = None

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        self._handed_out = self._handed_out or self._options()
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        raise unsupported("a callback that adds a parameter group to the optimiser of all members")

    def _options(self) -> list[list[dict[str, Any]]]:
        return [
            [{key: value for key, value in group.items() if isinstance(value, float)} for group in own.param_groups]
            for own in self.optimizers
        ]

    def check_treated_alike(self) -> None:
        """A callback that writes to ``param_groups[0]`` means the whole model, but reaches one member."""
        if self._handed_out is None:
            return
        before, now, self._handed_out = self._handed_out, self._options(), None
        changed = [index for index, options in enumerate(now) if options != before[index]]
        if changed in ([0], [len(now) - 1]) and now.count(now[changed[0]]) == 1:
            raise unsupported(
                f"a callback that changes the optimiser of member {changed[0]} alone, as writing to one entry of "
                "`trainer.optimizers[0].param_groups` does (a loop over all of them works)"
            )

    @property
    def state(self) -> dict[Any, Any]:
        return {key: value for optimizer in self.optimizers for key, value in optimizer.state.items()}

    def step(self, closure: Callable[[], Any]) -> Any:
        loss = closure()
        self.step_members()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for optimizer in self.optimizers:
            if not set_to_none or type(optimizer).zero_grad is not Optimizer.zero_grad:
                optimizer.zero_grad(set_to_none)
                continue
            for group in optimizer.param_groups:  # the same, without the profiler's operations for each member
                for parameter in group["params"]:
                    parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"members": [optimizer.state_dict() for optimizer in self.optimizers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._handed_out = None
        for optimizer, saved in zip(self.optimizers, state["members"], strict=True):
            optimizer.load_state_dict(saved)


@dataclass
class MemberScheduler:
    member: int
    scheduler: Any
    optimizer: JointOptimizer
    stepped_in: int | None = None

    def state_dict(self) -> dict[str, Any]:
        return self.scheduler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(state)


def due_plateaus(trainer: Trainer) -> Iterator[tuple[Any, Any]]:
    """The plateau schedulers of this epoch, with their metrics.

    Lightning steps them after the checkpoint is saved, so a resumed run would miss a step.
    """
    metrics = trainer.callback_metrics
    for config in trainer.lr_scheduler_configs if trainer.is_last_batch else ():
        due = config.interval == "epoch" and (trainer.current_epoch + 1) % config.frequency == 0
        if due and config.reduce_on_plateau and config.monitor in metrics:
            yield config.scheduler, metrics[config.monitor]


def read_configuration(returned: Any) -> tuple[Optimizer, list[dict[str, Any]]]:
    """The optimiser and the scheduler configurations in any form that ``configure_optimizers`` may take."""
    parts = as_list(returned)
    if parts and isinstance(parts[0], list | tuple):
        optimizers, schedulers = list(parts[0]), as_list(parts[1] if len(parts) > 1 else None)
        monitor = None
    else:
        entries = [part if isinstance(part, dict) else {"optimizer": part} for part in parts]
        optimizers = [entry["optimizer"] for entry in entries]
        schedulers = [entry["lr_scheduler"] for entry in entries if "lr_scheduler" in entry]
        monitor = entries[0].get("monitor") if entries else None
    if len(optimizers) != 1:
        raise unsupported(f"`configure_optimizers` returning {len(optimizers)} optimisers")
    closure = inspect.signature(optimizers[0].step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise unsupported(f"{type(optimizers[0]).__name__}, which re-evaluates the loss in a closure")
    configs = [dict(entry) if isinstance(entry, dict) else {"scheduler": entry} for entry in schedulers]
    for config in configs:
        config.setdefault("reduce_on_plateau", isinstance(config["scheduler"], ReduceLROnPlateau))
        config.setdefault("monitor", monitor)
    return optimizers[0], configs
