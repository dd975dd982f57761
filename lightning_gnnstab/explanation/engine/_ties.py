"""Noticing a model whose output hangs on rounding, because it ranks values that are equal but for rounding."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...numerics import mix, uniform

_RANKINGS = {getattr(owner, name) for owner in (torch, Tensor) for name in ("sort", "argsort", "topk")}


class JitteredRankings(TorchFunctionMode):
    """Meanwhile, what is ranked first moves by a few roundings, as it does with a graph's place in a batch.

    Opposite signs break ties in opposite ways, and 0 only watches.
    """

    def __init__(self, sign: int) -> None:
        super().__init__()
        self.has_ranked, self._roundings = False, 32 * sign

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _RANKINGS and args and args[0].is_floating_point():
            self.has_ranked, values = True, args[0]
            noise = uniform(mix(torch.arange(values.numel(), device=values.device), 7)).view(values.shape) - 0.5
            args = (values + values * (self._roundings * torch.finfo(values.dtype).eps * noise).to(values), *args[1:])
        return func(*args, **(kwargs or {}))
