"""One member from a checkpoint."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from ..._files import AnyPath
from ...data import SPLIT_SEED
from ...model import load_weights, weights_in
from ...numerics import forked_rng
from ._hooks import BUILDING_HOOKS, overrides
from ._packages import lightning_classes
from ._streams import RandomStreams


def load_member(factory: Callable[[], nn.Module], saved: Mapping[str, Any], path: AnyPath) -> nn.Module:
    """A LightningModule class gets the checkpoint's hyperparameters, and any other factory no arguments."""
    bases: Any = lightning_classes("LightningModule")
    if isinstance(factory, type) and issubclass(factory, bases) and "hyper_parameters" in saved:
        cls: Any = factory
        with forked_rng(torch.device("cpu")), warnings.catch_warnings():
            if any(cls.setup is base.setup for base in bases):
                return cls.load_from_checkpoint(str(path), map_location="cpu", weights_only=True)
            warnings.filterwarnings("ignore", "Found keys that are")  # all are checked once `setup` has run
            member = cls.load_from_checkpoint(str(path), map_location="cpu", weights_only=True, strict=False)
        if member.state_dict().keys() == weights_in(saved).keys() or not member.strict_loading:
            return member
    else:
        member = RandomStreams.of(0, (), 0).build(factory)
    build_missing_layers(member, weights_in(saved))
    load_weights(member, weights_in(saved), path)
    return member


def build_missing_layers(member: nn.Module, names: Iterable[str]) -> None:
    """Run the hooks that build layers, if weights of these names have no place yet."""
    hooks = [hook for hook in BUILDING_HOOKS if overrides(member, hook)]
    if not hooks or not (missing := set(names) - member.state_dict().keys()):
        return
    for hook in hooks:
        try:
            with forked_rng(torch.device("cpu"), SPLIT_SEED):
                getattr(member, hook)(*["fit"] if hook == "setup" else [])
        except Exception as error:
            raise ValueError(
                f"The checkpoint holds `{min(missing)}`, which {type(member).__name__} does not have until `{hook}()` "
                f"has run, and that fails outside a Trainer ({error!r}). Pass a `factory` that builds the layer too."
            ) from error
