"""Lightning comes as two packages with the same contents, whose classes do not know each other."""

import inspect
import sys
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import lightning.pytorch

_STANDALONE = "pytorch_lightning"


def lightning_classes(name: str) -> tuple[type, ...]:
    """A class such as ``"callbacks.Checkpoint"`` of ``lightning.pytorch``, and of the other if the user imported it."""
    found: list[Any] = [package for package in (lightning.pytorch, sys.modules.get(_STANDALONE)) if package]
    for part in name.split("."):
        found = [getattr(owner, part) for owner in found]
    return tuple(found)


def is_lightning_module(value: object) -> bool:
    return isinstance(value, lightning_classes("LightningModule"))


def package_of(value: object) -> ModuleType:
    """The package that the nearest Lightning base class of a module, data module or Trainer is from."""
    for base in type(value).__mro__:
        root = base.__module__.partition(".")[0]
        if root in ("lightning", _STANDALONE):
            return sys.modules[_STANDALONE] if root == _STANDALONE else lightning.pytorch
    return lightning.pytorch


def accept_both_trainers(module: lightning.pytorch.LightningModule) -> None:
    """Let the Trainer of ``pytorch_lightning`` take this module too."""
    cls: type = type(module)
    module.__class__ = _class_for(cls, lightning.pytorch)


@cache
def _class_for(cls: type, package: ModuleType) -> Any:
    """A subclass that is a LightningModule of both packages, with the default hooks of one.

    A Trainer takes any hook but its own package's default for an override, so the class follows the Trainer.
    """
    import pytorch_lightning

    ours, theirs = lightning.pytorch.LightningModule, package.LightningModule

    def attach(module: Any, trainer: Any) -> None:
        module.__class__ = _class_for(cls, package_of(trainer))
        theirs.trainer.fset(module, trainer)

    def reduce(module: Any, protocol: int) -> Any:
        return _empty_instance, (cls,), module.__getstate__()

    defaults = {
        name: inspect.getattr_static(theirs, name)
        for name, method in inspect.getmembers_static(ours)
        if isinstance(method, FunctionType) and name[:2] != "__" and inspect.getattr_static(cls, name) is method
    }
    own = {"trainer": property(theirs.trainer.fget, attach), "__reduce_ex__": reduce, "__module__": cls.__module__}
    return type(cls.__name__, (cls, pytorch_lightning.LightningModule), defaults | own)


def _empty_instance(cls: type) -> Any:
    return object.__new__(_class_for(cls, lightning.pytorch))
