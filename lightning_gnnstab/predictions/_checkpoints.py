"""A checkpoint as a model that runs: its own weights and hyperparameters, in the class of a module at hand."""

import copy
import inspect
import io
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor, nn

from .._checks import warn
from .._compat import TRAINER
from .._files import AnyPath
from ..identity import describe
from ..model import (
    OF_EACH_MEMBER,
    check_fit,
    device_of,
    has_lazy_weights,
    hyperparameters_of,
    load_weights,
    read_checkpoint,
    weights_in,
)
from ..numerics import ONE_AT_A_TIME, forked_rng
from ..training import overrides
from ..training.members import build_missing_layers
from ._average import Average

Weights = Mapping[str, Tensor]
Loaded = tuple[nn.Module, Weights | None]
"""A module, with the weights that stand in for its own while it runs, if any do."""
Build = Callable[..., nn.Module]
"""Makes a model, and takes the hyperparameters that differ."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A file that has been read."""

    path: AnyPath
    saved: Mapping[str, Any]

    @classmethod
    def read(cls, path: AnyPath) -> "Checkpoint":
        """Without the state of training, which is most of it."""
        saved = read_checkpoint(path)
        return cls(path, {key: value for key, value in saved.items() if key not in ("optimizer_states", "callbacks")})


def models_in_checkpoint(
    checkpoint: Checkpoint, name: str, like: Sequence[nn.Module], build: Build | None
) -> list[Loaded]:
    """One, or an ensemble's members, each of the first kind among ``like`` that its weights fit."""
    saved, path = checkpoint.saved, checkpoint.path
    if not like:
        raise ValueError(
            f"`{name}` is a checkpoint, and no module tells its class. Load it and pass the module, as with "
            "`MyGNN.load_from_checkpoint(path)` or `EnsembleModule.from_checkpoints(MyGNN, paths)`."
        )
    with torch.inference_mode(False), forked_rng(torch.device("cpu")):
        return _models_in(saved, weights_in(saved), like, build, path)


def _parts(weights: Weights, prefix: str) -> list[Weights]:
    parts: dict[int, dict[str, Tensor]] = {}
    for key, value in weights.items():
        if found := re.fullmatch(rf"{prefix}\.(\d+)\.(.+)", key):
            parts.setdefault(int(found[1]), {})[found[2]] = value
    return [parts[number] for number in sorted(parts)]


def _models_in(
    saved: Mapping[str, Any], weights: Weights, like: Sequence[nn.Module], build: Build | None, path: AnyPath
) -> list[Loaded]:
    def each_of(prefix: str, rest: Mapping[str, Any]) -> list[Loaded]:
        """A member is first tried in the module at its own place."""
        of_each: Iterable[Any] = chain(saved.get(OF_EACH_MEMBER, ()), repeat({}))
        parts = enumerate(zip(_parts(weights, prefix), of_each, strict=False))
        return [
            each
            for at, (own, entries) in parts
            for each in _models_in({**rest, **entries, "state_dict": own}, own, [*like[at:], *like[:at]], build, path)
        ]

    if not any(weights.keys() & weights_in(module.state_dict()).keys() for module in like):
        version = {key: value for key, value in saved.items() if key == "pytorch-lightning_version"}
        if members := each_of("members", version):
            return members
        if "weights" in weights and (members := each_of("models", {})):
            return [(Average([as_module(*each) for each in members], weights["weights"].tolist(), None), None)]
    failures = []
    for module in like:
        try:
            return [_loaded(saved, weights, module, build, path)]
        except ValueError as error:
            failures.append(error)
    raise failures[0]


def _loaded(saved: Mapping[str, Any], weights: Weights, like: nn.Module, build: Build | None, path: AnyPath) -> Loaded:
    if "state_dict" in saved and "hyper_parameters" not in saved and getattr(like, "hparams", None) and build is None:
        warn(
            f"{path} holds no hyperparameters, so it runs with those of the {type(like).__name__} that it is compared "
            "with. If it was trained with others, load the module yourself and pass that."
        )
    if changed := _changed_hyperparameters(saved, like):
        takes_them = build is not None and saved.get("hparams_name", "kwargs") == "kwargs"
        model = (
            build(**changed)
            if build and takes_them
            else _rebuilt({**saved, "state_dict": weights}, like, path, changed)
        )
    elif _has_state_beside_weights(like, weights):
        model = copy_of(like)
        if "state_dict" in saved and overrides(model, "on_load_checkpoint"):
            model.on_load_checkpoint(saved)  # type: ignore[operator]
    else:
        return like, check_fit(weights, like, path)
    build_missing_layers(model, weights)
    load_weights(model, weights, path)
    return _placed_as(model, like), None


def _has_state_beside_weights(like: nn.Module, weights: Weights) -> bool:
    """Then it takes a module of its own to load a checkpoint."""
    has_hooks = any(overrides(like, hook) for hook in ("on_load_checkpoint", "setup", "configure_model"))
    return has_hooks or has_lazy_weights(like) or not all(isinstance(value, Tensor) for value in weights.values())


