"""A module's attributes as JSON that is the same in every process, and the comparison of two such records."""

import enum
import inspect
import math
from collections.abc import Mapping, Set
from functools import partial
from numbers import Integral, Number
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.data import Data, HeteroData
from torchmetrics import Metric

from ..._compat import REGISTRIES
from ...graph import dense
from ...identity import is_opaque
from ...model import ModelAdapter
from ..members import names_used, only_appended_to, outside_variables, users_classes
from ._configuration import digest_of

UNKNOWN = "<unknown>"
"""Stands for what cannot be told, or differs between two builds of one module. It matches anything."""
ORDER = "order of the layers"
"""What is drawn at random depends on it, and it differs between processes if layers are built from a ``set``."""
OPTIONAL = "~"
"""Begins the keys of entries that cannot always be had. They count if both records have them, and one ``ORDER``."""
_DEPTH, _WIDTH = 4, 64
_ROUNDING = 1e-5
_TRAINING_OPTIONS = ("level", "forward", "multilabel", "target", "mask", "ignore_index", "output_index")
"""Those of an adapter that decide what a loss sees. Another threshold or tolerance needs no new seeds."""


def roughly(value: float, margin: float) -> Any:
    """A measured number, which other hardware may round another way."""
    return {"about": value, "within": margin} if math.isfinite(value + margin) else "not finite"


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A phrase for each entry that has changed."""
    comparable = before.get(ORDER) == now.get(ORDER)
    keys = sorted(key for key in {*before, *now} - {ORDER} if not key.startswith(OPTIONAL))
    keys += [key for key in before if comparable and key.startswith(OPTIONAL) and key in now]
    changed = [key for key in keys if not _matches(before.get(key), now.get(key))]
    return [
        f"{key.removeprefix(OPTIONAL)} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"
        for key in changed
    ]


def repeatable(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """The first record, without what the second does not repeat: a time, a counter, an unseeded draw."""
    return {key: value if _matches(value, second.get(key)) else UNKNOWN for key, value in first.items()}


def _matches(first: Any, second: Any) -> bool:
    if UNKNOWN in (first, second):
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        if first.keys() == second.keys() == {"about", "within"}:
            return abs(first["about"] - second["about"]) <= max(first["within"], second["within"])
        return first.keys() == second.keys() and all(_matches(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_matches, first, second))
    return bool(first == second)


def _shown(value: Any) -> str:
    def brief(part: Any) -> Any:
        if isinstance(part, dict):
            return float(f"{part['about']:.6g}") if "about" in part else {k: brief(v) for k, v in part.items()}
        return [brief(item) for item in part] if isinstance(part, list) else part

    text = repr(brief(value))
    return text if len(text) <= 120 else text[:117] + "..."


def fingerprint(module: nn.Module) -> dict[str, Any]:
    """Every layer's attributes, buffers and parameters, and which of those are trained."""
    found: dict[str, Any] = {ORDER: digest_of([name for name, _ in module.named_modules()])}
    found |= {f"hparams.{name}": settings_of(value) for name, value in getattr(module, "hparams", {}).items()}
    for prefix, layer in module.named_modules(prefix="model"):
        found[prefix] = type(layer).__qualname__
        for name, value in _attributes(layer).items():
            is_record = type(value) is list and only_appended_to(module, name)
            found[f"{prefix}.{name}"] = UNKNOWN if is_record else settings_of(value)
        found |= {f"{prefix}.{name}": settings_of(value) for name, value in layer.named_buffers(recurse=False)}
        for name, parameter in layer.named_parameters(recurse=False):
            found[f"{prefix}.{name}"] = "trained" if parameter.requires_grad else "frozen"
            found[f"{OPTIONAL}the start of {prefix}.{name}"] = settings_of(parameter)
    return found


def constants_in_code(module: nn.Module) -> dict[str, Any]:
    """What stands in for a trial step where none can be run: the names and numbers in the user's main methods."""
    return {
        f"{OPTIONAL}the code of {cls.__name__}.{name}": _function(vars(cls)[name])
        for layer in module.modules()
        for cls in users_classes(layer)
        for name in ("forward", "message", "training_step")
        if inspect.isfunction(vars(cls).get(name))
    }


