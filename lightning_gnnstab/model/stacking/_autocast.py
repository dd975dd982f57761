"""Mixed precision under ``vmap``, which takes some functions apart before autocast has seen them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._compat import tree_map_only

_NARROW = {functional.linear, torch.prelu}
_NORMS = {functional.batch_norm, functional.instance_norm, functional.layer_norm, functional.group_norm}
_LOSSES = {
    function
    for name, function in vars(functional).items()
    if name.endswith(("_loss", "cross_entropy", "_with_logits", "kl_div"))
}
MISSED_BY_AUTOCAST = _NARROW | _NORMS | _LOSSES


def as_autocast_would(func: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
    """Products are narrow and losses wide. A norm computes widely, and answers in the type of its input."""
    first = args[0] if args else None
    if type(first) is not Tensor or not torch.is_autocast_enabled(first.device.type):
        return func(*args, **kwargs)
    narrow = torch.get_autocast_dtype(first.device.type)
    old, new = (torch.float32, narrow) if func in _NARROW else (narrow, torch.float32)
    args, kwargs = tree_map_only(Tensor, lambda each: each.to(new) if each.dtype == old else each, (args, kwargs))
    result = func(*args, **kwargs)
    return result.to(narrow) if func in _NORMS and first.dtype == narrow else result