def _changed_hyperparameters(saved: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    """The arguments that a checkpoint's model was built with, where ``model`` has others."""
    then, now = saved.get("hyper_parameters"), getattr(model, "hparams", {})
    if then is None:
        return {}
    taken = inspect.signature(type(model)).parameters
    takes_any = saved.get("hparams_name", "kwargs") != "kwargs" or any(p.kind == p.VAR_KEYWORD for p in taken.values())
    then = {name: p.default for name, p in taken.items() if p.default is not p.empty} | dict(then)
    arguments = [name for name in then if name in now and (takes_any or name in taken)]
    return {name: then[name] for name in arguments if repr(then[name]) != repr(now[name])}


def _rebuilt(saved: Mapping[str, Any], like: Any, path: AnyPath, changed: Mapping[str, Any]) -> nn.Module:
    """An argument that neither saves, such as a network, is ``like``'s attribute of that name, or else its default.

    That holds only if ``like`` itself can be built again so.
    """
    known, cls = {*saved["hyper_parameters"], *like.hparams, saved.get("hparams_name")}, type(like)
    attributes, parameters = vars(like) | dict(like.named_children()), inspect.signature(cls).parameters.values()
    unsaved = [p for p in parameters if p.name not in known and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def built(checkpoint: Mapping[str, Any], names: list[str]) -> nn.Module:
        torch.save(checkpoint, file := io.BytesIO())
        file.seek(0)
        with warnings.catch_warnings(action="ignore"):  # the keys are checked when the weights are loaded
            given = {name: copy.deepcopy(attributes[name]) for name in names}
            return cls.load_from_checkpoint(file, "cpu", strict=False, weights_only=True, **given)

    held, why = [p for p in unsaved if p.name in attributes], ""
    # An attribute may be what was made of the argument, and not the argument.
    for names in ([p.name for p in held], [p.name for p in held if p.default is p.empty]):
        try:
            model = built(saved, names)
            twin = (
                built({**saved, "state_dict": {}, **hyperparameters_of(like)}, names) if unsaved[len(names) :] else like
            )
            if not (other := _first_difference(twin, like, [p.name for p in unsaved])):
                return model
            why = f"`{other}` comes from an argument that is not saved"
        except (TypeError, RuntimeError, AttributeError) as error:
            why = why or str(error)
    raise ValueError(
        f"{path} was trained with another `{next(iter(changed))}`, and {cls.__name__} cannot be built from it alone "
        f"({why}). Load the module yourself and pass that."
    )


def _first_difference(twin: nn.Module, like: nn.Module, arguments: list[str]) -> str | None:
    """In the kinds of their layers, in those layers' functions and texts, or in an attribute of an argument's name."""

    def build_of(model: nn.Module) -> dict[str, Any]:
        found = {}
        for prefix, layer in model.named_modules():
            found[prefix] = (getattr(layer, "cls_to_become", None) or type(layer)).__name__
            own = (
                each
                for each in vars(layer).items()
                if each[0] in arguments or (isinstance(each[1], str) or inspect.isroutine(each[1]))
            )
            found |= {f"{prefix}.{name}".lstrip("."): describe(value) for name, value in own if name[0] != "_"}
        return found

    ours, theirs = build_of(twin), build_of(like)
    return next((name for name in ours if name in theirs and ours[name] != theirs[name]), None)


def _placed_as(model: nn.Module, like: nn.Module) -> nn.Module:
    if TRAINER in vars(like):  # a `forward` may read its data module
        vars(model)[TRAINER] = vars(like)[TRAINER]
    return model.to(device_of(like)).train(like.training)


def as_module(model: nn.Module, weights: Weights | None) -> nn.Module:
    """One that holds the weights itself."""
    if weights is None:
        return model
    own = copy_of(model)
    own.load_state_dict(weights)
    return _placed_as(own, model)


@torch.inference_mode(False)
def copy_of(model: nn.Module) -> nn.Module:
    """Tensors that a training step left behind, such as the last embedding, cannot be copied with their history."""
    kept = [value for module in model.modules() for value in vars(module).values()]
    kept += [item for value in kept if isinstance(value, list | tuple) for item in value]
    detached = {id(value): value.detach() for value in kept if isinstance(value, Tensor) and not value.is_leaf}
    try:
        with ONE_AT_A_TIME:  # another thread may have it isolated
            own = copy.deepcopy(model, detached)
    except (TypeError, RuntimeError) as error:
        raise ValueError(
            f"{type(model).__name__} cannot be copied ({error}). Load or move a second module yourself, and pass that."
        ) from error
    for name, value in list(vars(own).items()):  # a Trainer's compiled methods would run the original
        if inspect.isfunction(value) and getattr(inspect.unwrap(value), "__self__", None) is model:
            delattr(own, name)
    return own
