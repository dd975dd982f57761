"""Recording what a release answered, and comparing a candidate with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from .._checks import check_choice, check_count, warn_ignored
from ..data import Items, Stage
from ..model import ModelAdapter
from ..predictions import (
    AnyModel,
    Device,
    Layout,
    Predictor,
    RecordedPredictions,
    Recorder,
    collect,
    group_of,
)
from ._comparison import ReleaseComparison
from ._matching import Matched
from ._sides import recorded_sides, warn_if_not_drawn, with_provenance


def record_predictions(
    model: AnyModel,
    data: Any,
    *,
    id_key: str | Mapping[str, str] | None = None,
    stage: Stage = "test",
    adapter: ModelAdapter | None = None,
    device: Device = None,
    draws: int = 1,
    groups: str | Sequence[str] = (),
) -> RecordedPredictions:
    """Keep what a model answers, by your ids, so that a later candidate can be compared without it.

    Args:
        model: The deployed module, an ensemble, or a list of modules and checkpoints of their class. It is left as
            it is.
        data: A graph, a data set, a list, a loader or a ``LightningDataModule``.
        id_key: The attribute with an integer, a string or a date for each node or graph. A link is named by its two
            ends' ids, or by its own if the attribute is the links'. A heterogeneous graph may have one for each node
            type, as ``{"user": "user_id", "film": "title"}``. Without it, items are numbered, and only the same data
            can be compared.
        stage: The split. Its mask, such as ``test_mask``, selects the nodes; a set of graphs is that split already.
        adapter: How to call the model, and its threshold, tolerance or length of lists. The record keeps all of it
            but the way of calling.
        device: Where the model runs. By default it runs where it is; one that is elsewhere is copied.
        draws: Of a loader that samples, how many passes to average. As many more measure the noise that is left.
        groups: Attributes of the items to keep, so that two records can be compared by group.

    Returns:
        The outputs for every item of the split, labelled or not. ``save_result`` stores them. Negative links that
        the loader drew are left out, and counted.

    Raises:
        ValueError: An id occurs twice.
    """
    check_count("draws", draws)
    side, items = Predictor.of(model, "model", adapter, device=device), Items(data, stage)
    if side.records:
        raise TypeError("`model` holds recorded predictions already. Pass the model.")
    names = Layout(groups=groups).names("groups")
    recorder = Recorder(
        [side],
        items,
        id_key,
        describe=lambda found, batch: {name: group_of(found, name) for name in names},
        is_kept=True,
    )
    (recording,) = collect(items, recorder, draws=draws, twice=side)
    warn_if_not_drawn(draws, recording)
    first, *others = records = [source.model for source in recording.sides[0]]
    for name in ("output", "decision", "class_names"):
        if any(getattr(other, name) != getattr(first, name) for other in others):
            raise ValueError(f"The models differ in their `{name}`, and a record has one. Record each on its own.")
    if len(shapes := {tuple(record.outputs.shape[1:]) for record in records}) > 1:
        raise ValueError(f"The models' outputs differ in shape, as [rows, columns]: {sorted(shapes)}.")
    second_draw = None if first.second_draw is None else torch.cat([record.second_draw for record in records])
    outputs = torch.cat([record.outputs for record in records])
    return with_provenance(
        replace(first, outputs=outputs, second_draw=second_draw, groups=recording.columns), side, items
    )


def compare_release(
    candidate: AnyModel,
    reference: AnyModel,
    data: Any = None,
    *,
    id_key: str | Sequence[str] | Mapping[str, str] | None = None,
    stage: Stage | None = None,
    adapter: ModelAdapter | None = None,
    groups: str | Sequence[str] = (),
    retrainings: AnyModel | None = None,
    ensemble: Literal["average", "pairs"] = "average",
    reference_adapter: ModelAdapter | None = None,
    device: Device = None,
    draws: int | None = None,
    reference_model: AnyModel | None = None,
) -> ReleaseComparison:
    """Find what a candidate answers differently from a release, on the items that both know.

    Items are matched by id, in any order. The labels are those of ``data``; where it has any, items without one are
    left out. Classes are aligned by the adapters' ``class_names``; without those, extra classes count as appended.

    Args:
        candidate: A module, an ensemble or a list, which count as their average, a checkpoint of the reference's
            class, recorded predictions or their folder, or a table with the usual columns of ``read_predictions``.
        reference: What ``record_predictions`` returned, its folder, or such a table. A module, an ensemble, a list or
            a checkpoint of the candidate's class is run on ``data``, so it must know every node there.
        data: A graph, a data set, a list, a loader or a ``LightningDataModule``. Records alone need none.
        id_key: As in ``record_predictions``; by default the recorded one. Of a table, the column or two.
        stage: The split; by default the recorded one, with the recorded ``mask``, or else ``"test"``.
        adapter: How to call the models. What it leaves open about the task and the labels is as recorded. A reference
            that was recorded with a threshold keeps it.
        groups: Attributes of the items for ``by_group``: strings, integers, or floats to be cut into quantiles. A
            link that lacks one takes its source's, or else its destination's. By default those of the records.
        retrainings: Two or more models of the old recipe under other seeds, in any form that ``reference`` takes.
            They show what a new seed alone changes.
        ensemble: Compare with a reference ensemble's ``"average"``, or with each member in ``"pairs"``, and take the
            mean of the measures.
        reference_adapter: For a reference and retrainings with another ``forward``, ``output``, ``output_index``,
            ``threshold`` or ``class_names`` than the candidate.
        device: Where the models run. By default each runs where it is; one that is elsewhere is copied.
        draws: Of a loader that samples, how many passes to average; by default as many as were recorded.
        reference_model: The model behind a recorded ``reference``, or its record on today's data. It tells the change
            that the data makes from that of the weights, as ``causes``.

    Returns:
        The measures with intervals, each side's quality, the same by group, and the changed items. If a loader samples,
        ``sampling_noise`` has the same measures between two draws of one model.

    Raises:
        ValueError: An id occurs twice, or items without ids are not those that were recorded.
    """
    check_choice("ensemble", ensemble, ("average", "pairs"))
    further = {"retrainings": retrainings, "reference_model": reference_model}
    further = {name: own for name, own in further.items() if own is not None}
    layout, options = Layout(id_key, groups=groups), {"stage": stage, "device": device, "draws": draws}
    recording = recorded_sides(candidate, reference, further, data, layout, adapter, reference_adapter, **options)  # type: ignore[arg-type]
    if ensemble == "pairs" and sum(len(source.model.outputs) for source in recording.sides[1]) == 1:
        warn_ignored("ensemble", "the reference is one model")
    return Matched(recording, list(further)).comparison(ensemble == "average", layout.names("groups"))
