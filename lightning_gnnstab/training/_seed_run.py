"""One seed in a Trainer of its own."""

import copy
import io
import logging
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

import lightning
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import nn

from ..numerics import derive, forked_rng, reseed
from ._optimizers import as_list
from ._stopping import StoppingRule, StoppingState
from ._streams import RandomStreams

_QUIET_TRAINER: dict[str, Any] = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "devices": 1,
}


def same_split() -> AbstractContextManager[None]:
    """One seed around every use of a data module, so that a random split is always the same one."""
    return forked_rng(torch.device("cpu"), 0)


def fit_quietly(module: Any, trainer_options: Mapping[str, Any], first: Sequence[Callback], **data: Any) -> None:
    """Fit without a banner, and without logs, bars or checkpoints unless the options ask for them.

    The callbacks in ``first`` come before those of the options, and ``data`` goes to ``Trainer.fit``.
    """
    callbacks = [*first, *as_list(trainer_options.get("callbacks") or None)]
    saving = any(isinstance(callback, Checkpoint) for callback in callbacks)
    arguments = {**_QUIET_TRAINER, "enable_checkpointing": saving, **trainer_options, "callbacks": callbacks}
    with ExitStack() as restore:
        for part in ("pytorch", "fabric"):
            logger = logging.getLogger(f"lightning.{part}.utilities.rank_zero")
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        Trainer(**arguments).fit(module, **data)


class _SeedingCallback(Callback):
    """Gives the data order and the training noise the streams that they have in an ``EnsembleModule``."""

    def __init__(self, streams: RandomStreams, exits: ExitStack) -> None:
        self.streams, self.exits = streams, exits
        self.step = exits.enter_context(ExitStack())  # holds the forked generators while a batch runs

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        reseed(self.streams.data, module.device)  # workers draw the first epoch's order before it starts

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        seed = derive(self.streams.data, trainer.current_epoch, 0)
        reseed(seed, module.device)
        loader = trainer.train_dataloader
        for owner in (loader, getattr(loader, "sampler", None)):
            generator = getattr(owner, "generator", None)
            if generator is not None:
                if trainer.current_epoch == 0:
                    self.exits.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)

    def _enter(self, module: LightningModule, hook: str, batch_idx: int) -> None:
        self.step.close()
        seed = self.streams.during(module, hook, module.current_epoch, batch_idx, 0, 0)
        self.step.enter_context(forked_rng(module.device, seed))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._enter(module, "training_step", batch_idx)

    def on_validation_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, *at: int) -> None:
        self._enter(module, "validation_step", at[0])

    def on_train_batch_end(self, *args: Any) -> None:
        self.step.close()

    def on_validation_batch_end(self, *args: Any) -> None:
        self.step.close()


class _StoppingCallback(Callback):
    def __init__(self, rule: StoppingRule) -> None:
        self.rule, self.stopping = rule, StoppingState()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.rule.check_validation(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.sanity_checking and not self.stopping.stopped:
            self.stopping.observe(module, {k: float(v) for k, v in trainer.callback_metrics.items()}, self.rule)
            trainer.should_stop |= self.stopping.stopped

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.stopping.finish(module)


@dataclass(frozen=True)
class SeedRun:
    factory: Callable[[], nn.Module]
    data: dict[str, Any]
    rule: StoppingRule
    trainer_options: dict[str, Any]

    def fit(self, streams: RandomStreams) -> dict[str, Any]:
        module = streams.build(self.factory)
        with same_split(), ExitStack() as exits:
            stopping = [] if self.rule.patience is None else [_StoppingCallback(self.rule)]
            callbacks = [_SeedingCallback(streams, exits), *stopping]
            fit_quietly(module, copy.deepcopy(self.trainer_options), callbacks, **self.data)
        return module.cpu().state_dict()


def try_seed(run: SeedRun | bytes, seed: int, streams: RandomStreams) -> tuple[int, bytes | str]:
    """The saved weights or the traceback, so that one failure ends no other seed.

    A pickled run is loaded in here, since joblib waits for ever on a Dask task that a worker cannot unpickle.
    """
    try:
        weights = (pickle.loads(run) if isinstance(run, bytes) else run).fit(streams)
        file = io.BytesIO()
        torch.save({"state_dict": weights, "pytorch-lightning_version": lightning.__version__}, file)
        return seed, file.getvalue()
    except Exception:
        return seed, traceback.format_exc()
