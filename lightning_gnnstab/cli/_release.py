"""``gnnstab record`` and ``gnnstab gate``: from options to recorded predictions, and to a comparison."""

from typing import Any

from torch import nn

from .._checks import warn_ignored
from ..data import held_out_stage, same_split
from ..model import ModelAdapter
from ..predictions import opened
from ..study import RecordedPredictions, ReleaseComparison, compare_release, record_predictions
from ._classes import Builder, split_spec
from ._study import DATASETS, data_factory, model_factory
from ._training import models_in_files

_TO_RUN = ("model", "checkpoints", "data")


def _models_and_data(options: Any) -> tuple[list[nn.Module], Any]:
    if not options.checkpoints:
        raise ValueError("`--checkpoints` is empty. Name the trained weights.")
    with same_split():
        data = data_factory(options, None)()
    return models_in_files(options.checkpoints, "checkpoints", model_factory(options, data)), data


def warn_of_unused_root(options: Any) -> None:
    if options.root != "data" and not (options.data and split_spec(options.data, "data")[0] in DATASETS):
        warn_ignored("--root", "--data is not a built-in data set")


def adapter_in(options: Any) -> ModelAdapter | None:
    return Builder(ModelAdapter, options.adapter, "adapter")() if options.adapter else None


def run_record(options: Any) -> RecordedPredictions:
    warn_of_unused_root(options)
    adapter, (models, data) = adapter_in(options), _models_and_data(options)
    stage = options.stage or held_out_stage(data)
    choices = {name: options[name] for name in ("id_key", "device", "draws")}
    return record_predictions(models, data, stage=stage, adapter=adapter, **choices)


def run_comparison(options: Any) -> ReleaseComparison:
    warn_of_unused_root(options)
    release, adapter = opened(options.dir, "dir"), adapter_in(options)
    retrainings = opened(options.retrainings, "retrainings") or None
    if not all(isinstance(each, RecordedPredictions) for each in release) and options.candidate:
        raise ValueError(f"{options.dir} is a checkpoint. Give the folder that `gnnstab record` made of it.")
    given = [name for name in _TO_RUN if options[name]]
    if len(given) != (0 if options.candidate else len(_TO_RUN)):
        raise ValueError("Give the candidate either as --model, --checkpoints and --data, or as --candidate alone.")
    if options.candidate and options.groups:
        raise ValueError("`--groups` are read from the data, so they need --model, --checkpoints and --data.")
    candidate, data = (options.candidate, None) if options.candidate else _models_and_data(options)
    choices = {name: options[name] for name in ("id_key", "stage", "groups", "ensemble", "device", "draws")}
    return compare_release(candidate, release, data, adapter=adapter, retrainings=retrainings, **choices)
