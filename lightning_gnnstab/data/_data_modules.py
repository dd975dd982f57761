"""The loaders of a data module, from ``lightning`` or from ``pytorch_lightning``."""

from contextlib import AbstractContextManager, suppress
from typing import Any, Literal

import torch
from torch.utils.data import DataLoader
from torch_geometric.data.lightning import LightningNodeData

from .._checks import check_choice, warn
from ..numerics import forked_rng, rng_state
from ._loading import batches, dataset_order

Stage = Literal["train", "val", "test"]
SPLIT_SEED = 0
_BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def same_split() -> AbstractContextManager[None]:
    """One seed around every use of a data module, so that a random split is always the same one."""
    return forked_rng(torch.device("cpu"), SPLIT_SEED)


def _base_of(data: Any) -> type | None:
    """Found by name, so that neither package need be imported for it."""
    return next((cls for cls in reversed(type(data).__mro__) if cls.__name__ == "LightningDataModule"), None)


def is_data_module(data: Any) -> bool:
    return _base_of(data) is not None


def _defines(data: Any, hook: str) -> bool:
    return vars(data).get(hook, getattr(type(data), hook)) not in (getattr(_base_of(data), hook), None)


def prepare(data: Any) -> None:
    """Outside a Trainer. For a whole graph, PyG's own hook only asserts that there is one."""
    is_pygs_own = type(data).prepare_data is LightningNodeData.prepare_data
    if not is_pygs_own or data.loader != "full":
        data.prepare_data()


def set_up(data: Any, stage: str) -> bool:
    """Under the seed of every split. Returns whether anything was drawn."""
    with same_split():
        untouched = rng_state()
        prepare(data)
        data.setup(stage)
        return rng_state() != untouched


def held_out_stage(data: Any) -> Stage:
    """The test split, or the validation split where there is none."""
    if not _defines(data, "test_dataloader") and not _defines(data, "val_dataloader"):
        raise ValueError(f"{type(data).__name__} has neither a `test_dataloader` nor a `val_dataloader`.")
    return "test" if _defines(data, "test_dataloader") else "val"


def held_out_loader(data: Any) -> tuple[Any, Stage]:
    """Of a data module that was set up under our seed for training too."""
    stage = held_out_stage(data)
    set_up(data, "test" if stage == "test" else "validate")
    return _loader(data, stage), stage


def users_loader(data: Any, stage: Stage) -> Any:
    """A data module that is ready is not set up again, since a random split would then be another."""
    check_choice("stage", stage, ("train", "val", "test"))
    if not _defines(data, f"{stage}_dataloader"):
        raise ValueError(f"{type(data).__name__} has no `{stage}_dataloader`. Add one, or pass another split's loader.")
    if not _is_ready(data, stage) and set_up(data, {"train": "fit", "val": "validate", "test": "test"}[stage]):
        warn(
            f"{type(data).__name__}.setup drew random numbers. If it drew the split, that may not be the one that the "
            "models were trained on: pass the data module that trained them, or seed its split."
        )
    return _loader(data, stage)


def _is_ready(data: Any, stage: Stage) -> bool:
    with same_split(), suppress(Exception):  # a real fault comes again after `setup`
        loader = _only(getattr(data, f"{stage}_dataloader")(), data, stage)
        next(batches(loader, "data"))
        return stage == "train" or not _serves_training_graphs(data, loader)
    return False


def _serves_training_graphs(data: Any, loader: Any) -> bool:
    """So it does if ``setup`` keeps one attribute for the current stage's data set, and last ran for a fit."""
    with suppress(Exception):
        training = data.train_dataloader()
        same = training.dataset is loader.dataset and dataset_order(training) == dataset_order(loader)
        return same and len(loader.dataset) > 1
    return False


def _only(loaders: Any, data: Any, stage: Stage) -> Any:
    several = list(loaders.values()) if isinstance(loaders, dict) else loaders
    if not isinstance(several, list | tuple) or not several or not isinstance(several[0], DataLoader):
        return loaders
    if len(several) > 1:
        raise ValueError(
            f"{type(data).__name__}.{stage}_dataloader returns {len(several)} loaders, and a study measures one. "
            "Return only that one, or pass it to `examine` yourself."
        )
    return several[0]


def _loader(data: Any, stage: Stage) -> Any:
    for hook in _BATCH_HOOKS:
        if _defines(data, hook):
            warn(
                f"{type(data).__name__}.{hook} runs only in a Trainer, so the models are measured without it. If it "
                "changes held-out batches, make it a transform of the data set."
            )
    with same_split():
        return _only(getattr(data, f"{stage}_dataloader")(), data, stage)
