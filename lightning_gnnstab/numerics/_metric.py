"""The base of every Metric here: summed states that survive what Lightning and torchmetrics do to them."""

from typing import Any

import torch
from torch import Tensor

from .._compat import WideMetric
from ._hashing import derive
from ._segments import wide_float


class SummedMetric(WideMetric):
    """Holds named sums of fixed shape: int64 for counts, the widest float for the rest."""

    full_state_update = False
    is_differentiable = False

    def _configure(self, *settings: object) -> None:
        # MetricCollection merges metrics whose states are equal after one batch. This one never is.
        fingerprint = torch.tensor(list(derive(*settings).to_bytes(8)))
        self.add_state("configuration", fingerprint, dist_reduce_fx="max")

    def _add_sum(self, name: str, *, real: bool = False) -> None:
        dtype = wide_float(self.device) if real else torch.long
        self.add_state(name, torch.zeros((), dtype=dtype), dist_reduce_fx="sum")

    def _accumulate(self, name: str, value: Tensor) -> None:
        # Out of place, since a state made in inference mode cannot be changed outside it.
        state = getattr(self, name)
        dtype = wide_float(value.device) if state.is_floating_point() else torch.long
        setattr(self, name, state.to(value.device, dtype) + value.detach().to(dtype))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Update, and return the value for this batch alone. A refused batch loses no earlier one."""
        before = dict(vars(self))
        try:
            return super().forward(*args, **kwargs)
        except BaseException:
            vars(self).update(before)
            raise
