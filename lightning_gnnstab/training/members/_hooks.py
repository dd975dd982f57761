"""Which hooks a member overrides, and calling them as Lightning does."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch import nn

from ._packages import is_lightning_module, lightning_classes

BUILDING_HOOKS = ("setup", "configure_model")
PREPARING_HOOKS = ("prepare_data", *BUILDING_HOOKS)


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
