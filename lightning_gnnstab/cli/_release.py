"""``gnnstab record``, ``gate`` and ``hold_back``: from options to recorded predictions, and to a comparison."""

from typing import Any

from torch import nn

from .._checks import warn_ignored
from ..data import held_out_stage, same_split
from ..model import ModelAdapter
from ..predictions import Checkpoint, Layout, opened
from ..release import tables_read
from ..sheets import is_table
from ..study import RecordedPredictions, ReleaseComparison, compare_release, hold_back, record_predictions
from ._classes import Builder, split_spec
from ._study import DATASETS, data_factory, model_factory
from ._training import models_in_files

_TO_RUN = ("model", "checkpoints", "data")
_OF_TABLES = ("scores", "answers", "labels", "time", "decimal")
_OF_HOLDING = (
    "max_churn",
    "min_positive_overlap",
    "max_mae",
    "min_top_k_overlap",
    "max_releases",
    "hold_new_positives",
)
_FLAGS = {"reference": "dir"}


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
    choices = {name: options[name] for name in ("id_key", "device", "draws", "groups")}
    return record_predictions(models, data, stage=stage, adapter=adapter, **choices)


def _sides(options: Any, further: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The sides by their arguments' names, with each table and folder read, and the options that are left to pass."""
    warn_of_unused_root(options)
    if len([name for name in _TO_RUN if options[name]]) != (0 if options.candidate else len(_TO_RUN)):
        raise ValueError("Give the candidate either as --model, --checkpoints and --data, or as --candidate alone.")
    adapter, columns = adapter_in(options), {name: options[name] for name in _OF_TABLES}
    given = {"candidate": options.candidate, "reference": options.dir} | {
        name: own for name, own in further.items() if own
    }
    for name in (name for name in given if given[name] is not None):
        paths = [given[name]] if isinstance(given[name], str) else given[name]
        given[name] = [
            each for path in paths for each in ([path] if is_table(path) else opened(path, _FLAGS.get(name, name)))
        ]
    if options.candidate and any(isinstance(each, Checkpoint) for each in given["reference"]):
        raise ValueError(f"{options.dir} is a checkpoint. Give the folder that `gnnstab record` made of it.")
    data = None
    if not options.candidate:
        given["candidate"], data = _models_and_data(options)
    layout = Layout(options.id_key, groups=options.groups, output="logits" if options.logits else "probs", **columns)
    sides = tables_read(given, layout, adapter, None)
    for name in (name for name in (*_OF_TABLES, "logits") if options[name] and sides is given):
        warn_ignored(f"--{name}", "no side is a table")
    recorded = {
        name for side in ("candidate", "reference") for each in sides[side] for name in getattr(each, "groups", ())
    }
    if options.candidate and (missing := [name for name in layout.names("groups") if name not in recorded]):
        raise ValueError(
            f"`--groups` names {missing[0]!r}, which neither side has. Record it with `--groups`, or read it from the "
            "data with --model, --checkpoints and --data."
        )
    left = {name: options[name] for name in ("stage", "device", "draws")} | {"data": data}
    is_spent = options.candidate and sides is not given  # on the tables
    return sides, left | ({} if is_spent else {"adapter": adapter, "id_key": options.id_key})


def run_comparison(options: Any) -> ReleaseComparison:
    sides, left = _sides(options, {name: options[name] for name in ("retrainings", "reference_model")})
    return compare_release(**sides, **left, groups=options.groups, ensemble=options.ensemble)


def run_hold_back(options: Any) -> RecordedPredictions:
    if options.groups and not options.candidate:
        warn_ignored("--groups", "the candidate is no table")
    sides, left = _sides(options, {})
    return hold_back(**sides, **left, **{name: options[name] for name in _OF_HOLDING})
