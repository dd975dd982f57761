"""Lining a candidate's recorded answers up with a reference's, by id."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._checks import warn
from ..data import Column, take
from ..measures import warn_if_all_are_listed
from ..model import task_of
from ..predictions import Matching, Predictor, RecordedPredictions, Recording, Source, warn_if_relabelled
from ._change import change_values, sums_of_changes
from ._comparison import ReleaseComparison

_NO_MATCH = "No id occurs on both sides, so every measure is NaN. Check `id_key` and `stage`."


def warn_if_numbered(reference: Predictor) -> None:
    if any(record.id_key is None for record in reference.records):
        warn(
            "The reference was recorded without `id_key`, so items are matched by their numbers. That is right only "
            "for the same data in the same order."
        )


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


def _unmatched(source: Source, used: Tensor) -> list[Column]:
    unused = torch.ones(source.model.outputs.size(1), dtype=torch.bool).index_fill_(0, used, False).nonzero().flatten()
    return [take(column, unused) for column in source.model.ids]


def _count_invalid(candidate: list[Source], lead: Source) -> int:
    flags = []
    for source in candidate:
        task = task_of(source.beside(lead.adapter))
        flags += [task.is_invalid(task.values(task.read(own))).flatten(1).any(1) for own in source.model.outputs]
    return int(pad_sequence(flags).any(1).sum())


def _warn_of_gaps(comparison: ReleaseComparison) -> None:
    if not comparison.num_matched:
        warn(_NO_MATCH)
    if comparison.num_invalid:
        warn(f"The candidate returned NaN or infinity for {comparison.num_invalid:,} item(s).")
    if comparison.queries is not None and (k := comparison.decision.top_k):
        listed = comparison.queries.unique(return_counts=True)[1].clamp(max=k).sum()
        warn_if_all_are_listed(len(comparison.queries), int(listed), k)


def compared(recording: Recording, average: bool) -> ReleaseComparison:
    """The sides are the candidate, which counts as its average, the reference, and any retrainings."""
    sources = [source for side in recording.sides for source in side]
    if len({source.model.candidates is None for source in sources}) > 1:
        raise ValueError("The output's columns are ranked nodes on one side alone. Record both with the same adapter.")
    as_links = {source: replace(source, model=_as_links(source.model)[0]) for source in sources}
    sides, lead = [[as_links[source] for source in side] for side in recording.sides], as_links[recording.lead]
    matching = Matching(sides, lead)
    rows = matching.found_in(0, 1).nonzero().flatten()
    rows = rows[matching.places[1][0][rows].argsort()]
    if len(sides) > 2 and (missing := int((~matching.found_in(2)[rows]).sum())):
        raise ValueError(f"`retrainings` lack {missing:,} of the matched items. Record them on the release's data.")
    lineup, data_rows = matching.line_up(rows).averaged(0), _as_links(recording.lead.model)[1][rows]
    comparison = ReleaseComparison(
        reference=(lineup.averaged(1) if average else lineup).values[1],
        candidate=lineup.values[0][0],
        target=lineup.target,
        ids=[take(column, rows) for column in lead.model.ids],
        rows=lineup.rows,
        level="edge" if len(lead.model.ids) > 1 else lead.model.level,
        decision=lineup.task(0).decision,
        reference_decision=lineup.task(1).decision,
        new_ids=_unmatched(sides[0][0], matching.places[0][0][rows]),
        vanished_ids=_unmatched(sides[1][0], matching.places[1][0][rows]),
        num_invalid=_count_invalid(sides[0], lead),
        labels=lineup.labels,
        queries=lineup.queries,
        groups={name: take(column, data_rows) for name, column in recording.columns.items()},
        statistics={name: column[rows] for name, column in lead.model.statistics.items()},
        retrainings=lineup.values[2] if len(sides) > 2 else None,
        class_names=lineup.names or None,
        relabelled=warn_if_relabelled(lineup),
    )
    _warn_of_gaps(comparison)
    return comparison


def flips_in(recording: Recording) -> dict[str, float]:
    """From the average of the second side to each model of the first, as a mean over those."""
    matching = Matching(recording.sides, recording.lead)
    lineup = matching.line_up(matching.found_in(0, 1).nonzero().flatten()).averaged(1)
    warn_if_relabelled(lineup)
    if not len(lineup.rows):
        warn(_NO_MATCH)
    sums = sums_of_changes(lineup, [(model, 0) for model in range(len(lineup.values[0]))])
    return {key: float(value) for key, value in change_values(lineup.task(0), sums).items()}
