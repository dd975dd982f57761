"""A Metric whose states get their shape from the first update, on every rank."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.wrappers import BootStrapper

from .._checks import warn
from ..numerics import SummedMetric


def _common_layout(layouts: Tensor) -> Tensor:
    known = layouts[layouts[:, 0] > 0].unique(dim=0)
    if len(known) > 1:
        first, second = (_describe(*layout) for layout in known[:2].tolist())
        raise ValueError(
            f"Shapes differ between updates: one has {first}, another {second}. Keep them the same, or "
            "call `reset()` in between."
        )
    return layouts.amax(0)


def _describe(members: int, columns: int, labelled: int) -> str:
    outputs = f"{columns} columns" if columns else "labels"
    return f"{members} members with {outputs} and {'a' if labelled else 'no'} target"


class MemberMetric(SummedMetric):
    """``layout`` is ``[members, columns, whether a target came]``, or zeros before the first update."""

    layout: Tensor
    _bootstrapped = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("layout", torch.zeros(3, dtype=torch.long), dist_reduce_fx=_common_layout)

    def _shapes(self, members: int, columns: int) -> dict[str, tuple[int, ...]]:
        raise NotImplementedError

    def _check_wrapper(self, wrapper: Metric, direct: bool) -> None:
        if isinstance(wrapper, BootStrapper):
            if direct:
                raise self._members_resampled()
            self._bootstrapped = True
        elif direct:
            vars(self)["_by_output"] = wrapper  # no submodule; it has not set its options yet

    def _check_resampled_axis(self, values: Any) -> None:
        """BootStrapper gathers along its first axis, which is then the outermost in memory. It must be the items."""
        if getattr(vars(self).pop("_by_output", None), "remove_nans", False):
            warn(
                f"MultioutputWrapper takes the members that {type(self).__name__} gets for items, so it drops a member "
                "that returns NaN, and fails on a target. Pass `remove_nans=False`; NaN targets are left out anyway."
            )
        from_tensor = self._bootstrapped and isinstance(values, Tensor) and values.dim() > 1
        if from_tensor and values.stride(0) >= values.stride(1):
            raise self._members_resampled()

    def _members_resampled(self) -> TypeError:
        name = type(self).__name__
        return TypeError(
            f"BootStrapper resamples the first axis, which for {name} is the members and not the items. Give it "
            f"[items, members, ...] and transpose last: `BootStrapper(LambdaInputTransformer({name}(), lambda preds: "
            "preds.transpose(0, 1)))`."
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Update, and return the value for this batch alone. The state follows the input to its device.

        Args:
            *args: Those of ``update``.
            **kwargs: Likewise.

        Returns:
            What ``compute`` would give for this batch.
        """
        preds = next(iter((*args, *kwargs.values())), None)
        if isinstance(preds, Tensor) and preds.device != self.layout.device:
            self.to(preds.device)
        return super().forward(*args, **kwargs)

    def _fix_layout(self, members: int, columns: int, labelled: bool, device: torch.device) -> None:
        """Keep the first update's layout, and refuse a later one that differs."""
        layout = torch.tensor([members, columns, labelled], device=device)
        self.layout = _common_layout(torch.stack([self.layout.to(device), layout]))
        self.configuration = self.configuration.to(device)  # type: ignore[has-type]

    def sync(
        self,
        dist_sync_fn: Any = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Any = None,
    ) -> None:
        """Sum the states over ranks. A rank without any update first learns their shapes from the others.

        Args:
            dist_sync_fn: Gathers a tensor from all ranks; by default torchmetrics' own.
            process_group: The ranks to sum over; by default the Metric's.
            should_sync: ``False`` does nothing.
            distributed_available: Tells whether there are other ranks; by default the Metric's own test.
        """
        available = distributed_available or self.distributed_available_fn
        if should_sync and available():
            gather = dist_sync_fn or gather_all_tensors
            layouts = gather(self.layout, group=process_group or self.process_group)
            members, columns, _ = _common_layout(torch.stack(layouts)).tolist()
            for name, shape in self._shapes(members, columns).items() if members else ():
                setattr(self, name, getattr(self, name).expand(shape).contiguous())
        super().sync(dist_sync_fn, process_group, should_sync, distributed_available)
