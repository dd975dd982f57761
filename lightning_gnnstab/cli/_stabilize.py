"""``gnnstab stabilize``: from options to the remedies, and the chosen model's checkpoint."""

import pathlib
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import nn

from .._checks import warn_ignored
from .._files import expanded, replacing
from ..data import same_split
from ..model import checkpoint_of
from ..study import StudyResult, stabilize
from ._classes import Builder, split_spec
from ._release import adapter_in, warn_of_unused_root
from ._stabilize_options import StabilizeOptions
from ._study import data_factory, model_factory
from ._training import models_in_files

MODEL_FILE = "model.ckpt"
CANDIDATE_FILE = "candidate.ckpt"  # it misses the budget by itself, so whatever ships MODEL_FILE must not find it
_PASSED_ON = (
    *("max_churn", "max_mae", "min_positive_overlap", "min_top_k_overlap", "max_quality_drop", "max_models"),
    *("shares", "weights", "distillation", "n_jobs", "patience", "monitor", "mode", "progress", "device"),
    "hold_back",
)


def run_stabilize(options: Any) -> Iterator[StudyResult]:
    warn_of_unused_root(options)
    if "max_epochs" in options.trainer and options.max_epochs != StabilizeOptions.max_epochs:
        warn_ignored("--max_epochs", "--trainer sets it too")
    trainer = Builder(Trainer, {"max_epochs": options.max_epochs} | options.trainer, "trainer").build_arguments()
    with same_split():
        data = data_factory(options, None)()
    factory, out = model_factory(options, data), expanded(options.out)
    tried = stabilize(
        factory,
        data,
        reference=None if options.reference is None else models_in_files(options.reference, "reference", factory),
        num_seeds=options.seeds,
        adapter=adapter_in(options),
        dirpath=out / "runs",
        base_seed=options.seed,
        **{name: options[name] for name in _PASSED_ON},
        **trainer,
    )
    model = None if tried.chosen is None else tried.models[tried.chosen.name]
    _keep(None if tried.serving else model, out / MODEL_FILE)
    _keep(model if tried.serving else None, out / CANDIDATE_FILE)
    title = options.title or f"A steadier {factory.cls.__name__} on {split_spec(options.data, 'data')[0]}"
    yield StudyResult(title, stabilization=tried)


def _keep(model: nn.Module | None, path: pathlib.Path) -> None:
    """An earlier choice must not pass for this one. Its weights are still among the runs."""
    if model is None:
        path.unlink(missing_ok=True)
        return
    with replacing(path) as scratch:
        torch.save(checkpoint_of(model), scratch)