def _attributes(layer: nn.Module) -> dict[str, Any]:
    """Those of the object and of the user's classes, but no library's private ones, which change with its version."""
    of_class = {name: value for cls in reversed(users_classes(layer)) for name, value in vars(cls).items()}
    plain = {k: v for k, v in of_class.items() if not hasattr(type(v), "__get__") or isinstance(v, staticmethod)}
    used = names_used(layer) - {*REGISTRIES}
    running = layer.metric_state if isinstance(layer, Metric) else {}
    return {
        name: value
        for name, value in (plain | vars(layer)).items()
        if (name[0] != "_" or (name in used and name[:2] != "__")) and name not in running
    }


def settings_of(value: Any, depth: int = _DEPTH) -> Any:
    """Any value as JSON: a function by its name and constants, and a tensor by sums that rounding hardly moves."""
    if isinstance(value, enum.Enum | PurePath | torch.dtype):
        return str(value)
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Number | np.bool_):
        return int(value) if isinstance(value, Integral) else _number(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.tensor(value.astype(np.float64 if value.dtype.kind == "f" else np.int64))
    if isinstance(value, Tensor):
        return _tensor(value)
    if isinstance(value, Data | HeteroData):
        value = value.to_dict()
    if isinstance(value, ModelAdapter):
        value = {name: option for name, option in vars(value).items() if name in _TRAINING_OPTIONS}
    if isinstance(value, Mapping | Set | list | tuple):
        return _container(value, depth) if depth else len(value)
    return _object(getattr(value, "__func__", value), depth)


def _container(value: Any, depth: int) -> Any:
    """Of a long one, its length and a sample."""
    inner = partial(settings_of, depth=depth - 1)
    if isinstance(value, Mapping):
        named = {str(inner(key)): item for key, item in value.items()}
        return {key: inner(named[key]) for key in _sample(sorted(named))}
    if isinstance(value, Set) or all(isinstance(item, str) for item in value):  # names may come from a set
        value = sorted(str(inner(item)) for item in value)
    items = [inner(item) for item in _sample(value)]
    return items if len(items) == len(value) else {"length": len(value), "sample": items}


def _sample(items: Any) -> Any:
    return items[:: len(items) // _WIDTH + 1]


def _object(value: Any, depth: int) -> Any:
    if isinstance(value, torch.device):
        return UNKNOWN
    name = getattr(value if inspect.isroutine(value) or isinstance(value, type) else type(value), "__name__", "?")
    inner = partial(settings_of, depth=depth - 1)
    if inspect.isfunction(value) and "<" in value.__qualname__:  # a lambda or a closure: the name says little
        return _function(value)
    if (
        not depth
        or is_opaque(value)
        or isinstance(value, torch.optim.Optimizer | torch.utils.data.Dataset | torch.utils.data.DataLoader)
    ):
        return name
    if isinstance(value, partial):
        return [inner(value.func), inner(value.args), inner(value.keywords)]
    own = users_classes(value) and not isinstance(value, nn.Module)
    attributes = getattr(value, "__dict__", {})
    return [name, {key: inner(item) for key, item in attributes.items() if key[0] != "_" or (own and key[1:2] != "_")}]


def _function(function: Any) -> Any:
    function = inspect.unwrap(function)
    code, outside = function.__code__, outside_variables(function)
    values = (*code.co_consts, *(function.__defaults__ or ()), *outside.values())
    return [function.__name__, *code.co_names, *(settings_of(value) for value in values if isinstance(value, Number))]


def _number(value: Any) -> Any:
    return roughly(float(value), abs(float(value)) * 1e-6) if np.isreal(value) and np.isfinite(value) else str(value)


def _tensor(value: Tensor) -> Any:
    if is_lazy(value) or value.is_meta:
        return "lazy"
    shape, value = list(value.shape), dense(value).detach().cpu()
    if not value.is_floating_point():
        return {"shape": shape, "content": digest_of([value])}
    values = value if value.layout == torch.strided else value.to_sparse_coo().coalesce().values()
    values = values.reshape(-1).float().nan_to_num(1.0, 2.0, -2.0)
    weights = torch.rand(len(values), generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    norm = float(torch.linalg.vector_norm(values, dtype=torch.float64))
    mixed = float((values * (weights - 0.5)).sum(dtype=torch.float64))  # it sees a change of order too
    return {"shape": shape, "norm": roughly(norm, norm * _ROUNDING), "mix": roughly(mixed, norm * _ROUNDING)}
