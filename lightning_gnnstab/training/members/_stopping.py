"""Early stopping for one member."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from ..._checks import check_choice, check_count, warn
from ...model import weights_of
from ._packages import lightning_classes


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

    def check_callbacks(self, callbacks: list[Any]) -> None:
        averaging = lightning_classes("callbacks.StochasticWeightAveraging")
        if self.patience is not None and any(isinstance(callback, averaging) for callback in callbacks):
            raise ValueError(
                "`patience` ends on the best weights, and StochasticWeightAveraging on an average that is never "
                "validated. Leave one of them out."
            )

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

    def observe(
        self, member: nn.Module, logged: dict[str, float], rule: StoppingRule, validated: dict[str, Tensor]
    ) -> None:
        """Take in one validation, at whose first batch the weights were ``validated``.

        Those are kept if the parameters are others by now, since an average was then swapped in for the validation.
        A member that stops gets its best weights back.
        """
        loss = rule.loss(logged)
        if loss < self.best:
            self.best, self.wait, self.best_logs = loss, 0, logged
            swapped = any(name in validated and not _equal(p, validated[name]) for name, p in member.named_parameters())
            self.best_weights = weights_of(member) | (validated if swapped else {})
            return
        self.wait += 1
        if self.wait >= (rule.patience or 0) or not math.isfinite(loss):
            self.stopped = True
            self.best_logs = self.best_logs or logged
            self.restore_best(member)

    def restore_best(self, member: nn.Module) -> None:
        if self.best_weights:
            member.load_state_dict(self.best_weights, strict=False)

    def finish(self, member: nn.Module) -> None:
        """At the end of a fit, put the best weights in place."""
        if self.best_weights and not self.last_weights:
            self.last_weights = weights_of(member)
            self.restore_best(member)

    def save(self, weights: dict[str, Any], prefix: str) -> dict[str, Any]:
        """The state for a checkpoint, whose ``weights`` become what they would be if the fit ended now."""
        state = dict(vars(self))
        if not self.last_weights:
            best = {name: value for name, value in self.best_weights.items() if prefix + name in weights}
            state["last_weights"] = {name: weights[prefix + name] for name in best}
            weights.update({prefix + name: value for name, value in best.items()})
        return state

    def resume(self, weights: dict[str, Any], prefix: str) -> None:
        """Put a checkpoint's ``weights`` back to where training stood."""
        if self.stopped and not self.best_weights:  # the first release kept them in `weights` alone
            own = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
            self.best_weights = {name: value for name, value in own.items() if isinstance(value, Tensor)}
        weights.update({prefix + name: value for name, value in self.last_weights.items()})
        self.last_weights = {}


def keep_final_weights(member: nn.Module, final: dict[str, Tensor]) -> None:
    """Undo what a callback's ``on_fit_end`` did to the weights that ``patience`` chose."""
    now = weights_of(member)
    if any(name in now and not _equal(now[name], value) for name, value in final.items()):
        member.load_state_dict(final, strict=False)
        warn(
            "A callback changed the weights at the end of the fit. With `patience` a member ends on its best weights, "
            "so they were put back. Leave `patience` out to keep the callback's."
        )


def _equal(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape or first.layout != torch.strided:
        return first.shape == second.shape
    second = second.to(first.device)
    return torch.equal(first, second) or torch.allclose(first, second.to(first.dtype), 0, 0, equal_nan=True)
