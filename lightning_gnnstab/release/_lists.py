"""Rankings in the form that is matched: a row for each pair of a query and a candidate."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..data import Column, as_written, concatenated, numbered, take
from ..predictions import Finder, RecordedPredictions, Source


def _of_rows(recorded: RecordedPredictions, rows: Tensor) -> dict[str, Any]:
    """What belongs to a whole row."""
    fields: dict[str, Any] = {
        name: None if (own := getattr(recorded, name)) is None else own[rows]
        for name in ("queries", "times", "neighbourhoods")
    }
    of_rows = {name: getattr(recorded, name).items() for name in ("statistics", "groups")}
    return fields | {name: {key: take(own, rows) for key, own in columns} for name, columns in of_rows.items()}


def as_links(recorded: RecordedPredictions) -> tuple[RecordedPredictions, Tensor]:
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
        candidates=None,
        level="edge",
        second_draw=None if recorded.second_draw is None else recorded.second_draw.flatten(1).unsqueeze(2),
        held_for=None if recorded.held_for is None else recorded.held_for.reshape(-1, 1),
        **_of_rows(recorded, rows),
    )
    return links, rows


def _joined(first: Column, second: Column) -> Column:
    is_alike = isinstance(first, Tensor) == isinstance(second, Tensor)
    return concatenated([first, second] if is_alike else [as_written(first), as_written(second)])


def with_unlisted(lists: Source, other: Source) -> RecordedPredictions:
    """A table of lists need not hold what it does not list. It gains the other side's pairs for its own queries."""
    own, theirs = lists.model, other.model
    if own.has_scores or own.queries is None or theirs.queries is None or len(own.ids) != len(theirs.ids):
        return own
    places = Finder(lists, lists.adapter).find_recorded(theirs)
    if len(own.ids) == 2 and own.query is None:
        sources = numbered(_joined(own.ids[0], theirs.ids[0]))
        ours, their_queries = sources[: len(own.queries)], sources[len(own.queries) :]
    else:  # a query is known by an item that both have
        ours, their_queries = own.queries, theirs.queries
        twins = torch.full((int(their_queries.max()) + 1,), -1).index_put_(
            (their_queries[places >= 0],), ours[places[places >= 0]]
        )
        their_queries = twins[their_queries] if own.query else their_queries * 0
    size = int(max(ours.max(), their_queries.max())) + 2
    like = torch.full((size,), -1).index_put_((ours,), torch.arange(len(ours)))[their_queries]
    added = ((places < 0) & (like >= 0)).nonzero().flatten()
    fields = _of_rows(replace(own, groups={}), torch.cat([torch.arange(len(ours)), like[added]]))

    def padded(values: Tensor | None, blank: float) -> Tensor | None:
        return None if values is None else torch.cat([values, values.new_full((len(added), 1), blank)])

    target = padded(own.target, math.nan)
    if target is not None and theirs.target is not None:
        target[len(ours) :] = theirs.target[added].to(target)
    return replace(
        own,
        outputs=torch.cat([own.outputs, own.outputs.new_zeros(1, len(added), 1)], 1),
        ids=[_joined(mine, take(column, added)) for mine, column in zip(own.ids, theirs.ids, strict=True)],
        target=target,
        held_for=padded(own.held_for, 0),
        **fields,
    )
