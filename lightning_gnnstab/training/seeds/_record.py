"""What decides the weights of a ``fit_seeds`` run: its settings, the module's attributes, and one trial step."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, IterableDataset

from ..._compat import without_workers_running
from ...data import same_split
from ...graph import private_copy
from ...numerics import forked_rng
from ..members import RandomStreams, SharedObjects, as_list, call_hook, check_trainable, overrides
from ._configuration import describe, describe_data, describe_model, describe_optimizers
from ._fingerprint import (
    OPTIONAL,
    UNKNOWN,
    constants_in_code,
    differences,
    fingerprint,
    repeatable,
    roughly,
    settings_of,
)
from ._run import ONE_AT_A_TIME, SeedRun

_PRESENTATION = ("logger", "enable_progress_bar", "enable_model_summary", "default_root_dir", "log_every_n_steps")
_HARDWARE = ("accelerator", "devices")
_OF_THE_DATA = (" data", " loader", " trial batch")
"""How the keys of those entries end that change with the data."""
_STREAMS = RandomStreams.of(0, (), 0)
_TRIAL_ITEMS = 16
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class RunRecord:
    """Both parts are JSON.

    Attributes:
        configuration: The settings, in the form of the folder's version 1.
        fingerprint: What the module holds and does.
        built_late: Whether its hooks build parameters.
    """

    configuration: dict[str, Any]
    fingerprint: dict[str, Any]
    built_late: bool

    def changes(self, configuration: dict[str, Any], fingerprint: dict[str, Any] | None) -> list[str]:
        """How this differs from an earlier run's record, which may lack the fingerprint."""
        changed = differences(configuration, self.configuration)
        return changed if fingerprint is None else changed + differences(fingerprint, self.fingerprint)

    def repeated_in(self, other: "RunRecord") -> "RunRecord":
        """Without the entries that another look at the same run does not repeat."""
        configuration = repeatable(self.configuration, other.configuration)
        return RunRecord(configuration, repeatable(self.fingerprint, other.fingerprint), self.built_late)


def recorder(run: SeedRun, arguments: dict[str, Any]) -> Callable[[], RunRecord]:
    """Set the data up and describe it. The result builds a module and gives the whole record, anew at each call."""
    options = {k: v for k, v in run.trainer_options.items() if k not in (*_PRESENTATION, *_HARDWARE)}
    settings = {f"Trainer({key})": describe(value) for key, value in options.items()} | arguments
    settings["early stopping"] = None if run.rule.patience is None else describe(vars(run.rule))
    check_trainable(_STREAMS.build(run.factory))
    with same_split():
        if (datamodule := run.data["datamodule"]) is not None:
            datamodule.prepare_data()
            datamodule.setup("fit")
        loaders = _loaders(run, datamodule) if _has_data(run) else None
        settings |= _described(loaders or {})
    return partial(_record, run, loaders, settings)


def fold_recorder(runs: Sequence[SeedRun], arguments: dict[str, Any]) -> Callable[[], RunRecord]:
    """The record of the first fold's run, and of each other fold the entries that its data decides."""
    looks = [recorder(run, arguments | {"folds": len(runs)}) for run in runs]

    def of_data(entries: dict[str, Any], fold: int) -> dict[str, Any]:
        return {f"{key} of fold {fold}": value for key, value in entries.items() if key.endswith(_OF_THE_DATA)}

    def look() -> RunRecord:
        first, *others = (each() for each in looks)
        for fold, other in enumerate(others, 1):
            first.configuration.update(of_data(other.configuration, fold))
            first.fingerprint.update(of_data(other.fingerprint, fold))
        return first

    return look


def _has_data(run: SeedRun) -> bool:
    return run.data["datamodule"] is not None or run.data["train_dataloaders"] is not None


