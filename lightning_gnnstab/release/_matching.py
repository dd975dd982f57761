"""Lining a candidate's recorded answers up with a reference's, by id."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._checks import warn
from ..data import Column, take
from ..measures import warn_if_all_are_listed
from ..model import task_of
from ..predictions import Matching, Predictor, RecordedPredictions, Recording, Source, redrawn, warn_if_relabelled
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
        times=None if recorded.times is None else recorded.times[rows],
        second_draw=None if recorded.second_draw is None else recorded.second_draw.flatten(1).unsqueeze(2),
        statistics={name: values[rows] for name, values in recorded.statistics.items()},
    )
    return links, rows


def _unmatched(source: Source, used: Tensor) -> list[Column]:
    unused = torch.ones(source.model.outputs.size(1), dtype=torch.bool).index_fill_(0, used, False).nonzero().flatten()
    times = [source.model.times] if source.model.time_is_id else []
    return [take(column, unused) for column in (*source.model.ids, *times)]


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


def _noisier_side(sides: list[list[Source]]) -> int | None:
    """Of the candidate and the reference, the one with a second draw; of two, the one that averages fewer."""
    drawn = [at for at in (0, 1) if all(source.model.second_draw is not None for source in sides[at])]
    return min(drawn, key=lambda at: sides[at][0].model.draws, default=None)


def compared(recording: Recording, average: bool) -> ReleaseComparison:
    """The sides are the candidate, which counts as its average, the reference, and any retrainings."""
    sources = [source for side in recording.sides for source in side]
    if len({source.model.candidates is None for source in sources}) > 1:
        raise ValueError("The output's columns are ranked nodes on one side alone. Record both with the same adapter.")
    as_links = {source: replace(source, model=_as_links(source.model)[0]) for source in sources}
    sides, lead = [[as_links[source] for source in side] for side in recording.sides], as_links[recording.lead]
    noisy = _noisier_side(sides)
    matching = Matching(sides if noisy is None else [*sides, list(map(redrawn, sides[noisy]))], lead)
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
        times=None if lead.model.times is None else lead.model.times[rows],
        drawn=None if recording.drawn is None else recording.drawn[data_rows],
        num_negatives=lead.model.num_negatives,
        two_draws=None if noisy is None else torch.stack([lineup.values[at].mean(0) for at in (noisy, -1)]),
        drawn_twice=None if noisy is None else ("candidate", "reference")[noisy],
        same_batches=all(
            source.model.ids is recording.lead.model.ids for side in recording.sides[:2] for source in side
        ),
    )
    _warn_of_gaps(comparison)
    return comparison


def flips_in(recording: Recording, drawn_twice: Sequence[Source] = ()) -> dict[str, float]:
    """From the average of the second side to each model of the first, as a mean over those.

    If that side was drawn on its own, the noise of a record of it, or of one of ``drawn_twice``, stands beside.
    """
    matching = Matching(recording.sides, recording.lead)
    lineup = matching.line_up(matching.found_in(0, 1).nonzero().flatten()).averaged(1)
    warn_if_relabelled(lineup)
    if not len(lineup.rows):
        warn(_NO_MATCH)
    sums = sums_of_changes(lineup, [(model, 0) for model in range(len(lineup.values[0]))])
    values = change_values(lineup.task(0), sums)
    noisy = [source for source in (*drawn_twice, *recording.sides[1]) if source.model.second_draw is not None]
    if noisy and any(source.model.ids is not recording.lead.model.ids for source in recording.sides[1]):
        values |= {f"sampling_{key}": value for key, value in noise_in(noisy[0]).items()}
    return {key: float(value) for key, value in values.items()}


def noise_in(source: Source) -> dict[str, Tensor]:
    """From a record's first model to its second draw, by the keys of logs. Without a second draw there is no change."""
    record = source.model
    second = record.outputs if record.second_draw is None else record.second_draw
    first = replace(source, model=replace(record, outputs=record.outputs[:1], second_draw=second[:1]))
    rows = (~second[0].isnan().all(1)).nonzero().flatten()
    lineup = Matching([[first], [redrawn(first)]], first).line_up(rows)
    return change_values(lineup.task(0), sums_of_changes(lineup, [(0, 0)]))
