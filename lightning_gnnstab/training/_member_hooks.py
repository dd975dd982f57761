"""Running the members' own hooks, each as if it were alone in the Trainer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import nn

from ..graph import private_copy
from ..numerics import forked_rng, reseed
from ._lockstep import call_hook, overrides, refuse
from ._member_logs import MemberLogs
from ._streams import Streams

_BATCH_HOOKS = {
    *(f"{loop}_step" for loop in ("training", "validation", "test", "predict")),
    *(f"on_{loop}_batch_{edge}" for loop in ("train", "validation", "test", "predict") for edge in ("start", "end")),
}


def _passed_on(hook: str) -> Callable[..., None]:
    def method(self: "MemberHooks", *args: Any, **kwargs: Any) -> None:
        self._each(hook, *args, *kwargs.values())

    return method


def _passed_on_with_outputs(hook: str) -> Callable[..., None]:
    def method(self: "MemberHooks", outputs: Any, *args: Any) -> None:
        self._each(hook, *args, own=self._outputs)
        self._batches = {}

    return method


class MemberHooks(LightningModule):
    """The part of ``EnsembleModule`` that passes Lightning's calls on to the members."""

    def __init__(self, members: Sequence[nn.Module], streams: Sequence[Streams]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._streams = streams
        self._logs = MemberLogs()
        self._outputs: dict[int, Any] = {}
        self._batches: dict[int, Any] = {}
        self._train_batch = self._eval_batch = 0
        self._optimizers: list[Any] = []
        self._schedulers: list[list[Any]] = []

    def _active(self, hook: str) -> list[int]:
        raise NotImplementedError

    @contextmanager
    def _acting_as(self, index: int, hook: str) -> Iterator[nn.Module]:
        member = self.members[index]
        position = (self.current_epoch, self._train_batch, self._eval_batch, self.global_rank)
        reseed(self._streams[index].during(member, hook, *position), self.device)
        lent: dict[str, Any] = {"log": partial(self._logs.log, self, index)}
        if self._optimizers:
            schedulers = self._schedulers[index]
            lent["optimizers"] = lambda use_pl_optimizer=True: self._optimizers[index]
            lent["lr_schedulers"] = lambda: schedulers[0] if len(schedulers) == 1 else schedulers or None
        vars(member).update(lent)
        try:
            yield member
        finally:
            for name in lent:
                del vars(member)[name]

    def _each(self, hook: str, *args: Any, own: Any = None, always: bool = False) -> dict[int, Any]:
        """Call the hook of each member that has it. ``own[member]`` is that member's first argument."""
        if hook.endswith("_batch_start"):
            self._batches = {}
        indices = [i for i in self._active(hook) if always or overrides(self.members[i], hook)]
        results: dict[int, Any] = {}
        if not indices:
            return results
        with forked_rng(self.device):
            for index in indices:
                first = () if own is None else (own.get(index),)
                if hook in _BATCH_HOOKS and index not in self._batches:
                    self._batches[index] = private_copy(args[0])  # or one member's augmentation would reach the next
                rest = (self._batches[index], *args[1:]) if hook in _BATCH_HOOKS else args
                with self._acting_as(index, hook) as member:
                    results[index] = call_hook(member, hook, *first, *rest)
        return results

    def _evaluate(self, hook: str, batch: Any, batch_idx: int, loader: tuple[int, ...], always: bool = False) -> None:
        self._eval_batch = batch_idx
        try:
            self._outputs = self._each(hook, batch, batch_idx, *loader, always=always)
        finally:
            self._eval_batch = 0

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        self._evaluate("validation_step", batch, batch_idx, () if dataloader_idx is None else (dataloader_idx,))

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        self._evaluate("test_step", batch, batch_idx, () if dataloader_idx is None else (dataloader_idx,))

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> Any:
        """The members' predictions, stacked if they are tensors."""
        loader = () if dataloader_idx is None else (dataloader_idx,)
        self._evaluate("predict_step", batch, batch_idx, loader, always=True)
        outputs = list(self._outputs.values())
        return torch.stack(outputs) if isinstance(outputs[0], torch.Tensor) else outputs

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._train_batch = batch_idx
        if -1 in self._each("on_train_batch_start", batch, batch_idx).values():
            raise refuse("`on_train_batch_start` returning -1, which would end the epoch for every member")

    prepare_data = _passed_on("prepare_data")
    teardown = _passed_on("teardown")
    on_fit_start = _passed_on("on_fit_start")
    on_fit_end = _passed_on("on_fit_end")
    on_after_backward = _passed_on("on_after_backward")
    on_train_batch_end = _passed_on_with_outputs("on_train_batch_end")
    on_validation_start = _passed_on("on_validation_start")
    on_validation_end = _passed_on("on_validation_end")
    on_validation_batch_start = _passed_on("on_validation_batch_start")
    on_validation_batch_end = _passed_on_with_outputs("on_validation_batch_end")
    on_test_start = _passed_on("on_test_start")
    on_test_end = _passed_on("on_test_end")
    on_test_batch_start = _passed_on("on_test_batch_start")
    on_test_batch_end = _passed_on_with_outputs("on_test_batch_end")
    on_predict_start = _passed_on("on_predict_start")
    on_predict_end = _passed_on("on_predict_end")
    on_predict_epoch_start = _passed_on("on_predict_epoch_start")
    on_predict_epoch_end = _passed_on("on_predict_epoch_end")
    on_predict_batch_start = _passed_on("on_predict_batch_start")
    on_predict_batch_end = _passed_on_with_outputs("on_predict_batch_end")

    def on_validation_epoch_start(self) -> None:
        self._logs.restart_evaluation()
        self._each("on_validation_epoch_start")

    def on_test_epoch_start(self) -> None:
        self._logs.restart_evaluation()
        self._each("on_test_epoch_start")

    def on_test_epoch_end(self) -> None:
        self._each("on_test_epoch_end")
        self._logs.log_means(self, self._logs.collect(self))

    def on_train_epoch_end(self) -> None:
        self._each("on_train_epoch_end")
        self._logs.log_means(self, self._logs.collect(self))
