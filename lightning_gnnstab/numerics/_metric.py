"""The base of every Metric here: summed states that survive what Lightning and torchmetrics do to them."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics.wrappers import BootStrapper, MetricTracker, MultioutputWrapper

from .._compat import WideMetric
from ._hashing import derive
from ._segments import wide_float


def _running_call(method: Callable[..., Any]) -> Mapping[str, Any]:
    """The arguments, by name, of the call of ``method`` that led here; empty if none did."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((frame.f_locals for frame in frames if frame.f_code is method.__code__), {})


class SummedMetric(WideMetric):
    """Holds named sums of fixed shape: int64 for counts, the widest float for the rest."""

    full_state_update = False
    is_differentiable = False
    _example_key: str | None = None
    """One key of the result, if that is a dict."""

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A wrapper tells its Metric nothing. It does copy it, so the copy finds the wrapper among its callers.
        super().__setstate__(state)
        for wrapper in (BootStrapper, MultioutputWrapper):
            if arguments := _running_call(wrapper.__init__):
                # A user's `update`, or another wrapper in between, may bring the input into our form.
                own_update = type(self).update.__module__.split(".")[0] == __name__.split(".")[0]
                direct = own_update and type(arguments["base_metric"]) is type(self)
                if direct and self._example_key:
                    raise self._several_values(wrapper.__name__)
                self._check_wrapper(wrapper, arguments, direct)
        if self._example_key and _running_call(MetricTracker.increment):
            self.compute_with_cache = False  # so that `best_metric` reaches `_checked_values`

    def _check_wrapper(self, wrapper: type, arguments: Mapping[str, Any], direct: bool) -> None:
        """Called on the copy that a wrapper makes which takes the first axis of every input for the items."""

    def _checked_values(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """For ``compute``. MetricTracker finds the best of a dict only in a collection with one direction for all."""
        tracker = _running_call(MetricTracker.best_metric).get("self")
        if tracker is not None:
            direct = type(next(iter(tracker))) is type(self)
            collected = isinstance(tracker.maximize, list) and any(m is self for step in tracker for m in step.values())
            if direct or (collected and len(values) > 1):
                raise self._several_values("MetricTracker.best_metric")
        return values

    def _several_values(self, user: str) -> TypeError:
        name = type(self).__name__
        return TypeError(
            f"{user} needs one value, and {name} gives a dict of them. Choose one: `{name}()[{self._example_key!r}]`."
        )
