"""Lining a candidate's recorded answers up with a reference's, by id."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .._checks import warn
from ..model import ModelAdapter, task_of
from ..stability import (
    Column,
    RecordedPredictions,
    RecordedReference,
    Recording,
    decision_of,
    take,
    warn_if_all_are_listed,
)
from ._change import is_invalid
from ._comparison import ReleaseComparison


def _as_links(recorded: RecordedPredictions) -> tuple[RecordedPredictions, Tensor]:
    """A ``[queries, candidates]`` output with a row for each pair, and the row that each comes from."""
    _, num_rows, width = recorded.outputs.shape
    if recorded.candidates is None:
        return recorded, torch.arange(num_rows)
    rows, columns = torch.arange(num_rows).repeat_interleave(width), torch.arange(width).repeat(num_rows)
    links = replace(
        recorded,
        outputs=recorded.outputs.flatten(1).unsqueeze(2),
        ids=[*(take(column, rows) for column in recorded.ids), take(recorded.candidates, columns)],
        target=None if recorded.target is None else recorded.target.reshape(-1, 1),
        queries=None if recorded.queries is None else recorded.queries[rows],
        candidates=None,
        statistics={name: values[rows] for name, values in recorded.statistics.items()},
    )
    return links, rows


def _read_as(recorded: RecordedPredictions, new: RecordedPredictions, adapter: ModelAdapter) -> RecordedReference:
    if (recorded.id_key is None) != (new.id_key is None):
        raise ValueError(
            "One side's items have ids and the other's only their positions, so they cannot be matched. Record both "
            "with `id_key`."
        )
    if (recorded.candidates is None) != (new.candidates is None):
        raise ValueError("The output's columns are ranked nodes on one side alone. Record both with the same adapter.")
    return RecordedReference(_as_links(recorded)[0], adapter)


def _values(reference: RecordedReference, rows: Tensor, like: Tensor) -> Tensor:
    return task_of(reference.adapter).values(reference.read(rows, torch.arange(like.size(-2)), like))


def _others(column_ids: list[Column], size: int, used: Tensor) -> list[Column]:
    unused = torch.ones(size, dtype=torch.bool).index_fill_(0, used, False).nonzero().flatten()
    return [take(column, unused) for column in column_ids]


def _warn_of_gaps(comparison: ReleaseComparison) -> None:
    if not comparison.num_matched:
        warn("No id occurs on both sides, so every measure is NaN. Check `id_key` and `stage`.")
    if comparison.num_invalid:
        warn(f"The candidate returned NaN or infinity for {comparison.num_invalid:,} item(s).")
    if comparison.queries is not None and (k := comparison.decision.top_k):
        listed = comparison.queries.unique(return_counts=True)[1].clamp(max=k).sum()
        warn_if_all_are_listed(len(comparison.queries), int(listed), k)


def matched(
    candidate: Recording, recorded: RecordedPredictions, retrainings: Sequence[RecordedPredictions], average: bool
) -> ReleaseComparison:
    """A candidate of several models is their average."""
    adapter, (new, source_rows) = candidate.adapter, _as_links(candidate.predictions)
    reference, decision, task = (
        _read_as(recorded, candidate.predictions, adapter),
        decision_of(adapter),
        task_of(adapter),
    )
    target = None if new.target is None or new.target.isnan().all() else new.target
    places = reference.find(new.ids, new.statistics, new.target)
    found = (places >= 0).nonzero().flatten()
    old_rows, order = places[found].sort()
    new_rows = found[order]

    values = torch.stack([task.values(task.read(own)) for own in new.outputs]).mean(0)
    old = _values(reference, old_rows, values)
    known = torch.ones_like(old[0, ..., 0], dtype=torch.bool) if target is None else ~target[new_rows].isnan()
    rows, labels = known.nonzero().t().contiguous()
    items = new_rows[rows]
    if target is not None:
        target = target[items, labels].long() if decision.task == "classification" else target[items, labels]

    retrained = []
    for each in (_read_as(each, candidate.predictions, adapter) for each in retrainings):
        own = each.find(new.ids, new.statistics, new.target)[new_rows]
        if missing := int((own < 0).sum()):
            raise ValueError(f"`retrainings` lack {missing:,} of the matched items. Record them on the release's data.")
        retrained.append(_values(each, own, values)[:, rows, labels])

    comparison = ReleaseComparison(
        reference=(old.mean(0, keepdim=True) if average else old)[:, rows, labels],
        candidate=values[items, labels],
        target=target,
        ids=[take(column, new_rows) for column in new.ids],
        rows=rows,
        level="edge" if len(new.ids) > 1 else new.level,
        decision=decision,
        reference_decision=reference.decision,
        new_ids=_others(new.ids, len(places), new_rows),
        vanished_ids=_others(reference.recorded.ids, reference.outputs.size(1), old_rows),
        num_invalid=int(is_invalid(values, decision.task).flatten(1).any(1).sum()),
        labels=labels if values.size(1) > 1 else None,
        queries=None if new.queries is None else new.queries[items],
        groups={name: take(column, source_rows[new_rows]) for name, column in candidate.groups.items()},
        statistics={name: column[new_rows] for name, column in new.statistics.items()},
        retrainings=torch.cat(retrained) if retrained else None,
    )
    _warn_of_gaps(comparison)
    return comparison
