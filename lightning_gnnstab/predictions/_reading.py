"""Reading the sides of a question on one batch after the other."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .._checks import warn
from ..data import Stage
from ..model import ModelAdapter, Rows, adapter_after, check_output, column_like, read_rows, task_of
from ._alignment import Outputs
from ._ids import candidate_ids
from ._lineup import Lineup, line_up
from ._matching import Finder
from ._predictor import Predictor, Source
from ._relabelling import Relabelling, relabelling
from ._running import Run
from ._served import drawn_among

Raw = list[tuple[Source, Tensor | None]]
"""A side's sources in order, with ``[models, rows, columns]`` for those that ran. Stacked ones stand once."""


def leading_adapter(lead: Source, sides: Sequence[Predictor]) -> ModelAdapter:
    """What the lead leaves open is as its neighbours, or else the second side, have it."""
    adapter = lead.adapter
    for other in {id(source.adapter): source.adapter for side in sides[:2] for source in side.sources}.values():
        adapter = adapter if other == adapter else adapter_after(other, adapter)
    return adapter


class Reader:
    """The first model that can run leads: the rows, the labels and the task are read for it, and serve all.

    Attributes:
        adapter: The lead's, with what the batches so far have settled.
    """

    def __init__(self, sides: Sequence[Predictor], stage: Stage, mask: str | None = None) -> None:
        """``mask`` is for a lead that names none."""
        self._side = next(side for side in sides if side.live)
        self.lead, self._stage = self._side.live[0], stage
        self.adapter = leading_adapter(self.lead, sides)
        if mask is not None and self.adapter.mask is None:
            self.adapter = replace(self.adapter, mask=mask)
        adapters = (source.adapter for side in sides[:2] for source in side.sources)
        self._chooser = next((each for each in adapters if each.output_index is not None), None)

    def _run(self, run: Run, side: Predictor) -> list[tuple[Source, ModelAdapter, Tensor]]:
        adapters = [self.adapter if own.adapter is self.lead.adapter else own.beside(self.adapter) for own in side.live]
        try:
            raws = run.outputs(side.live, adapters, stack=not side.records) if adapters else []
        except IndexError as error:
            if self.lead not in side.sources:
                error.add_note(
                    "If the graph has grown, pass the older models' `record_predictions` on their own graph."
                )
            raise
        return list(zip(side.live, adapters, raws, strict=False))

    def rows(self, run: Run, *, unlabelled: bool = False, side: Predictor | None = None) -> Rows:
        """``side`` is the lead's, or the part of it that is to run."""
        raw = self._run(run, side or self._side)[0][2]
        if self._chooser is not None and self.adapter.output_index is None and raw.size(2) > 1:
            self.adapter = replace(self.adapter, output_index=column_like(self._chooser, self.adapter))
            raw = self._run(run, side or self._side)[0][2]
        found = read_rows(self.adapter, run.batch, raw.shape[1:], self._stage, unlabelled=unlabelled)
        check_output(self.adapter, found, raw.flatten(0, 1), self._stage)
        self.adapter = found.adapter
        return found

    def raw(self, run: Run, side: Predictor, found: Rows) -> Raw:
        """On the rows that were ``found``."""
        ran = {}
        for source, adapter, raw in self._run(run, side):
            if raw.size(1) != found.num_rows:
                raise ValueError(
                    f"The outputs differ in shape: `{source.name}` returned {raw.size(1):,} rows, and "
                    f"`{self.lead.name}` {found.num_rows:,}."
                )
            if source is not self.lead:
                task_of(adapter).check(raw.flatten(0, 1))
            ran[source] = raw[:, found.rows]
        return [(source, ran.get(source)) for source in side.sources if source in ran or source.is_recorded]


