"""Which of a member's hooks lock-step training honours, and the refusal of all others."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.core.hooks import CheckpointHooks, DataHooks, ModelHooks
from torch import nn

from ..._compat import prunes_globally
from ._late_weights import BUILDING_HOOKS
from ._packages import is_lightning_module, lightning_classes

LOADER_HOOKS = ("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader")
_LOOP_HOOKS = (
    f"on_{loop}_{event}"
    for loop in ("train", "validation", "test", "predict")
    for event in ("start", "end", "epoch_start", "epoch_end", "batch_start", "batch_end")
)
PREPARING_HOOKS = ("prepare_data", *BUILDING_HOOKS)
WHOLE_RUN_HOOKS = (*PREPARING_HOOKS, "teardown", "on_fit_start", "on_fit_end", "on_train_start", "on_train_end")
"""Those that a member gets even after it has stopped early."""
_GRADIENT_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")
PASSED_ON_HOOKS = {*_LOOP_HOOKS, *WHOLE_RUN_HOOKS, *_GRADIENT_HOOKS}
_ALL_HOOKS = {name for mixin in (ModelHooks, DataHooks, CheckpointHooks) for name in vars(mixin) if name[0] != "_"}
_ALL_HOOKS |= {"backward", "optimizer_step", "optimizer_zero_grad", "configure_callbacks"}
_REFUSED = sorted(_ALL_HOOKS - PASSED_ON_HOOKS - set(LOADER_HOOKS))


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"EnsembleModule trains its members in lock-step and cannot honour {what}. Use `fit_seeds`, which "
        "gives each seed a Trainer of its own."
    )


def overrides(owner: object, hook: str) -> bool:
    defaults = _default_hooks(type(owner), hook)  # type: ignore[arg-type]
    return bool(defaults) and vars(owner).get(hook, getattr(type(owner), hook, None)) not in (*defaults, None)


@lru_cache(maxsize=4096)
def _default_hooks(cls: type, hook: str) -> tuple[Any, ...]:
    modules = lightning_classes("LightningModule")
    has_hooks = issubclass(cls, (*modules, *lightning_classes("LightningDataModule")))
    return tuple(getattr(base, hook) for base in modules) if has_hooks else ()


@lru_cache(maxsize=1024)
def _arity(function: Callable[..., Any]) -> int | None:
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        return None
    return sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) - 1


def call_hook(member: nn.Module, hook: str, *args: Any) -> Any:
    return call_with_arity(getattr(member, hook), *args)


def call_with_arity(method: Callable[..., Any], *args: Any) -> Any:
    """Call with as many arguments as the hook takes: ``batch_idx`` and ``dataloader_idx`` are optional."""
    return method(*args[: _arity(method.__func__)] if inspect.ismethod(method) else args)


def as_list(value: Any) -> list[Any]:
    """Hooks and Trainer options give one thing, several or ``None``."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def may_reset_weights(member: nn.Module) -> bool:
    """What these hooks draw is not from the initialisation's stream."""
    return overrides(member, "on_fit_start") or overrides(member, "on_train_start")


def check_trainable(member: nn.Module) -> Any:
    if not is_lightning_module(member):
        raise TypeError(
            f"To be trained, members must be `LightningModule`s; {type(member).__name__} is not. Wrap it: "
            "`SupervisedModule(model, loss)`."
        )
    return member


def check_member(member: nn.Module, training: bool) -> None:
    if not training and not is_lightning_module(member):
        return
    member, name = check_trainable(member), type(member).__name__
    if training and not member.automatic_optimization:
        raise unsupported(f"manual optimisation (`automatic_optimization = False` in {name})")
    if training and not overrides(member, "training_step"):
        raise TypeError(f"{name} has no `training_step`.")
    for hook in _REFUSED:
        if overrides(member, hook) and (training or "batch" in hook or "_model_" in hook):
            raise unsupported(f"the hook `{name}.{hook}`")
    for step in ("training_step", "validation_step", "test_step"):
        if "dataloader_iter" in inspect.signature(getattr(member, step)).parameters:
            raise unsupported(f"`{name}.{step}(dataloader_iter)`")


def check_trainer(trainer: Trainer) -> None:
    tested = (*lightning_classes("strategies.SingleDeviceStrategy"), *lightning_classes("strategies.DDPStrategy"))
    if type(trainer.strategy) not in tested:
        raise unsupported(f"{type(trainer.strategy).__name__}, which is untested; one device and DDP are")
    if getattr(trainer.precision_plugin, "scaler", None) is not None:
        raise unsupported("precision='16-mixed', whose loss scale would couple the members ('bf16-mixed' works)")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, lightning_classes("callbacks.StochasticWeightAveraging")):
            raise unsupported("StochasticWeightAveraging")
        if isinstance(callback, lightning_classes("callbacks.ModelPruning")) and prunes_globally(callback):
            raise unsupported(
                "ModelPruning with `use_global_unstructured`, which would rank all members' weights together"
            )
