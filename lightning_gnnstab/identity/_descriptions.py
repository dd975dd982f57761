"""Values as JSON that is the same in every process and on all hardware, and whether two such descriptions match."""

import ast
import enum
import hashlib
import inspect
import math
from collections.abc import Mapping, Sequence, Set
from functools import partial, singledispatch
from numbers import Integral, Number
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset
from torch_geometric.data import Data, HeteroData

from ..graph import dense
from ._source import definitions_of, outside_variables, users_classes
from ._walk import is_opaque

UNKNOWN = "<unknown>"
"""Stands for what cannot be told, or differs between two builds of one module. It matches anything."""
_DEPTH, _WIDTH = 4, 64
_ROUNDING = 1e-5


def roughly(value: float, margin: float) -> Any:
    """A measured number, which other hardware may round another way."""
    return {"about": value, "within": margin} if math.isfinite(value + margin) else "not finite"


def matches(first: Any, second: Any) -> bool:
    if UNKNOWN in (first, second):
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        if first.keys() == second.keys() == {"about", "within"}:
            return abs(first["about"] - second["about"]) <= max(first["within"], second["within"])
        return first.keys() == second.keys() and all(matches(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(matches, first, second))
    return bool(first == second)


def shown(value: Any) -> str:
    def brief(part: Any) -> Any:
        if isinstance(part, dict):
            return float(f"{part['about']:.6g}") if "about" in part else {k: brief(v) for k, v in part.items()}
        return [brief(item) for item in part] if isinstance(part, list) else part

    text = repr(brief(value))
    return text if len(text) <= 120 else text[:117] + "..."


@singledispatch
def describe(value: Any, depth: int = _DEPTH) -> Any:
    """Any value as JSON: a function by its name, and a tensor by sums that rounding hardly moves."""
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
    if isinstance(value, Mapping | Set | list | tuple):
        return _container(value, depth) if depth else len(value)
    return _object(getattr(value, "__func__", value), depth)


def _container(value: Any, depth: int) -> Any:
    """Of a long one, its length and a sample."""
    inner = partial(describe, depth=depth - 1)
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
    inner = partial(describe, depth=depth - 1)
    if inspect.isfunction(value) and "<" in value.__qualname__:  # a lambda or a closure: the name says little
        return describe_code(value)
    if not depth or is_opaque(value) or isinstance(value, torch.optim.Optimizer | Dataset | DataLoader):
        return name
    if isinstance(value, partial):
        return [inner(value.func), inner(value.args), inner(value.keywords)]
    own = users_classes(value) and not isinstance(value, nn.Module)
    attributes = getattr(value, "__dict__", {})
    return [name, {key: inner(item) for key, item in attributes.items() if key[0] != "_" or (own and key[1:2] != "_")}]


def describe_code(function: Any) -> dict[str, Any]:
    """A function by its text, and by the numbers that it takes from its defaults and from outside."""
    function = inspect.unwrap(function)
    text = [ast.unparse(tree) for tree in definitions_of(function)]
    values = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    numbers = {name: v for name, v in (values | outside_variables(function)).items() if isinstance(v, Number)}
    return {"function": function.__name__, "text": short_hash(text) if text else UNKNOWN, "reads": describe(numbers)}


def _number(value: Any) -> Any:
    return roughly(float(value), abs(float(value)) * 1e-6) if np.isreal(value) and np.isfinite(value) else str(value)


def _tensor(value: Tensor) -> Any:
    if is_lazy(value) or value.is_meta:
        return "lazy"
    shape, value = list(value.shape), dense(value).detach().cpu()
    if not value.is_floating_point():
        return {"shape": shape, "content": short_hash([value])}
    values = value if value.layout == torch.strided else value.to_sparse_coo().coalesce().values()
    values = values.reshape(-1).float().nan_to_num(1.0, 2.0, -2.0)
    weights = torch.rand(len(values), generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    norm = float(torch.linalg.vector_norm(values, dtype=torch.float64))
    mixed = float((values * (weights - 0.5)).sum(dtype=torch.float64))  # it sees a change of order too
    return {"shape": shape, "norm": roughly(norm, norm * _ROUNDING), "mix": roughly(mixed, norm * _ROUNDING)}


def short_hash(items: Sequence[Any]) -> str:
    """Of the tensors, numbers and texts in graphs and lists. Folders hold these hashes, so they must not change."""
    digest = hashlib.blake2b(digest_size=8)
    for item in items:
        if isinstance(item, Data | HeteroData):
            item = [store[key] for store in item.stores for key in sorted(store)]
        if isinstance(item, list | tuple):
            digest.update(short_hash(item).encode())
        elif isinstance(item, Tensor):
            item = dense(item).detach().cpu()
            if item.layout != torch.strided:
                item = item.to_sparse_coo().coalesce().indices()
            digest.update(item.reshape(-1).contiguous().view(torch.uint8).numpy())
        elif isinstance(item, int | float | str):
            digest.update(repr(item).encode())
    return digest.hexdigest()
