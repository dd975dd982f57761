"""One seed in a Trainer of its own."""

import copy
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ..._compat import attach_data, without_workers_running
from ...data import same_split
from ...model import checkpoint_of, load_weights, read_checkpoint, weights_in, weights_of
from ...numerics import derive, forked_rng, reseed
from ..members import (
    BUILDING_HOOKS,
    PREPARING_HOOKS,
    LateWeights,
    RandomStreams,
    SharedObjects,
    StoppingRule,
    StoppingState,
    as_list,
    copy_shared_layers,
    keep_final_weights,
    lightning_classes,
    overrides,
    package_of,
    public_numbers,
)

_QUIET_TRAINER: dict[str, Any] = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "devices": 1,
}
_ONLY_FOR_TRAINING = ("callbacks", "precision", "plugins", "strategy", "profiler", "enable_progress_bar")


def check_one_device(trainer_options: Mapping[str, Any]) -> None:
    if trainer_options.get("devices", 1) != 1 and not isinstance(trainer_options["devices"], list):
        raise ValueError("Each seed trains on one device: leave `devices` out, and use `n_jobs` for more.")


def fit_quietly(module: Any, trainer_options: Mapping[str, Any], first: Sequence[Callback], **data: Any) -> None:
    """Fit without a banner, and without logs, bars or checkpoints unless the options ask for them.

    The callbacks in ``first`` come before those of the options, and ``data`` goes to ``Trainer.fit``.
    """
    callbacks = [*first, *as_list(trainer_options.get("callbacks") or None)]
    saving = any(isinstance(callback, lightning_classes("callbacks.Checkpoint")) for callback in callbacks)
    arguments = {**_QUIET_TRAINER, "enable_checkpointing": saving, **trainer_options, "callbacks": callbacks}
    with _no_banners():
        package_of(data.get("datamodule") or module).Trainer(**arguments).fit(module, **data)


@contextmanager
def _no_banners() -> Iterator[None]:
    with ExitStack() as restore:
        for package in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric"):
            logger = logging.getLogger(f"{package}.utilities.rank_zero")
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield


def _wrap_next_call(module: nn.Module, hook: str, around: Callable[[], AbstractContextManager[Any]]) -> None:
    """A module's hook comes after that of every callback, so this is how to have the last word."""
    method, earlier = getattr(module, hook), {name: value for name, value in vars(module).items() if name == hook}

    @wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        del vars(module)[hook]
        vars(module).update(earlier)
        with around():
            return method(*args, **kwargs)

    vars(module)[hook] = wrapped


class _SeedingCallback(Callback):
    """Gives the data order and the training noise the streams that they have in an ``EnsembleModule``."""

    def __init__(self, streams: RandomStreams, exits: ExitStack) -> None:
        self.streams, self.exits, self.late = streams, exits, LateWeights(streams.init)
        self.step = exits.enter_context(ExitStack())  # holds the forked generators while a batch runs

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        for hook in BUILDING_HOOKS:
            if overrides(module, hook):
                _wrap_next_call(module, hook, lambda: self.late.building(module, module.device))
        for hook in ("configure_optimizers", "on_fit_start", "on_train_start"):  # for a dry run through lazy layers
            if overrides(module, hook):
                _wrap_next_call(module, hook, lambda: self._materializing(module))

    def _materializing(self, module: LightningModule) -> AbstractContextManager[None]:
        self.late.find_lazy(module)
        return self.late.materializing(module.device)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.late.find_lazy(module)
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
        seed = self.streams.during(hook, module.current_epoch, batch_idx, 0, 0)
        self.step.enter_context(forked_rng(module.device, seed))
        self.step.enter_context(self.late.materializing(module.device))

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
        self.validated: dict[str, Tensor] = {}
        self.final: dict[str, Tensor] = {}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.rule.check_validation(trainer)
        self.rule.check_callbacks(trainer.callbacks)  # type: ignore[attr-defined]

    def on_validation_batch_start(self, trainer: Trainer, module: LightningModule, *batch: Any) -> None:
        if not trainer.sanity_checking and not self.validated:
            self.validated = weights_of(module)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        validated, self.validated = self.validated, {}
        if not trainer.sanity_checking and not self.stopping.stopped:
            logged = {key: float(value) for key, value in trainer.callback_metrics.items()}
            self.stopping.observe(module, logged, self.rule, validated)
            trainer.should_stop |= self.stopping.stopped

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.stopping.save(checkpoint["state_dict"], "")

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        @contextmanager
        def on_best_weights() -> Iterator[None]:
            self.stopping.restore_best(module)
            yield
            self.final = weights_of(module)

        self.stopping.finish(module)
        _wrap_next_call(module, "on_train_end", on_best_weights)


