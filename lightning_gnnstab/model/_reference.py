"""The model against which flips are counted."""

import copy
import inspect
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import torch
from torch import nn

from .._files import AnyPath, expanded
from ..numerics import forked_rng
from ._checkpoints import load_weights, read_checkpoint, weights_in
from ._isolation import unwrap


def read_reference(
    reference: nn.Module | AnyPath, like: nn.Module, build: Callable[..., nn.Module] | None = None
) -> nn.Module:
    """A checkpoint's weights go into a model such as ``like``, built with the checkpoint's hyperparameters.

    ``build`` makes such a model, and takes the hyperparameters that differ.
    """
    if isinstance(reference, nn.Module):
        return reference
    if not isinstance(reference, str | PathLike):
        raise TypeError(f"`reference` must be a module or a checkpoint's path; got {type(reference).__name__}.")
    path, like = expanded(reference), unwrap(like)
    saved = read_checkpoint(path)
    changed = changed_hyperparameters(saved, like)
    if build is not None:
        model = build(**changed)
    else:
        model = _rebuilt(type(like), path, next(iter(changed))) if changed else _copy_of(like)
    load_weights(model, weights_in(saved), path)
    return model


def with_weights(like: nn.Module, weights: Mapping[str, torch.Tensor], source: object) -> nn.Module:
    """A copy of the model that holds these weights."""
    model = _copy_of(unwrap(like))
    load_weights(model, weights, source)
    return model


def changed_hyperparameters(saved: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    """The arguments that a checkpoint's model was built with, where ``model`` has others."""
    then, now = saved.get("hyper_parameters", {}), getattr(model, "hparams", {})
    taken = inspect.signature(type(model)).parameters
    open_ended = any(parameter.kind == parameter.VAR_KEYWORD for parameter in taken.values())
    arguments = [name for name in then if name in now and (open_ended or name in taken)]
    return {name: then[name] for name in arguments if repr(then[name]) != repr(now[name])}


def _rebuilt(cls: Any, path: AnyPath, changed: str) -> nn.Module:
    try:
        with forked_rng(torch.device("cpu")):
            return cls.load_from_checkpoint(path, map_location="cpu", weights_only=True)
    except (TypeError, RuntimeError, AttributeError) as error:
        raise ValueError(
            f"{path} was trained with another `{changed}`, and {cls.__name__} cannot be built from it alone ({error}). "
            "Load the module yourself and pass that as `reference`."
        ) from error


def _copy_of(model: nn.Module) -> nn.Module:
    """Tensors that a training step left behind, such as the last embedding, cannot be copied with their history."""
    kept = [value for module in model.modules() for value in vars(module).values()]
    kept += [item for value in kept if isinstance(value, list | tuple) for item in value]
    detached = {id(value): value.detach() for value in kept if isinstance(value, torch.Tensor) and not value.is_leaf}
    try:
        return copy.deepcopy(model, detached)
    except (TypeError, RuntimeError) as error:
        raise ValueError(
            f"{type(model).__name__} cannot be copied to hold the weights of `reference` ({error}). Load the module "
            "yourself and pass that."
        ) from error
