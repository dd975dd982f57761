"""The Trainer as one member sees it, with that member's optimiser, schedulers and logged values alone."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import nn

from ._logs import own_values
from ._refusals import unsupported


class TrainerView:
    """Stands for an object, but for some attributes, each of which a function gives."""

    def __init__(self, target: Any, **own: Callable[[], Any]) -> None:
        vars(self).update(viewed=target, own_attributes=own)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.viewed)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(None), ()  # as a LightningModule leaves its Trainer out of a copy

    def __getattr__(self, name: str) -> Any:
        own = self.own_attributes
        return own[name]() if name in own else getattr(self.viewed, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.own_attributes:
            raise unsupported(f"a member that replaces the Trainer's `{name}`")
        setattr(self.viewed, name, value)


class _MemberOptimizer(LightningOptimizer):
    def step(self, closure: Any = None, **kwargs: Any) -> Any:
        return self.optimizer.step(closure, **kwargs)  # the strategy would call every member's hooks


class MemberOptimization:
    """What one member's ``configure_optimizers`` gave, in the forms in which Lightning hands it back."""

    def __init__(self, optimizer: Any, scheduler_configs: list[Any]) -> None:
        self.optimizer, self.scheduler_configs = optimizer, scheduler_configs

    def optimizers(self, use_pl_optimizer: bool = True) -> Any:
        return _MemberOptimizer(self.optimizer) if use_pl_optimizer else self.optimizer


class MemberTrainer(TrainerView):
    """A member's ``self.trainer``.

    Args:
        trainer: The ensemble's.
        member: The member.
        index: Its place among the members.
        optimization: Gives its optimiser and schedulers, in a list that is empty until they are configured.
        ask_to_stop: Takes what the member assigns to ``should_stop``.
    """

    def __init__(
        self,
        trainer: Any,
        member: nn.Module,
        index: int,
        optimization: Callable[[], list[MemberOptimization]],
        ask_to_stop: Callable[[bool], None],
    ) -> None:
        def refuse_setup() -> Any:
            raise unsupported("a member that calls `setup_optimizers`, which would replace every member's")

        own: dict[str, Callable[[], Any]] = {
            "optimizers": lambda: [own.optimizer for own in optimization()],
            "lr_scheduler_configs": lambda: [config for own in optimization() for config in own.scheduler_configs],
            "lightning_module": lambda: member,
            "model": lambda: member,
        }
        super().__init__(
            trainer,
            strategy=lambda: TrainerView(trainer.strategy, setup_optimizers=refuse_setup, **own),
            callback_metrics=lambda: own_values(trainer.callback_metrics, index),
            logged_metrics=lambda: own_values(trainer.logged_metrics, index),
            progress_bar_metrics=lambda: trainer.progress_bar_metrics | own_values(trainer.callback_metrics, index),
            **own,
        )
        vars(self)["ask_to_stop"] = ask_to_stop

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "should_stop":
            self.ask_to_stop(bool(value))
        else:
            super().__setattr__(name, value)