@dataclass(frozen=True)
class SeedRun:
    factory: Callable[[], nn.Module]
    data: dict[str, Any]
    rule: StoppingRule
    trainer_options: dict[str, Any]

    def build(self, streams: RandomStreams) -> nn.Module:
        """A module that shares no layer with another seed's."""
        return _apart(streams.build(self.factory), streams.build(self.factory))

    def fit(self, streams: RandomStreams, next_factory: Callable[[], nn.Module]) -> dict[str, Any]:
        """The trained checkpoint. ``next_factory`` is the one that this process would build the next seed with."""
        other = streams.build(next_factory)
        module = _apart(streams.build(self.factory), other)
        shared, stopping = SharedObjects([module, other]), _StoppingCallback(self.rule)
        before = shared.state()
        del other
        with same_split(), ExitStack() as exits:
            callbacks = [_SeedingCallback(streams, exits), *([] if self.rule.patience is None else [stopping])]
            data = {name: _for_one_seed(value, exits) for name, value in self.data.items()}
            fit_quietly(module, copy.deepcopy(self.trainer_options), callbacks, **data)
        shared.check_unchanged(before, "a seed's training")
        keep_final_weights(module, stopping.final)
        return checkpoint_of(module.cpu())

    def set_up(self, streams: RandomStreams) -> tuple[Any, list[str]]:
        """An untrained module with all its layers, and the names of the parameters that its hooks built.

        The data module must have been set up.
        """
        module, late = self.build(streams), LateWeights(streams.init)
        # A hook may need a running Trainer. If layers are missing for it, loading the weights says so.
        with same_split(), suppress(Exception):
            self.attach(module)
            for hook in PREPARING_HOOKS:
                if overrides(module, hook):
                    with late.building(module, torch.device("cpu")) if hook in BUILDING_HOOKS else same_split():
                        getattr(module, hook)(*["fit"] if hook == "setup" else [])
        return module, late.built

    def untrained(self, streams: RandomStreams) -> tuple[nn.Module, list[str]]:
        """A seed's module with all its layers, and the names of the parameters that were built in its hooks."""
        module = self.build(streams)
        if not any(overrides(module, hook) for hook in BUILDING_HOOKS):
            return module, []
        prepared, built = self.set_up(streams)
        prepared.trainer = None
        return prepared, built

    def load(self, streams: RandomStreams, path: Path) -> nn.Module:
        """It is built from the seed's own streams, since a random tensor need not be in the ``state_dict``."""
        module, _ = self.untrained(streams)
        load_weights(module, weights_in(read_checkpoint(path)), path)
        return module

    def attach(self, module: nn.Module) -> None:
        """Give a module a Trainer that knows the data and the options, and never runs."""
        options = {name: value for name, value in self.trainer_options.items() if name not in _ONLY_FOR_TRAINING}
        arguments = {**_QUIET_TRAINER, **options, "accelerator": "cpu", "devices": 1, "enable_checkpointing": False}
        with _no_banners():
            trainer = package_of(module).Trainer(**copy.deepcopy(arguments))
        trainer.state.fn = package_of(module).trainer.states.TrainerFn.FITTING
        attach_data(trainer, module, **self.data)


def _apart(module: nn.Module, other: nn.Module) -> nn.Module:
    if module is other:
        return copy.deepcopy(module)
    copy_shared_layers([module, other], with_parameters=True)
    return module


def _for_one_seed(data: Any, exits: ExitStack) -> Any:
    """Loaders or a data module that pass nothing on to the next seed: no workers, generator state or counters."""
    if type(data) is dict:
        return {name: _for_one_seed(part, exits) for name, part in data.items()}
    if type(data) in (list, tuple):
        return type(data)(_for_one_seed(part, exits) for part in data)
    is_loader = isinstance(data, DataLoader)
    for owner in (data, data.dataset, data.sampler, data.batch_sampler) if is_loader else (data,):
        if numbers := public_numbers(owner):
            exits.callback(vars(owner).update, numbers)
        if isinstance(generator := getattr(owner, "__dict__", {}).get("generator"), torch.Generator):
            exits.callback(generator.set_state, generator.get_state())
    return without_workers_running(data) if is_loader and data.persistent_workers else data
