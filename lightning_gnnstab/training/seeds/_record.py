"""The fingerprint of a ``fit_seeds`` run: its settings, its data, and what a module holds and does."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...data import prepare, same_split
from ...identity import (
    Fingerprint,
    describe,
    fingerprint_of_data,
    fingerprint_of_methods,
    fingerprint_of_module,
    fingerprint_of_trainer,
)
from ...model import ModelAdapter
from ...numerics import ONE_AT_A_TIME
from ..members import RandomStreams, SharedObjects, check_trainable, overrides
from ._run import SeedRun
from ._trial import fingerprint_of_behaviour

STREAMS = RandomStreams.of(0, (), 0)
_HARDWARE = ("accelerator", "devices")
_OF_THE_DATA = (" data", " loader", " trial batch")
"""How the keys of those entries end that change with the data."""
_TRAINING_OPTIONS = ("level", "forward", "multilabel", "target", "mask", "ignore_index", "output_index")


@describe.register
def _describe_adapter(adapter: ModelAdapter, depth: int = 4) -> Any:
    """What decides what a loss sees. Another threshold or tolerance needs no new seeds."""
    return describe({name: option for name, option in vars(adapter).items() if name in _TRAINING_OPTIONS}, depth)


def without_hardware(run: SeedRun) -> dict[str, Any]:
    return {name: value for name, value in run.trainer_options.items() if name not in _HARDWARE}


def loaders_of(run: SeedRun, module: Any) -> dict[str, Any]:
    """By split. The data module is set up for it, or else the module if it has the loaders."""
    source = run.data["datamodule"]
    if source is None and run.data["train_dataloaders"] is not None:
        return {"train": run.data["train_dataloaders"], "val": run.data["val_dataloaders"]}
    if source is None:
        run.attach(source := module)
    prepare(source)
    source.setup("fit")
    hooks = {"train": "train_dataloader", "val": "val_dataloader"}
    return {split: getattr(source, hook)() for split, hook in hooks.items() if overrides(source, hook)}


def recorder(run: SeedRun, arguments: dict[str, Any]) -> Callable[[], Fingerprint]:
    """Set the data up and read it. The result builds a module and gives the whole fingerprint, anew at each call."""
    settings = fingerprint_of_trainer(without_hardware(run)) | arguments
    settings["early stopping"] = None if run.rule.patience is None else describe(vars(run.rule))
    with same_split():
        loaders = loaders_of(run, check_trainable(run.build(STREAMS)))
        settings |= fingerprint_of_data(loaders)

    def look() -> Fingerprint:
        with ONE_AT_A_TIME, same_split(), _empty_tensors_filled():
            other, (module, _) = run.build(STREAMS), run.set_up(STREAMS)
            shared = SharedObjects([module, other])
            before = shared.state()
            found = settings | fingerprint_of_module(module)
            found |= fingerprint_of_behaviour(module, loaders, run) | fingerprint_of_methods(module)
            shared.check_unchanged(before, "a training step")
        return found

    return look


def of_all_folds(fingerprints: Iterable[Fingerprint]) -> Fingerprint:
    """That of the first fold's run, and of each other fold the entries that its data decides."""
    found, *others = fingerprints
    for fold, other in enumerate(others, 1):
        found = found | {f"{key} of fold {fold}": value for key, value in other.items() if key.endswith(_OF_THE_DATA)}
    return found


@contextmanager
def _empty_tensors_filled() -> Iterator[None]:
    """A tensor from ``torch.empty`` holds whatever was in memory. In its deterministic mode torch fills it."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
