"""Filling a model's ``forward`` from a batch."""

import inspect
from collections.abc import Callable, Container
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from ..graph import device_of_batch

_REMEDY = "Say how to call it: `adapter=ModelAdapter(forward=lambda module, data: ...)`."
_FEATURES = ("x", "x_dict", "pos", "z")
_ALIASES = {"edge_index": "adj_t", "adj_t": "edge_index"}


@lru_cache(maxsize=256)
def _signature(function: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(function).parameters.values())


def _parameters(model: nn.Module) -> list[inspect.Parameter]:
    forward = inspect.unwrap(model.forward)
    if inspect.ismethod(forward):
        parameters = _signature(forward.__func__)[1:]
    else:
        parameters = tuple(inspect.signature(model.forward).parameters.values())
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _lookup(data: Data | HeteroData, name: str) -> Any:
    if isinstance(data, HeteroData):
        return data.collect(name.removesuffix("_dict"), allow_empty=True) or None
    for key in (name, _ALIASES.get(name)):
        if key in data:
            return data[key]
    return None


def _takes_data(parameters: list[inspect.Parameter], data: Container[str]) -> bool:
    first = parameters[0].name
    by_name = first in _FEATURES or (first != "batch" and first in data)
    return not by_name and not any(parameter.name in _ALIASES for parameter in parameters)


def attributes_read(model: nn.Module, available: Container[str]) -> set[str] | None:
    """What :func:`call_forward` can hand to the model; ``None`` if that is the whole batch."""
    parameters = _parameters(model)
    return None if _takes_data(parameters, available) else {*_ALIASES, *(p.name for p in parameters)}


def call_forward(model: nn.Module, data: Any) -> Any:
    """Call ``forward(data)``, or ``forward(x, edge_index, ...)`` with arguments taken by name."""
    owner = type(model).__name__
    parameters = _parameters(model)
    if not parameters:
        raise TypeError(f"{owner} has no `forward` with named parameters. {_REMEDY}")
    if not isinstance(data, Data | HeteroData):
        raise TypeError(f"The batch is a {type(data).__name__}, not a PyG Data object. {_REMEDY}")

    takes_data = _takes_data(parameters, data)
    arguments = {}
    for parameter in parameters[takes_data:]:
        name, required = parameter.name, parameter.default is parameter.empty
        value = _lookup(data, name)
        if value is None and name == "batch" and required and isinstance(data, Data):
            value = torch.zeros(data.num_nodes, dtype=torch.long, device=device_of_batch(data))
        if required and value is None and not (name == "x" and isinstance(data, Data)):
            raise TypeError(
                f"Cannot fill the parameter `{name}` of {owner}.forward: the batch has only "
                f"{sorted(data.keys())}. {_REMEDY}"
            )
        # An optional label is never handed over: such a `forward` returns a loss or reads the answer.
        if required or (not takes_data and name != "y" and isinstance(value, Tensor | dict)):
            arguments[name] = value
    positional = [arguments.pop(p.name) for p in parameters[takes_data:] if p.kind == p.POSITIONAL_ONLY]
    return model(data, *positional, **arguments) if takes_data else model(*positional, **arguments)
