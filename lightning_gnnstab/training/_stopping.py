"""Early stopping for one member."""

import math
from dataclasses import dataclass, field
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor, nn

from .._checks import check_choice, check_count
from ..model import weights_of


@dataclass(frozen=True)
class StoppingRule:
    patience: int | None
    monitor: str
    mode: str

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("min", "max"))
        if self.patience is not None:
            check_count("patience", self.patience, 0)

    def ignored(self) -> list[str]:
        """The options that were changed, but do nothing without a patience."""
        changed = {"monitor": self.monitor != "val_loss", "mode": self.mode != "min"}
        return [name for name in changed if changed[name] and self.patience is None]

    def check_validation(self, trainer: Trainer) -> None:
        if self.patience is not None and not trainer.enable_validation:
            raise ValueError("`patience` needs validation: pass a validation loader, or leave `patience` out.")

    def loss(self, logged: dict[str, Any]) -> float:
        """The monitored value, signed so that lower is better."""
        if self.monitor not in logged:
            raise ValueError(
                f"`monitor` is {self.monitor!r}, but validation logged only {sorted(logged)}. Name one of "
                "these, or leave `patience` out."
            )
        return float(logged[self.monitor]) * (1 if self.mode == "min" else -1)


@dataclass
class StoppingState:
    """How far one member is from stopping. Tensors and built-in values alone, since it goes into checkpoints."""

    best: float = math.inf
    wait: int = 0
    stopped: bool = False
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    best_logs: dict[str, float] = field(default_factory=dict)
    last_weights: dict[str, Tensor] = field(default_factory=dict)
    """Where training stood when the best weights took their place, in case it goes on."""

    def observe(self, member: nn.Module, logged: dict[str, float], rule: StoppingRule) -> None:
        """Take in one validation. A member that stops gets its best weights back."""
        loss = rule.loss(logged)
        if loss < self.best:
            self.best, self.wait, self.best_logs = loss, 0, logged
            self.best_weights = weights_of(member)
            return
        self.wait += 1
        if self.wait >= (rule.patience or 0) or not math.isfinite(loss):
            self.stopped = True
            self.best_logs = self.best_logs or logged
            member.load_state_dict(self.best_weights, strict=False)
            self.best_weights = {}

    def finish(self, member: nn.Module) -> None:
        """At the end of a fit, put the best weights in place."""
        if self.best_weights and not self.last_weights:
            self.last_weights = weights_of(member)
            member.load_state_dict(self.best_weights, strict=False)

    def resume(self, member: nn.Module) -> None:
        """Undo :meth:`finish`."""
        member.load_state_dict(self.last_weights, strict=False)
        self.last_weights = {}
