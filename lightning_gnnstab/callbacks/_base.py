"""What the callbacks share: the evaluation loops, their batches, and log keys."""

import inspect
from collections.abc import Callable, Mapping
from itertools import pairwise
from types import MappingProxyType
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from ..data import Loaders, Located, Stage
from ..identity import kept_copy
from ..model import ModelAdapter, or_default
from ..training import check_strategy
from ._mlflow import rename_clashing_keys
from ._ranks import Padding


class EvaluationCallback(Callback):
    """Runs ``_begin``, ``_batch`` and ``_end`` in validation and test, but not in the sanity check."""

    _located: Located | None = None
    _samplers: Mapping[int, Any] = MappingProxyType({})
    _just_ahead: "EvaluationCallback | None" = None
    """If no other callback stands between, it has seen the same batch, and its copy serves both."""

    def __init__(self, adapter: ModelAdapter | None, name: str | None) -> None:
        self.adapter, self.name = or_default(adapter), name
        self._stage: Stage = "val"
        self._loaders: list[Any] = []
        self._paddings: list[Padding] = []
        self._num_real: int | None = None
        self._suffix = name
        self._parts_before_step: dict[int, Any] = {}
        self._running, self._device = False, torch.device("cpu")

    def _label(self) -> str | None:
        """What tells this callback from another of its class that has no ``name``."""
        return None

    def _is_due(self, trainer: Trainer) -> bool:
        return not trainer.sanity_checking

    def _dry_run(self, module: LightningModule, batch: Any, loader: int) -> None:
        """In the sanity check nothing is logged, but what cannot work fails then and not after an epoch."""
        raise NotImplementedError

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        raise NotImplementedError

    def _before_step(self, batch_idx: int, dataloader_idx: int) -> None:
        """Of a batch that will be measured."""

    def _after_step(self, module: LightningModule, batch: Any) -> None:
        """Before it is measured. ``batch`` is the first loader's part as it came."""

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        raise NotImplementedError

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        raise NotImplementedError

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        check_strategy(trainer, type(self).__name__)
        rename_clashing_keys(trainer)
        family = [each for each in trainer.callbacks if type(each) is type(self)]  # type: ignore[attr-defined]
        suffixes = [each.name or (each._label() if len(family) > 1 else None) for each in family]
        place = family.index(self)
        earlier = suffixes[:place].count(suffixes[place])  # Lightning would average equal keys
        self._suffix = f"{suffixes[place] or ''}_{earlier + 1}".lstrip("_") if earlier else suffixes[place]

    def _key(self, name: str, loader: int) -> str:
        place = f"dataloader_idx_{loader}" if len(self._loaders) > 1 else None
        return "/".join(part for part in (self._stage, name, self._suffix, place) if part)

    def _log(self, module: LightningModule, values: Mapping[str, Tensor], loader: int) -> None:
        for name, value in values.items():
            # Every rank has this value already; `sync_dist` only keeps Lightning from warning.
            module.log(self._key(name, loader), value.to(module.device), sync_dist=True, add_dataloader_idx=False)

    def _start(self, trainer: Trainer, module: LightningModule, stage: Stage, step: Callable[..., Any]) -> None:
        self._leave_loaders()
        self._running, self._parts_before_step = self._is_due(trainer), {}
        if not self._running and not trainer.sanity_checking:
            return
        if "dataloader_iter" in inspect.signature(step).parameters:
            raise NotImplementedError(
                f"{type(self).__name__} cannot see the batches of a step that takes `dataloader_iter`. Let the step "
                "take `batch`."
            )
        loaders = Loaders(trainer)
        loaders.check(type(self).__name__)
        self._samplers = known = {
            id(each): self._samplers[id(each)] for each in loaders.each if id(each) in self._samplers
        }
        self._located = Located(loaders, known)
        everyone = trainer.callbacks  # type: ignore[attr-defined]
        ahead = next((first for first, second in pairwise(everyone) if second is self), None)
        self._just_ahead = ahead if isinstance(ahead, EvaluationCallback) else None
        self._stage, self._loaders, self._device = stage, loaders.each, module.device
        if self._running:
            self._paddings = [Padding(loader, trainer) for loader in self._loaders]
            self._begin(trainer, module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(trainer, pl_module, "val", pl_module.validation_step)

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(trainer, pl_module, "test", pl_module.test_step)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        # The step may change the batch. We run after it all the same, so that it creates any lazy weights.
        parts = self._located.split(batch, batch_idx, dataloader_idx) if self._located else {}
        ahead = self._just_ahead._parts_before_step if self._just_ahead else {}
        self._parts_before_step = {
            loader: ahead[loader] if loader in ahead else kept_copy(part) for loader, part in parts.items()
        }
        if parts and (self._running or batch_idx == 0):
            self._before_step(batch_idx, dataloader_idx)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        parts, self._parts_before_step = self._parts_before_step, {}
        if parts and (self._running or batch_idx == 0):
            self._after_step(pl_module, next(iter(parts.values())))
        for loader, part in parts.items():
            if self._running:
                self._num_real = self._paddings[loader].advance(part)
                self._batch(pl_module, part, loader)
            elif batch_idx == 0:
                self._num_real = None
                self._dry_run(pl_module, part, loader)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._running:
            self._end(trainer, pl_module)
        self._leave_loaders()

    def _leave_loaders(self) -> None:
        if self._located is not None:
            self._located.close()
        self._loaders, self._located, self._just_ahead = [], None, None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._leave_loaders()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._samplers = {}

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