class Meeting:
    """Lines the sides up batch by batch, through one pass over the data. Records are found by id.

    Attributes:
        counts: The rows that every record knew, and all that came.
    """

    def __init__(self, finders: dict[Source, Finder], *, once: bool = True) -> None:
        """``finders`` may serve later passes too. With ``once``, an item that has come before is left out."""
        self._finders, self._once = finders, once
        self._seen: Tensor | None = None
        self._label_pairs: list[Tensor] = []
        self._has_classes, self._num_repeats = False, 0
        self.counts = torch.zeros(2, dtype=torch.long)

    def outputs(self, found: Rows, sides: Sequence[Raw]) -> tuple[Rows, list[list[Outputs]]]:
        """The rows that all sides have, and each one's outputs there. The first of those that ran leads."""
        records = [source for side in sides for source, raw in side if raw is None]
        for source in (source for source in records if source not in self._finders):
            self._finders[source] = Finder(source, found.adapter)
        if records and bool((drawn := drawn_among(found)).any()):  # no record has them
            found = found.keeping(~drawn)
            sides = [[(source, None if raw is None else raw[:, ~drawn]) for source, raw in side] for side in sides]
        places = {source: self._finders[source].find_rows(found) for source in records}
        ran = [raw for side in sides for _, raw in side if raw is not None]
        device, candidates, kept = ran[0].device, None, None
        if records:
            kept = self._first_meetings(places, records[0])
            candidates = candidate_ids(found, ran[0].size(2), records[0].model.id_key)
            found, first = found.keeping(kept.to(device)), records[0].model
            if found.queries is not None and len(first.ids) == 2 and first.id_key and not found.adapter.query:
                found = replace(found, queries=self._finders[records[0]].sources[places[records[0]][kept]].to(device))

        def read(source: Source, raw: Tensor | None) -> Outputs:
            if raw is None:
                self._finders[source].check_candidates(candidates)
                return self._finders[source].outputs(places[source][kept], device)
            adapter = found.adapter if raw is ran[0] else source.beside(found.adapter)
            return Outputs.read(source.name, adapter, raw if kept is None else raw[:, kept.to(device)], candidates)

        return found, [[read(*each) for each in side] for side in sides]

    def _first_meetings(self, places: dict[Source, Tensor], first: Source) -> Tensor:
        known = torch.stack(list(places.values())).amin(0) >= 0
        self.counts += torch.tensor([int(known.sum()), len(known)])
        if self._seen is None or not self._once:
            self._seen = torch.zeros(first.model.outputs.size(1), dtype=torch.bool)
        rows = known.nonzero().flatten()
        own, order = places[first][rows].sort(stable=True)
        again = self._seen[own] | (own.diff(prepend=own.new_tensor([-1])) == 0)
        self._seen[own] = True
        self._num_repeats += int(again.sum())
        return known.index_fill(0, rows[order[again]], False) if self._once else known

    def line_up(self, found: Rows, sides: Sequence[Raw], queries: Tensor | None) -> Lineup:
        """``queries`` has the rows' queries, with numbers that hold in every batch."""
        found, outputs = self.outputs(replace(found, queries=queries), sides)
        lead = next(
            own
            for side, read in zip(sides, outputs, strict=True)
            for (_, raw), own in zip(side, read, strict=True)
            if raw is not None
        )
        lineup = line_up(outputs, lead, found.target, found.queries)
        self.note_labels(lineup.label_pairs, found.adapter)
        return lineup

    def note_labels(self, pairs: Tensor | None, adapter: ModelAdapter) -> None:
        if pairs is not None:
            self._label_pairs.append(pairs.cpu())
            self._has_classes = task_of(adapter).has_classes

    def end(self) -> Relabelling | None:
        """Warn of repeated ids, and tell whether the labels are still the recorded ones."""
        if self._num_repeats:
            fate = "Each counts once" if self._once else "They get the same recorded answer"
            warn(
                f"{self._num_repeats:,} row(s) have an id that occurs more than once, so those items cannot be told "
                f"apart. {fate}. Give each item an id of its own, and evaluate it once."
            )
        return relabelling(torch.cat(self._label_pairs, 1) if self._label_pairs else None, self._has_classes)
