"""Mixed precision under ``vmap``, which takes some functions apart before autocast has seen them."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._compat import stacked_values, tree_map_only


def _named(names: Iterable[str]) -> set[Any]:
    owners = torch, torch.linalg, Tensor, functional
    return {getattr(owner, name) for name in names for owner in owners if hasattr(owner, name)}


_PRODUCTS = _named(
    [
        *("linear", "prelu", "addmm", "addmv", "addbmm", "baddbmm", "conv1d", "conv2d", "conv3d"),
        *("scaled_dot_product_attention", "multi_head_attention_forward"),
    ]
)
_LOSSES = _named(n for n in vars(functional) if n.endswith(("_loss", "cross_entropy", "_with_logits", "kl_div")))
_NORMS = _named(["batch_norm", "instance_norm", "layer_norm", "group_norm", "rms_norm"])
_BY_DEVICE = _named(
    [
        *("layer_norm", "group_norm", "rms_norm", "softmax", "log_softmax", "softmin", "cdist", "dist"),
        *("einsum", "tensordot", "dot", "cross"),
    ]
)
"""Autocast treats these differently on a CPU and a GPU. They draw and write nothing, so it can be asked."""
MISSED_BY_AUTOCAST = _PRODUCTS | _LOSSES | _NORMS | _BY_DEVICE


def _of_first_member(tensor: Tensor) -> Tensor:
    values = stacked_values(tensor)
    return (tensor if values is None else values[0]).detach()


def _type_of_result(func: Callable[..., Any], args: Any, kwargs: Any, first: Tensor) -> torch.dtype:
    if func in _BY_DEVICE:
        args, kwargs = tree_map_only(Tensor, _of_first_member, (args, kwargs))
        return func(*args, **kwargs).dtype
    if func in _PRODUCTS:
        return torch.get_autocast_dtype(first.device.type)
    return torch.float32 if func in _LOSSES else first.dtype


def as_autocast_would(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """With inputs of the type that one member's result has. A norm computes widely in any case."""
    first = next((each for each in args if isinstance(each, Tensor)), None)
    if type(first) is not Tensor or not torch.is_autocast_enabled(first.device.type):
        return func(*args, **kwargs)
    mixed = torch.float32, torch.get_autocast_dtype(first.device.type)
    dtype = _type_of_result(func, args, kwargs, first)
    inner = torch.float32 if func in _NORMS else dtype
    args, kwargs = tree_map_only(Tensor, lambda each: each.to(inner) if each.dtype in mixed else each, (args, kwargs))
    # What is left of autocast would narrow the products inside a function that it keeps wide, such as `cdist`.
    with torch.autocast(first.device.type, enabled=False) if func in _BY_DEVICE else nullcontext():
        result = func(*args, **kwargs)
    return result.to(dtype) if func in _NORMS else result
