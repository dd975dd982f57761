"""Serving a release's answers in place of a candidate's weakest changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import torch
from torch import Tensor

from .._checks import check_count, warn
from ..data import Stage
from ..model import ModelAdapter, task_of
from ..predictions import AnyModel, Device, Layout, Matching, RecordedPredictions, Recording, Source, adapter_as_fields
from ._comparison import ReleaseComparison
from ._gate import has_collapsed
from ._holding import one_budget
from ._limits import Limit
from ._matching import Matched
from ._sides import recorded_sides

MAX_RELEASES = 3


def hold_back(
    candidate: AnyModel,
    reference: AnyModel,
    data: Any = None,
    *,
    max_churn: float | None = None,
    min_positive_overlap: float | None = None,
    max_mae: float | None = None,
    min_top_k_overlap: float | None = None,
    max_releases: int | None = MAX_RELEASES,
    hold_new_positives: bool = True,
    id_key: str | Sequence[str] | Mapping[str, str] | None = None,
    stage: Stage | None = None,
    adapter: ModelAdapter | None = None,
    reference_adapter: ModelAdapter | None = None,
    device: Device = None,
    draws: int | None = None,
) -> RecordedPredictions:
    """Meet a budget on change without training: keep the released answer, except for the best-supported changes.

    The result is a table of answers to serve. The model is not changed, and a held answer is stale on purpose. No label
    is read, so the budget is on all items that both sides have, labelled or not. New items get the candidate's answers.

    Args:
        candidate: A model in any form, a record or a table, as for ``compare_release``.
        reference: What is being served, likewise. Pass the last result of this function, so that it is known for how
            long each item has been held.
        data: For the sides that have to run.
        max_churn: The budget as the share of items whose answer changes. Give exactly one budget.
        min_positive_overlap: The budget as Jaccard's index of the two sets of positives.
        max_mae: The budget in regression, as the mean absolute difference.
        min_top_k_overlap: The budget in a ranking, as the share of a list that stays.
        max_releases: For how many releases in a row one item may be held; ``None`` for no limit.
        hold_new_positives: If false, an item that the candidate newly calls positive, or lists, is never held.
        id_key: As in ``compare_release``.
        stage: Likewise.
        adapter: Likewise.
        reference_adapter: Likewise.
        device: Likewise.
        draws: Likewise.

    Returns:
        A record of the candidate's items, whose ``held_for`` and ``to_frame`` mark those that are held. If the changes
        that may not be held exceed the budget by themselves, they are all let through, with a warning.

    Example:
        >>> import pandas as pd
        >>> old = pd.DataFrame({"id": range(4), "score": [0.4, 0.1, 0.9, 0.2]})
        >>> new = old.assign(score=[0.9, 0.6, 0.9, 0.2])
        >>> hold_back(new, old, max_churn=0.25).to_frame()["held"].tolist()
        [False, True, False, False]
    """
    budget = one_budget(
        max_churn=max_churn,
        min_positive_overlap=min_positive_overlap,
        max_mae=max_mae,
        min_top_k_overlap=min_top_k_overlap,
    )
    if budget is None:
        raise ValueError("Give a budget: `max_churn`, `min_positive_overlap`, `max_mae` or `min_top_k_overlap`.")
    if max_releases is not None:
        check_count("max_releases", max_releases)
    adapters, options = (adapter, reference_adapter), {"stage": stage, "device": device, "draws": draws}
    recording = recorded_sides(candidate, reference, {}, data, Layout(id_key), *adapters, is_served=True, **options)  # type: ignore[arg-type]
    return served_under(recording, budget, max_releases, hold_new_positives)


def _as_one_model(recording: Recording) -> Source:
    """The candidate's average as probabilities or values, with the adapter that is settled."""
    first, *_ = side = recording.sides[0]
    adapter = first.beside(recording.lead.adapter)
    task, lead = task_of(adapter), replace(first, adapter=adapter)
    matching, rows = Matching([[lead, *side[1:]]], lead), torch.arange(first.model.outputs.size(1))
    lineup = matching.line_up(rows, labelled=False) if bool(matching.found_in(0).all()) else None
    if (
        lineup is None
        or len(lineup.rows) != len(rows) * lineup.num_labels
        or any(len(s.model.ids[0]) != len(rows) for s in side)
    ):
        raise ValueError("The candidate's members differ in their items or columns, so they have no average.")
    values = lineup.values[0].mean(0).unflatten(0, (len(rows), lineup.num_labels))
    if bool(task.is_invalid(values).any()):
        raise ValueError("The candidate returned NaN or infinity, which holding back would hide.")
    names = lineup.names if adapter.class_names and adapter.output_index is None else adapter.class_names
    adapter = replace(adapter, output="probs" if task.has_classes else "logits", class_names=names)
    fields = adapter_as_fields(adapter) | {"level": first.model.level, "second_draw": None}
    return Source(first.name, replace(first.model, outputs=_as_outputs(values, adapter)[None], **fields), adapter)


