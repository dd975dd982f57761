"""What a module does before it trains: its optimisers, and one step on a trial batch."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, IterableDataset

from ..._compat import without_workers_running
from ...graph import private_copy
from ...identity import OPTIONAL, Fingerprint, describe, roughly
from ...numerics import forked_rng
from ..members import call_hook
from ._run import SeedRun

_TRIAL_ITEMS = 16
_TOLERANCE = 1e-3
_GRADIENT = f"{OPTIONAL}the gradient of "


def fingerprint_of_behaviour(module: Any, loaders: dict[str, Any], run: SeedRun) -> Fingerprint:
    """It uses the module up."""
    found = if_possible(_optimization, module) or {}
    if str(run.trainer_options.get("precision")).startswith("64"):
        module.double()
    found |= if_possible(_trial_step, module, loaders.get("train")) or {}
    if run.rule.patience is not None:
        found |= if_possible(_trial_validation, module, loaders.get("val"), run.rule.monitor) or {}
    return found


def has_trial_step(fingerprint: Fingerprint) -> bool:
    return any(key.startswith(_GRADIENT) for key in fingerprint)


def if_possible(look: Callable[..., Any], *args: Any) -> Any:
    """The module may need a running Trainer or a GPU for this. A real fault shows when the first seed trains."""
    try:
        with forked_rng(torch.device("cpu"), 1), warnings.catch_warnings(action="ignore"):
            return look(*args)
    except Exception:
        return None


def _optimization(module: Any) -> Fingerprint:
    """Each option is an entry of its own, so that one which a newer torch adds is no change."""
    trainer = module.trainer
    trainer.strategy.setup_optimizers(trainer)
    names = {parameter: name for name, parameter in module.named_parameters()}
    groups = [(optimizer, group) for optimizer in trainer.optimizers for group in optimizer.param_groups]
    parts: dict[str, Any] = {"optimiser": {"groups": len(groups), "schedulers": len(trainer.lr_scheduler_configs)}}
    for place, (optimizer, group) in enumerate(groups):
        options = {key: value for key, value in group.items() if key not in ("foreach", "fused", "capturable")}
        trained = " ".join(sorted(names.get(parameter, "?") for parameter in group["params"]))
        parts[f"optimiser group {place}"] = options | {"params": trained, "class": type(optimizer)}
    for place, config in enumerate(trainer.lr_scheduler_configs):
        parts[f"scheduler {place}"] = vars(config.scheduler) | vars(config) | {"scheduler": type(config.scheduler)}
    return {f"{OPTIONAL}{key} of {part}": describe(value) for part in parts for key, value in parts[part].items()}


def _trial_batch(loaders: Any) -> Any:
    """Some evenly spaced items, through the loader's own collation. The loader's state is not touched."""

    def batch_of(loader: Any) -> Any:
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            raise TypeError("It could be read only by using it up.")
        size, trial = len(loader.dataset), without_workers_running(loader)  # type: ignore[arg-type]
        count = min(size, loader.batch_size or _TRIAL_ITEMS)
        order = [index * size // count for index in range(count)]
        sampling = {"sampler": order} if loader.batch_sampler is None else {"batch_sampler": [order]}
        vars(trial).update(
            sampling, num_workers=0, persistent_workers=False, pin_memory=False, generator=None, timeout=0
        )
        return private_copy(next(iter(trial)))

    return apply_to_collection(loaders, object, batch_of, wrong_dtype=(dict, list, tuple))


def _run_step(module: Any, hook: str, loaders: Any) -> tuple[Any, dict[str, Any]]:
    """What a step returns, and what it logs."""
    logged: dict[str, Any] = {}
    vars(module)["log"] = lambda name, value, *args, **kwargs: logged.update({name: value})
    batch = module.on_after_batch_transfer(module.on_before_batch_transfer(_trial_batch(loaders), 0), 0)
    return call_hook(module, hook, batch, 0), logged


def _trial_step(module: Any, loaders: Any) -> Fingerprint:
    """The loss and the gradients of one batch, which show a change in the code too."""
    with torch.enable_grad():
        output, _ = _run_step(module, "training_step", loaders)
        found, loss = {}, output["loss"] if isinstance(output, dict) else output
        if module.automatic_optimization:
            loss.backward()
            found[f"{OPTIONAL}the loss of a trial batch"] = _measured(loss)
    gradients = {name: p.grad for name, p in module.named_parameters() if not is_lazy(p)}
    norms = {name: 0.0 if grad is None else float(grad.norm()) for name, grad in gradients.items()}
    floor = max(norms.values()) * _TOLERANCE / 10  # a gradient that is zero in theory is all rounding
    for name, norm in norms.items():
        found[f"{_GRADIENT}{name} on a trial batch"] = roughly(norm, norm * _TOLERANCE + floor)
    return found


def _trial_validation(module: Any, loaders: Any, monitor: str) -> Fingerprint:
    with torch.no_grad():
        value = _run_step(module.eval(), "validation_step", loaders)[1][monitor]
    return {f"{OPTIONAL}{monitor} of a trial batch": _measured(value)}


def _measured(value: Tensor | float) -> Any:
    number = float(value.detach() if isinstance(value, Tensor) else value)
    return roughly(number, abs(number) * _TOLERANCE)
