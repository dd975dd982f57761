"""Recording what a release answered, and comparing a candidate with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

from torch import nn

from .._checks import check_choice, warn, warn_ignored
from .._files import AnyPath, expanded
from ..data import Stage, is_data_module, users_loader
from ..model import ModelAdapter, adapter_for, read_reference, unwrap
from ..stability import RecordedPredictions, Recording, adapter_after, record, recorded_adapter
from ..training import models_in
from ._comparison import ReleaseComparison
from ._matching import matched
from ._storage import load_recorded

Source = nn.Module | RecordedPredictions | AnyPath


def _models_in(given: Any, name: str) -> list[nn.Module]:
    if isinstance(given, nn.Module):
        return models_in(given)
    if isinstance(given, list | tuple) and given and all(isinstance(each, nn.Module) for each in given):
        return list(given)
    raise TypeError(f"`{name}` must be a module, an ensemble or a list of modules; got {type(given).__name__}.")


def record_predictions(
    model: nn.Module | Sequence[nn.Module],
    data: Any,
    *,
    id_key: str | Mapping[str, str] | None = None,
    stage: Stage = "test",
    adapter: ModelAdapter | None = None,
) -> RecordedPredictions:
    """Keep what a model answers, by your ids, so that a later candidate can be compared without it.

    Args:
        model: The deployed module, or an ensemble or a list of modules. It is left as it is.
        data: A graph, a data set, a list, a loader or a ``LightningDataModule``.
        id_key: The attribute with an integer or a string for each node or graph. A link is named by its two ends'
            ids, or by its own if the attribute is the links'. A heterogeneous graph may have one for each node type,
            as ``{"user": "user_id", "film": "title"}``. Without it, items are numbered, and only the same data can
            be compared.
        stage: The split. Its mask, such as ``test_mask``, selects the nodes; a set of graphs is that split already.
        adapter: How to call the model, and its threshold, tolerance or length of lists.

    Returns:
        The outputs for every item of the split, labelled or not. ``save_result`` stores them.

    Raises:
        ValueError: An id occurs twice.
    """
    data = users_loader(data, stage) if is_data_module(data) else data
    models = _models_in(model, "model")
    return record(models, data, adapter_for(unwrap(models[0]), adapter), id_key, stage).predictions


def resolved(given: Any, name: str, like: nn.Module | None) -> list[nn.Module | RecordedPredictions]:
    """A folder holds recorded predictions, and a file the weights of a model such as ``like``."""
    if isinstance(given, list | tuple) and given:
        return [each for part in given for each in resolved(part, name, like)]
    if isinstance(given, str | PathLike) and expanded(given).is_dir():
        given = load_recorded(given, name)
    if isinstance(given, str | PathLike):
        if not expanded(given).exists():
            raise FileNotFoundError(f"`{name}` names {given}, which does not exist.")
        if like is None:
            raise ValueError(f"`{name}` is a checkpoint, and no module tells its class. Load it and pass the module.")
        return [read_reference(given, like)]
    return [given] if isinstance(given, RecordedPredictions) else list(_models_in(given, name))


def one_side(parts: list[Any], name: str) -> tuple[RecordedPredictions | None, list[nn.Module]]:
    if not any(isinstance(part, RecordedPredictions) for part in parts):
        return None, parts
    if len(parts) > 1:
        raise ValueError(f"`{name}` takes one set of recorded predictions. Record an ensemble in one call.")
    return parts[0], []


def _already_recorded(candidate: RecordedPredictions, reference: RecordedPredictions, **unused: Any) -> Recording:
    for name in (name for name, value in unused.items() if value is not None):
        warn_ignored(name, "the candidate's predictions are recorded already")
    if candidate.query != reference.query and candidate.decision.task == reference.decision.task:
        raise ValueError(f"The lists were recorded by `query` {reference.query!r} and {candidate.query!r}. Use one.")
    return Recording(candidate, adapter_after(reference, recorded_adapter(candidate)), {})


def compare_release(
    candidate: Source | Sequence[nn.Module],
    reference: Source | Sequence[nn.Module | AnyPath],
    data: Any = None,
    *,
    id_key: str | Mapping[str, str] | None = None,
    stage: Stage | None = None,
    adapter: ModelAdapter | None = None,
    groups: str | Sequence[str] = (),
    retrainings: Source | Sequence[Source] | None = None,
    ensemble: Literal["average", "pairs"] = "average",
) -> ReleaseComparison:
    """Find what a candidate answers differently from a release, on the items that both know.

    Items are matched by id, in any order. The labels are those of ``data``; where it has any, items without one are
    left out.

    Args:
        candidate: A module, an ensemble, which counts as its average, or recorded predictions or their folder.
        reference: What ``record_predictions`` returned, or its folder. A module, an ensemble or a checkpoint of the
            candidate's class is run on ``data``, so it must know every node there.
        data: A graph, a data set, a list, a loader or a ``LightningDataModule``. A recorded candidate needs none.
        id_key: As in ``record_predictions``; by default the recorded one.
        stage: The split; by default the recorded one, or else ``"test"``.
        adapter: How to call the models. What it leaves open about the task is as recorded. A reference that was
            recorded with a threshold keeps it.
        groups: Attributes of the items for ``by_group``: strings, integers, or floats to be cut into quantiles. A
            link that lacks one takes its source's, or else its destination's.
        retrainings: Two or more models of the old recipe under other seeds, in any form that ``reference`` takes.
            They show what a new seed alone changes.
        ensemble: Compare with a reference ensemble's ``"average"``, or with each member in ``"pairs"``, and take the
            mean of the measures.

    Returns:
        The measures with intervals, each side's quality, the same by group, and the changed items.

    Raises:
        ValueError: An id occurs twice, or items without ids are not those that were recorded.
    """
    check_choice("ensemble", ensemble, ("average", "pairs"))
    new, new_models = one_side(resolved(candidate, "candidate", None), "candidate")
    like = new_models[0] if new_models else None
    old, old_models = one_side(resolved(reference, "reference", like), "reference")
    others = [] if retrainings is None else resolved(retrainings, "retrainings", like)
    retrained = [each for each in others if isinstance(each, RecordedPredictions)]
    other_models = [each for each in others if isinstance(each, nn.Module)]
    if others and len(other_models) + sum(len(each.outputs) for each in retrained) < 2:
        raise ValueError("`retrainings` needs at least two models, to tell how much a seed's change varies.")
    if ensemble == "pairs" and (len(old_models) if old is None else len(old.outputs)) == 1:
        warn_ignored("ensemble", "the reference is one model")
    if old is not None and old.id_key is None:
        warn(
            "The reference was recorded without `id_key`, so items are matched by their numbers. That is right only "
            "for the same data in the same order."
        )

    if new is not None:
        if old is None or other_models:
            raise ValueError("The candidate is recorded, so `reference` and `retrainings` must be too.")
        unused = {"data": data, "id_key": id_key, "stage": stage, "adapter": adapter, "groups": groups or None}
        return matched(_already_recorded(new, old, **unused), old, retrained, ensemble == "average")

    if data is None:
        raise ValueError("`data` is needed to run the candidate on.")
    adapter, stage = adapter_for(unwrap(new_models[0]), adapter), stage or (old.stage if old else "test")
    if old is not None:
        adapter, id_key = adapter_after(old, adapter), id_key or old.id_key
    data = users_loader(data, stage) if is_data_module(data) else data
    names = [groups] if isinstance(groups, str) else list(groups)
    try:
        together = record([*new_models, *old_models, *other_models], data, adapter, id_key, stage, names)
    except IndexError as error:
        if old_models or other_models:
            error.add_note("If the graph has grown, pass the older models' `record_predictions` on their own graph.")
        raise
    outputs = together.predictions.outputs.split([len(new_models), len(old_models), len(other_models)])
    new, live_old, live_others = (replace(together.predictions, outputs=own) for own in outputs)
    retrained += [live_others] * bool(other_models)
    return matched(replace(together, predictions=new), old or live_old, retrained, ensemble == "average")