def _as_outputs(values: Tensor, adapter: ModelAdapter) -> Tensor:
    """``[rows, labels, classes]`` as a model would return them."""
    is_one_each = not task_of(adapter).has_classes or values.size(2) == 2
    return values[..., -1] if is_one_each else values[:, 0]


def served_under(
    recording: Recording, budget: Limit, max_releases: int | None, holds_positives: bool
) -> RecordedPredictions:
    candidate = _as_one_model(recording)
    record, task = candidate.model, task_of(candidate.adapter)
    if not record.has_scores and not all(source.model.has_scores for source in recording.sides[1]):
        raise ValueError("Both sides have decisions and no scores, so no change has more evidence than another.")
    if task.has_queries and not record.has_scores:
        raise ValueError("A ranking's candidate needs `scores`, since a held item takes its place among them.")
    matched = Matched(Recording([[candidate], recording.sides[1]], candidate, {}, recording.places))
    if not len(matched.rows):
        raise ValueError("No id occurs on both sides, so there is no answer to hold. Check `id_key` and `stage`.")
    change = matched.comparison(average=True)
    if has_collapsed(change):
        warn("The candidate gives every item the same answer. Holding back hides that from the gate.")
    change = change.on_all_items
    holding, values = change._holding(budget.measure), task.values(task.read(record.outputs[0]))
    held_before = matched.held_before(change)
    forced = _never_held(change, holds_positives, values.size(2))
    is_held, value = holding.held(budget, forced | (held_before >= max_releases) if max_releases else forced)
    if not budget.judge(value):
        warn(
            f"`{budget.name}` is not kept: the changes that may not be held give {value:.4g} by themselves. Those are "
            "items that have reached `max_releases`, classes that the candidate lacks, and any new positives."
        )
    # An item's place among all of the candidate's, as rows and labels.
    places = (
        matched.rows[change.rows] * (1 if record.candidates is not None else values.size(1))
        + change._change.new.columns
    )
    items = holding.items[:, is_held].flatten()
    own = holding.values(is_held)[:, : values.size(2)]
    moved = torch.arange(len(places)) if task.has_queries else items
    outputs, held_for = record.outputs[0].clone(), torch.zeros(values.shape[:2], dtype=torch.long)
    if task.has_classes:
        own = own / own.sum(1, keepdim=True) if own.size(1) < change.candidate.size(1) else own
    is_one_each = outputs.size(1) == values.size(1)
    (outputs.view(-1) if is_one_each else outputs)[places[moved]] = own[moved, -1] if is_one_each else own[moved]
    held_for.view(-1)[places[items]] = held_before[items] + 1
    made_from = {key: own for key, own in record.made_from.items() if key != "weights"}
    made_from["held back"] = f"{budget.name}={budget.bound:g}"
    return replace(record, outputs=outputs[None], held_for=held_for, made_at=datetime.now(UTC), made_from=made_from)


def _never_held(change: ReleaseComparison, holds_positives: bool, num_classes: int) -> Tensor:
    """Flags for the items: a class that the candidate no longer has is not served."""
    task, then, now = change._change.task, change._change.old.decided[0], change._change.new.decided[0]
    forced = task.is_invalid(change.reference[0]).any(1) | ((then >= num_classes) & task.has_classes)
    if holds_positives:
        return forced
    if not (task.has_queries or (task.has_classes and change.candidate.size(1) == 2)):
        raise ValueError("`hold_new_positives=False` needs a binary or multi-label task, or a ranking.")
    return forced | (now > then)
