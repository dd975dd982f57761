"""Filling a model's ``forward`` from a batch."""

import inspect
from collections.abc import Callable, Container
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData, TemporalData

from ..graph import device_of_batch, graphs_in, label_part, parts_of
from ._composite import Composite

_REMEDY = "Say how to call it: `adapter=ModelAdapter(forward=lambda module, data: ...)`."
_FEATURES = ("x", "x_dict", "pos", "z")
_ALIASES = {"edge_index": "adj_t", "adj_t": "edge_index"}
_SAMPLER_COUNTS = {"num_sampled_nodes_per_hop": "num_sampled_nodes", "num_sampled_edges_per_hop": "num_sampled_edges"}


@lru_cache(maxsize=256)
def _signature(function: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(function).parameters.values())


def _parameters(model: nn.Module) -> list[inspect.Parameter]:
    if isinstance(model, Composite):
        return _parameters(model.models[0])
    if isinstance(model, torch.jit.ScriptModule):  # its methods have a schema in place of a signature
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        arguments = model.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        return [inspect.Parameter(a.name, kind, default=None if a.has_default_value() else empty) for a in arguments]
    forward = inspect.unwrap(model.forward)
    if inspect.ismethod(forward):
        parameters = _signature(forward.__func__)[1:]
    else:
        parameters = tuple(inspect.signature(model.forward).parameters.values())
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _lookup(data: Data | HeteroData, name: str) -> Any:
    if isinstance(data, HeteroData):
        return data.collect(name.removesuffix("_dict"), allow_empty=True) or None
    for key in (name, _ALIASES.get(name), _SAMPLER_COUNTS.get(name)):
        if key in data:
            return data[key]
    return None


def _takes_data(parameters: list[inspect.Parameter], data: Container[str]) -> bool:
    first = parameters[0].name
    by_name = first in _FEATURES or (first != "batch" and first in data)
    return not by_name and not any(parameter.name in _ALIASES for parameter in parameters)


def attributes_read(model: nn.Module, available: Container[str]) -> set[str] | None:
    """What :func:`call_forward` can hand to the model; ``None`` if that is the whole batch."""
    if isinstance(model, Composite):
        each = [None] if model._takes_whole_batch() else [attributes_read(part, available) for part in model.models]
        return None if None in each else set().union(*filter(None, each))
    parameters = _parameters(model)
    return None if _takes_data(parameters, available) else {*_ALIASES, *(p.name for p in parameters)}


def parameter_names(model: nn.Module) -> list[str]:
    return [parameter.name for parameter in _parameters(model)]


def takes_whole_batch(model: nn.Module, batch: Any) -> bool:
    """Whether ``model(batch)`` is the way to call it."""
    if isinstance(model, Composite):
        return all(takes_whole_batch(part, batch) for part in model.models)
    parameters = _parameters(model)
    is_graph = isinstance(batch, Data | HeteroData | TemporalData)
    is_alone = all(parameter.default is not parameter.empty for parameter in parameters[1:])
    return is_graph and bool(parameters) and is_alone and _takes_data(parameters, batch)


def _call_on_parts(model: nn.Module, batch: Any, target: str | None) -> Any:
    """Hand over the parts of a tuple or dict, without the labels; or its graph, if the model takes no more."""
    label, graphs = label_part(batch, target), graphs_in(batch)
    inputs = {key: part for key, part in parts_of(batch).items() if key != label}
    names = [p.name for p in _parameters(model) if p.default is p.empty]
    try:
        if names and set(names) <= inputs.keys():
            return model(**{name: inputs[name] for name in names})
        if len(names) == len(inputs) > 1 and not any(name in (*_FEATURES, *_ALIASES) for name in names):
            return model(*inputs.values())
        return call_forward(model, graphs[0]) if len(graphs) == 1 and names else model(*graphs)
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        kinds = ", ".join(type(part).__name__ for part in parts_of(batch).values())
        raise TypeError(
            f"The batch is a {type(batch).__name__} of ({kinds}), and {type(model).__name__}.forward does not take "
            f"its graphs ({type(error).__name__}: {error}). {_REMEDY}"
        ) from error


def call_forward(model: nn.Module, data: Any, target: str | None = None) -> Any:
    """Call ``forward(data)``, or ``forward(x, edge_index, ...)`` with arguments taken by name."""
    if parts_of(data) and graphs_in(data):
        return _call_on_parts(model, data, target)
    owner = type(model).__name__
    parameters = _parameters(model)
    if not parameters:
        raise TypeError(f"{owner} has no `forward` with named parameters. {_REMEDY}")
    if not isinstance(data, Data | HeteroData | TemporalData):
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
    try:
        return model(data, *positional, **arguments) if takes_data else model(*positional, **arguments)
    except (KeyError, AttributeError) as error:
        error.add_note(
            f"{owner}.forward was called with {', '.join(['the batch'] * takes_data + list(arguments))}. {_REMEDY}"
        )
        raise
