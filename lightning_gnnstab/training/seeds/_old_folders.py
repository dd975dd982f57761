"""Checking a folder of version 1 or 2, whose ``seeds.json`` holds the settings in a form of its own."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..._checks import warn
from ...data import same_split
from ...identity import OPTIONAL, UNKNOWN, Fingerprint, differences, short_hash, training_options
from ...model import read_checkpoint, weights_in
from ...numerics import ONE_AT_A_TIME
from ._record import STREAMS, loaders_of, without_hardware
from ._run import SeedRun
from ._trial import if_possible

_ADDED_SINCE = {"rows": "all", "class_names": None, "target_key": None, "mask": None, "ignore_index": -100}
"""The later fields of a distillation's settings, an adapter and a record, with what they were then."""
_IN_TODAYS_FORM = re.compile(r"vary|base_seed|folds|\w+ data( of fold \d+)?")


def changed_settings(saved: Fingerprint, run: SeedRun, now: Fingerprint) -> list[str]:
    """Against ``seeds.json``."""

    def look() -> Fingerprint:
        with ONE_AT_A_TIME, same_split():
            return _settings_of(run) | {key: value for key, value in now.items() if _IN_TODAYS_FORM.fullmatch(key)}

    return differences(saved, look(), look)


def upgraded(saved: Fingerprint, settings: Fingerprint, now: Fingerprint, path: Path) -> Fingerprint:
    """``model.json`` in today's form. What ``settings``, the content of ``seeds.json``, vouches for is left open."""
    by_name: set[str] = set()

    def converted(old: Any, new: Any, key: str) -> Any:
        if isinstance(old, list) and isinstance(new, dict) and new.keys() == {"function", "text", "reads"}:
            by_name.add(key.lstrip(OPTIONAL))  # it was recorded by its bytecode
            return new | {"function": old[0]}
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            return [converted(*pair, key) for pair in zip(old, new, strict=True)]
        if isinstance(old, dict) and isinstance(new, dict):
            added = {name: default for name, default in _ADDED_SINCE.items() if name in new}
            return added | {name: converted(part, new.get(name), key) for name, part in old.items()}
        return old

    found = {key: UNKNOWN for key in settings if not key.startswith("model")}
    for key, value in saved.items():
        key = OPTIONAL + key if OPTIONAL + key in now or (key not in now and "._" in key) else key
        found[key] = converted(value, now.get(key), key)
    if by_name:
        warn(
            f"{path} is of version 2, so the functions in {', '.join(sorted(by_name))} are compared only by their "
            "names and by a trial step, if one runs. All else is compared in full, and from now on these are too."
        )
    return found


def check_without_model(path: Path, version: int, run: SeedRun) -> None:
    first = min(path.glob("seed_*.ckpt"), default=None)
    if version == 1 and first:
        with ONE_AT_A_TIME:
            built_late = run.untrained(STREAMS)[1]
        if built_late or any(map(is_lazy, weights_in(read_checkpoint(first)).values())):
            raise ValueError(
                f"The seeds in {path} come from a release that gave layers built in `setup()` the same start in "
                "every seed, and repeated one dropout mask beside an unused lazy layer. Choose another `dirpath`."
            )
    warn(
        f"{path} has no model.json, so a change of activation, class weights or frozen layers since its seeds were "
        "trained cannot be seen. They are taken to be this model's."
    )


def _settings_of(run: SeedRun) -> Fingerprint:
    module: Any = run.build(STREAMS)
    found = {f"Trainer({key})": _described(value) for key, value in training_options(without_hardware(run)).items()}
    found |= _model(module) | {"early stopping": None if run.rule.patience is None else _described(vars(run.rule))}
    if all(source is None for source in run.data.values()):  # a module with its own loaders was set up by then
        loaders_of(run, module)
        module.trainer = None
    return found | {"optimiser": if_possible(lambda: _optimizers(module.configure_optimizers()))}


def _described(value: Any, depth: int = 2) -> Any:
    """A value as JSON that is the same in every process: objects become their class and settings."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float | Path):
        return str(value)
    if isinstance(value, Tensor):
        return short_hash([value]) if not is_lazy(value) else "lazy"
    if isinstance(value, Mapping):
        return {str(key): _described(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item, depth) for item in value]
    name = getattr(value, "__qualname__", type(value).__qualname__)
    return [name, _described(_public(value), depth - 1)] if depth and not isinstance(value, type) else name


def _public(value: Any) -> dict[str, Any]:
    return {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}


def _model(module: nn.Module) -> dict[str, Any]:
    described: dict[str, Any] = {"hparams": _described(dict(getattr(module, "hparams", {})), 0)}
    for prefix, part in module.named_modules(prefix="model"):
        described[prefix] = type(part).__qualname__
        simple = {k: v for k, v in _public(part).items() if isinstance(v, bool | int | float | str | tuple)}
        described |= {f"{prefix}.{name}": _described(value, 0) for name, value in simple.items()}
    return described | {f"model.{k}": list(p.shape) for k, p in module.named_parameters() if not is_lazy(p)}


def _optimizers(configured: Any) -> Any:
    if isinstance(configured, torch.optim.Optimizer):
        kept = ("lr", "weight_decay", "momentum", "betas", "eps", "nesterov", "amsgrad")
        groups = [{key: group[key] for key in kept if key in group} for group in configured.param_groups]
        return [type(configured).__name__, _described(groups)]
    if isinstance(configured, Mapping):
        return {key: _optimizers(value) for key, value in configured.items()}
    if isinstance(configured, list | tuple):
        return [_optimizers(value) for value in configured]
    return _described(configured, 1)