def _loaders(run: SeedRun, source: Any) -> dict[str, Any]:
    if source is None:
        return {"train": run.data["train_dataloaders"], "val": run.data["val_dataloaders"]}
    hooks = {"train": "train_dataloader", "val": "val_dataloader"}
    return {split: getattr(source, hook)() for split, hook in hooks.items() if overrides(source, hook)}


def _described(loaders: dict[str, Any]) -> dict[str, Any]:
    return {f"{split} data": describe_data(loader) for split, loader in loaders.items()}


def _record(run: SeedRun, loaders: dict[str, Any] | None, settings: dict[str, Any]) -> RunRecord:
    with ONE_AT_A_TIME, same_split(), _empty_tensors_filled():
        plain: Any = run.build(_STREAMS)  # the configuration is that of a module without a Trainer
        configuration = describe_model(plain) | settings
        module, built = run.set_up(_STREAMS)
        if loaders is None:
            run.attach(plain)
            plain.prepare_data()
            plain.setup("fit")
            loaders, plain.trainer = _loaders(run, plain), None
            configuration |= _described(loaders)
        configuration["optimiser"] = _or(None, lambda: describe_optimizers(plain.configure_optimizers()))

        shared = SharedObjects([module, plain])
        before = shared.state()
        found = fingerprint(module) | _callback_settings(run.trainer_options.get("callbacks"))
        found |= {f"{split} loader": _or(UNKNOWN, _sampling, loader) for split, loader in loaders.items()}
        found |= _or({}, _optimization, module)
        if str(run.trainer_options.get("precision")).startswith("64"):
            module.double()
        found |= _or({}, _trial_step, module, loaders.get("train")) or _or({}, constants_in_code, module)
        if run.rule.patience is not None:
            found |= _or({}, _trial_validation, module, loaders.get("val"), run.rule.monitor)
        shared.check_unchanged(before, "a training step")
    return RunRecord(_as_json(configuration), _as_json(found), bool(built))


@contextmanager
def _empty_tensors_filled() -> Iterator[None]:
    """A lazy layer's bias, for one, holds whatever was in memory. In its deterministic mode torch fills it."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def _callback_settings(callbacks: Any) -> dict[str, Any]:
    return {
        f"{OPTIONAL}{type(callback).__name__}.{name} (callback {place})": settings_of(value)
        for place, callback in enumerate(as_list(callbacks or None))
        for name, value in vars(callback).items()
    }


def _or(default: Any, look: Callable[..., Any], *args: Any) -> Any:
    """The module may need a running Trainer or a GPU for this. A real fault shows when the first seed trains."""
    try:
        with forked_rng(torch.device("cpu"), 1), warnings.catch_warnings(action="ignore"):
            return look(*args)
    except Exception:
        return default


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _sampling(loader: Any) -> Any:
    if not isinstance(loader, DataLoader):
        return UNKNOWN
    chosen = {name: settings_of(getattr(loader.sampler, name, None)) for name in ("indices", "weights")}
    if hasattr(loader, "input_data"):  # the seed nodes or links of PyG's sampling loaders
        chosen["seeds"] = settings_of(vars(loader.input_data))
    return {"drop_last": loader.drop_last, **chosen}


def _optimization(module: Any) -> dict[str, Any]:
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
    return {f"{OPTIONAL}{key} of {part}": settings_of(value) for part in parts for key, value in parts[part].items()}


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


def _trial_step(module: Any, loaders: Any) -> dict[str, Any]:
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
        found[f"{OPTIONAL}the gradient of {name} on a trial batch"] = roughly(norm, norm * _TOLERANCE + floor)
    return found


def _trial_validation(module: Any, loaders: Any, monitor: str) -> dict[str, Any]:
    with torch.no_grad():
        value = _run_step(module.eval(), "validation_step", loaders)[1][monitor]
    return {f"{OPTIONAL}{monitor} of a trial batch": _measured(value)}


def _measured(value: Tensor | float) -> Any:
    number = float(value.detach() if isinstance(value, Tensor) else value)
    return roughly(number, abs(number) * _TOLERANCE)
