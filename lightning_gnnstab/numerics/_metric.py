"""The base of every Metric here: summed states that survive what Lightning and torchmetrics do to them."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torchmetrics import Metric
from torchmetrics.wrappers import BootStrapper, MetricTracker, MultioutputWrapper

from .._compat import WideMetric
from ._hashing import derive
from ._segments import wide_float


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

    def _check_wrapper(self, wrapper: Metric, direct: bool) -> None:
        """Called on the copy inside a wrapper that takes the first axis of every input for the items.

        It is ``direct`` unless a user's ``update``, or another wrapper in between, may bring the input into our form.
        """

    def _several_values(self, user: str) -> TypeError:
        name = type(self).__name__
        return TypeError(
            f"{user} needs one value, and {name} gives a dict of them. Choose one: `{name}()[{self._example_key!r}]`."
        )


def _guard_wrapper(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """A wrapper tells its Metric nothing, but torch reports each module that takes in another."""
    if not isinstance(parent, (BootStrapper, MultioutputWrapper, MetricTracker)) or child is None:
        return
    for metric in (module for module in child.modules() if isinstance(module, SummedMetric)):
        if not isinstance(parent, MetricTracker):
            own_update = type(metric).update.__module__.split(".")[0] == __name__.split(".")[0]
            direct = own_update and any(metric is held for held in child.children())
            if direct and metric._example_key:
                raise metric._several_values(type(parent).__name__)
            metric._check_wrapper(parent, direct)
        elif metric._example_key:
            vars(parent)["best_metric"] = partial(_best_metric, parent, metric)


def _best_metric(tracker: MetricTracker, metric: SummedMetric, return_step: bool = False) -> Any:
    """A tracker finds the best of a dict only in a collection with one direction for all, and fails obscurely else."""
    try:
        return type(tracker).best_metric(tracker, return_step)
    except (TypeError, IndexError) as error:
        raise metric._several_values("MetricTracker.best_metric") from error


register_module_module_registration_hook(_guard_wrapper)
