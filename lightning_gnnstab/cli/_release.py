"""``gnnstab record`` and ``gnnstab gate``: from options to recorded predictions, and to a comparison."""

from typing import Any

from torch import nn

from .._checks import warn_ignored
from ..data import held_out_stage, same_split
from ..model import ModelAdapter, read_reference
from ..study import RecordedPredictions, ReleaseComparison, compare_release, load_result, record_predictions
from ._classes import Builder, split_spec
from ._study import DATASETS, data_factory, model_factory

_TO_RUN = ("model", "checkpoints", "data")


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _models_and_data(options: Any) -> tuple[list[nn.Module], Any]:
    if not options.checkpoints:
        raise ValueError("`--checkpoints` is empty. Name the trained weights.")
    with same_split():
        data = data_factory(options, None)()
    factory = model_factory(options, data)
    return [read_reference(path, factory(), factory) for path in _listed(options.checkpoints)], data


def warn_of_unused_root(options: Any) -> None:
    if options.root != "data" and not (options.data and split_spec(options.data, "data")[0] in DATASETS):
        warn_ignored("--root", "--data is not a built-in data set")


def adapter_in(options: Any) -> ModelAdapter | None:
    return Builder(ModelAdapter, options.adapter, "adapter")() if options.adapter else None


def _recorded_in(path: str) -> RecordedPredictions:
    found = load_result(path)
    if not isinstance(found, RecordedPredictions):
        raise ValueError(f"{path} holds a {type(found).__name__}. Give a folder that `gnnstab record` wrote.")
    return found


def run_record(options: Any) -> RecordedPredictions:
    warn_of_unused_root(options)
    adapter, (models, data) = adapter_in(options), _models_and_data(options)
    stage = options.stage or held_out_stage(data)
    return record_predictions(models, data, id_key=options.id_key, stage=stage, adapter=adapter)


def run_comparison(options: Any) -> ReleaseComparison:
    warn_of_unused_root(options)
    release, adapter = _recorded_in(options.dir), adapter_in(options)
    retrainings = [_recorded_in(path) for path in _listed(options.retrainings)] or None
    given = [name for name in _TO_RUN if options[name]]
    if len(given) != (0 if options.candidate else len(_TO_RUN)):
        raise ValueError("Give the candidate either as --model, --checkpoints and --data, or as --candidate alone.")
    if options.candidate and options.groups:
        raise ValueError("`--groups` are read from the data, so they need --model, --checkpoints and --data.")
    candidate, data = (_recorded_in(options.candidate), None) if options.candidate else _models_and_data(options)
    choices = {name: options[name] for name in ("id_key", "stage", "groups", "ensemble")}
    return compare_release(candidate, release, data, adapter=adapter, retrainings=retrainings, **choices)
