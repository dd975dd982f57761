"""Lining a candidate's recorded answers up with a reference's, by id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._checks import warn
from ..data import Column, take
from ..measures import warn_if_all_are_listed
from ..model import task_of
from ..predictions import Lineup, Matching, Recording, Source, redrawn, warn_if_relabelled
from ._change import change_values, sums_of_changes
from ._comparison import ReleaseComparison
from ._lists import as_links, with_unlisted

_NO_MATCH = "No id occurs on both sides, so every measure is NaN. Check `id_key` and `stage`."


def _unmatched(source: Source, used: Tensor) -> list[Column]:
    unused = torch.ones(source.model.outputs.size(1), dtype=torch.bool).index_fill_(0, used, False).nonzero().flatten()
    times = [source.model.times] if source.model.time_is_id else []
    return [take(column, unused) for column in (*source.model.ids, *times)]


def _count_invalid(candidate: list[Source], lead: Source) -> int:
    flags = []
    for source in (source for source in candidate if not source.model.is_from_table):  # that has been checked
        task = task_of(source.beside(lead.adapter))
        flags += [task.is_invalid(task.values(task.read(own))).flatten(1).any(1) for own in source.model.outputs]
    return int(pad_sequence(flags).any(1).sum()) if flags else 0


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


def _of_links(source: Source) -> Source:
    if source.model.candidates is None:
        return source
    return replace(source, model=as_links(source.model)[0], adapter=replace(source.adapter, level="edge"))


def _provenance(side: list[Source]) -> dict[str, str]:
    record = side[0].model
    return record.made_from | ({} if record.made_at is None else {"at": record.made_at.isoformat(timespec="seconds")})


class Matched:
    """The sides are the candidate, which counts as its average, the reference, and those that ``further`` names.

    Attributes:
        rows: The lead's that both have, in the reference's order. A ranking has a row for each query and candidate.
    """

    def __init__(self, recording: Recording, further: Sequence[str] = ()) -> None:
        self._recording, self._further = recording, list(further)
        sources = [source for side in recording.sides for source in side]
        if len({source.model.candidates is None for source in sources if len(source.model.ids) == 1}) > 1:
            raise ValueError(
                "The output's columns are ranked nodes on one side alone. Record both with the same adapter."
            )
        links = {source: _of_links(source) for source in sources}
        new, old = (side[0] for side in recording.sides[:2])
        links |= {
            own: replace(links[own], model=with_unlisted(links[own], links[other]))
            for own, other in ((new, old), (old, new))
        }
        sides = self._sides = [[links[source] for source in side] for side in recording.sides]
        self._lead, self._noisy = links[recording.lead], _noisier_side(sides)
        self._matching = Matching(
            sides if self._noisy is None else [*sides, list(map(redrawn, sides[self._noisy]))], self._lead
        )
        rows = self._matching.found_in(0, 1).nonzero().flatten()
        in_order = torch.full((sides[1][0].model.outputs.size(1),), -1)
        in_order[self._matching.places[1][0][rows]] = rows
        self.rows = in_order[in_order >= 0]
        for side, name in enumerate(further, 2):
            if missing := int((~self._matching.found_in(side)[self.rows]).sum()):
                raise ValueError(f"The answers of `{name}` lack {missing:,} of the matched items. Record them all.")

    def _own_rows(self, side: int) -> Tensor:
        return self._matching.places[side][0][self.rows]

    def _held_for(self, side: int, rows: Tensor, labels: Tensor | None) -> Tensor | None:
        """For items of a lineup, whose labels are in the lead's order."""
        source, held = self._sides[side][0], self._sides[side][0].model.held_for
        if held is None:
            return None
        ours, theirs = self._lead.adapter.class_names, source.model.class_names
        if labels is not None and ours and theirs:
            labels = torch.tensor([theirs.index(name) if name in theirs else 0 for name in ours])[labels]
        return held[self._own_rows(side)[rows], 0 if labels is None else labels]

    def held_before(self, change: ReleaseComparison) -> Tensor:
        """For how many releases the reference has held each of its items."""
        held = self._held_for(1, change.rows, change.labels)
        return torch.zeros_like(change.rows) if held is None else held

    def _of_items(self, lineup: Lineup, average: bool) -> dict[str, Any]:
        further, held = (
            dict(zip(self._further, lineup.values[2:], strict=False)),
            self._held_for(0, lineup.rows, lineup.labels),
        )
        return {
            "reference": (lineup.averaged(1) if average else lineup).values[1],
            "candidate": lineup.averaged(0).values[0][0],
            "retrainings": further.get("retrainings"),
            "released": further["reference_model"].mean(0) if "reference_model" in further else None,
            "two_draws": None
            if self._noisy is None
            else torch.stack([lineup.values[at].mean(0) for at in (self._noisy, -1)]),
            "held": None if held is None else held > 0,
            **{name: getattr(lineup, name) for name in ("rows", "labels", "queries")},
        }

    def _groups(self, names: Sequence[str], data_rows: Tensor) -> dict[str, Column]:
        """The data's, or else the candidate's, or else the reference's. Of a record, all if none is named."""
        groups: dict[str, Column] = {}
        for side in (1, 0):
            own = self._sides[side][0].model.groups
            groups |= {name: take(own[name], self._own_rows(side)) for name in own if name in names or not names}
        return groups | {name: take(column, data_rows) for name, column in self._recording.columns.items()}

    def _neighbourhood_changed(self) -> Tensor | None:
        old, new = self._sides[1][0].model, self._sides[0][0].model
        if old.neighbourhoods is None or new.neighbourhoods is None or old.ids is new.ids:
            return None
        return old.neighbourhoods[self._own_rows(1)] != new.neighbourhoods[self._own_rows(0)]

    def comparison(self, average: bool, groups: Sequence[str] = ()) -> ReleaseComparison:
        recording, rows, sides, lead = self._recording, self.rows, self._sides, self._lead.model
        lineup, data_rows = self._matching.line_up(rows), as_links(recording.lead.model)[1]
        data_rows = data_rows[rows.clamp(max=len(data_rows) - 1)]
        relabelled, lineup = warn_if_relabelled(lineup), replace(lineup, label_pairs=None)
        is_partly_labelled = lineup.target is not None and len(lineup.rows) < len(rows) * lineup.num_labels
        made = {name: _provenance(sides[side]) for side, name in enumerate(("candidate", "reference"))}
        comparison = ReleaseComparison(
            **self._of_items(lineup, average),
            target=lineup.target,
            ids=[take(column, rows) for column in lead.ids],
            level="edge" if len(lead.ids) > 1 else lead.level or sides[1][0].model.level or "item",
            decision=lineup.task(0).decision,
            reference_decision=lineup.task(1).decision,
            new_ids=_unmatched(sides[0][0], self._own_rows(0)),
            vanished_ids=_unmatched(sides[1][0], self._own_rows(1)),
            num_invalid=_count_invalid(sides[0], self._lead),
            groups=self._groups(groups, data_rows),
            statistics={name: column[rows] for name, column in lead.statistics.items()},
            class_names=lineup.names or None,
            relabelled=relabelled,
            times=None if lead.times is None else lead.times[rows],
            drawn=None if recording.drawn is None else recording.drawn[data_rows],
            num_negatives=lead.num_negatives,
            drawn_twice=None if self._noisy is None else ("candidate", "reference")[self._noisy],
            same_batches=all(
                source.model.ids is recording.lead.model.ids and source.model.made_at is None
                for side in recording.sides[:2]
                for source in side
            ),
            neighbourhood_changed=self._neighbourhood_changed(),
            has_scores=all(source.model.has_scores for side in sides[:2] for source in side),
            made={name: own for name, own in made.items() if own},
        )
        if is_partly_labelled:
            del lineup
            comparison = replace(
                comparison, unlabelled_too=self._of_items(self._matching.line_up(rows, labelled=False), average)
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
