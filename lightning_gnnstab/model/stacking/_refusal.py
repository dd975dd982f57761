"""Saying what cannot be stacked, and where in the user's code it stands."""

import traceback
from collections.abc import Mapping

import torch
from torch import nn

_LIBRARIES = ("torch", "torch_geometric", "torchmetrics", "lightning", "pytorch_lightning", "lightning_utilities")


class CannotStack(BaseException):
    """Its text is the reason. It is no ``Exception``, so that a member's own ``except`` does not swallow it."""


class NotBuiltYet(CannotStack):
    """A lazy layer is about to get its weights, which each member draws for itself. Later calls can be stacked."""


class StackMore(CannotStack):
    """The call writes to a tensor that was taken as common to the members. It is stacked from now on: call again."""


def located(error: BaseException, layers: Mapping[str, nn.Module]) -> CannotStack:
    """The reason, with the innermost layer and the last line of the user's code. ``layers`` are by their paths."""
    reason = str(error)
    if not isinstance(error, CannotStack):
        first_line = reason.strip().partition("\n")[0]
        reason = f"the `torch.func.vmap` of torch {torch.__version__} fails with {type(error).__name__}: {first_line}"
    layer, line = f"in {type(layers['']).__name__}", ""
    for (frame, _), entry in zip(
        traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True
    ):
        running = frame.f_code.co_qualname.rpartition("<locals>.")[2]
        if paths := [path for path, each in layers.items() if path and running == f"{type(each).__name__}.forward"]:
            layer = f"in {running.partition('.')[0]} `{'` or `'.join(paths)}`"
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if entry.line and package not in (*_LIBRARIES, __name__.partition(".")[0], "contextlib"):
            line = f"at `{entry.line}`"
    return CannotStack(f"{reason.rstrip('.')} ({', '.join(filter(None, (layer, line)))})")
