"""Running models over a user's data, and keeping their answers by id."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._checks import warn_ignored
from ..data import Column, IdIndex, Items, concatenated, numbered, repeats_in, take
from ..graph import EVENTS
from ..model import Memories, QueryNumbers, Rows
from ..numerics import derive, forked_rng
from ._draws import Draw, mean_of_draws, shows_noise
from ._ids import IdKey, candidate_ids, item_ids
from ._item_attributes import structure_of
from ._lineup import MIXED_LABELS
from ._neighbourhoods import neighbourhoods_of
from ._predictor import Predictor, Source
from ._reading import Reader, leading_adapter
from ._recorded import RecordedPredictions, adapter_as_fields
from ._running import Run, Watcher
from ._served import drawn_among, is_timed, times_of
from ._stacked import Stacker

Describe = Callable[[Rows, Any], Mapping[str, Column]]
"""Further columns for a batch's rows. It gets the batch too."""


@dataclass(frozen=True)
class Recording:
    sides: list[list[Source]]
    """With a record in place of each model that ran."""
    lead: Source
    """The one that the ids and labels were read for."""
    columns: dict[str, Column]
    places: Tensor
    """Of the lead's rows: their positions in the data set, or in the record."""
    drawn: Tensor | None = None
    """Flags for those that are negatives which the loader drew, if there are any."""


def _numbers_used(found: Rows) -> int:
    """How far this batch advances the count of items without ids. Links are named by the numbers of nodes."""
    if found.adapter.level != "edge":
        return found.num_rows
    return sum(store.num_nodes for store in found.graph.node_stores if "ptr" in store)


def _joined(parts: Sequence[Mapping[Any, Column]], what: str) -> dict[Any, Any]:
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ValueError(f"The batches of `data` differ in their {what}. Measure each kind on its own.")
    return {name: concatenated([each[name] for each in parts]) for part in parts[:1] for name in part}


def _same(first: Column | None, second: Column | None) -> bool:
    return torch.equal(first, second) if isinstance(first, Tensor) and isinstance(second, Tensor) else first == second


class Recorder:
    """Keeps every item of the split, labelled or not, since labels may be known by the time of a comparison."""

    def __init__(
        self,
        sides: Sequence[Predictor],
        items: Items,
        id_key: IdKey = None,
        *,
        mask: str | None = None,
        describe: Describe = lambda found, batch: {},
        with_ids: bool = True,
        is_kept: bool = False,
    ) -> None:
        """``id_key`` is by default that of a record among the sides. Without ids, no record can be matched.

        What ``is_kept`` as a record, or meets one, has none of the negatives that a loader draws.
        """
        if not isinstance(id_key, str | Mapping | None):
            raise TypeError(f"`id_key` must be an attribute's name, or one for each node type; got {id_key!r}.")
        self.sides, self._items, self._describe, self._with_ids = sides, items, describe, with_ids
        id_key = id_key or next((record.id_key for side in sides for record in side.records), None)
        self._id_key = dict(id_key) if isinstance(id_key, Mapping) else id_key
        self.reader = Reader(sides, items.stage, mask) if any(side.live for side in sides) else None
        self._task_was_given = self.reader is not None and self.reader.adapter.task is not None
        self._queries, self._num_rows, self._num_numbers = QueryNumbers(), 0, 0
        self._meets_record = is_kept or any(side.records for side in sides)
        self._main = self.new_draw(sides) if self.reader else None
        self._parts: dict[str, list[Any]] = {kind: [] for kind in ("labels", "ids", "edges", "attributes")}
        self._places: list[Tensor] = []
        self._candidates: Column | None = None
        self._is_timed = self._has_events = False

    def new_draw(self, sides: Sequence[Predictor]) -> Draw:
        assert self.reader is not None
        return Draw(self.reader, sides, self._items, keeps_negatives=not self._meets_record)

    @property
    def can_be_redrawn(self) -> bool:
        """Whether another pass could be matched with the first."""
        return self._main is not None and self._main.keys is not None

    def add(self, run: Run) -> None:
        if self.reader is None or self._main is None:
            return
        found = self._main.add(run)
        queries = None if found.queries is None else self._queries.of(found.queries, found.queries_are_shared)
        labels = {"target": found.target, "queries": queries, "times": times_of(found), "drawn": drawn_among(found)}
        labels["neighbourhoods"] = (
            neighbourhoods_of(found, self._id_key) if self._meets_record and self._with_ids else None
        )
        self._parts["labels"].append({name: own for name, own in labels.items() if own is not None})
        self._parts["attributes"].append(self._describe(found, run.batch))
        if self._with_ids:
            self._add_ids(found, self._main.width(self.reader.lead))
        self._places.append(found.rows + self._num_rows)
        self._num_rows += found.num_rows
        self._is_timed, self._has_events = self._is_timed or is_timed(found), EVENTS in found.store

    def _add_ids(self, found: Rows, num_columns: int) -> None:
        self._parts["ids"].append(dict(enumerate(item_ids(found, self._id_key, self._num_numbers))))
        self._parts["edges"].append(structure_of(found))
        self._num_numbers += _numbers_used(found)
        earlier, self._candidates = self._candidates, candidate_ids(found, num_columns, self._id_key)
        if self._places and not _same(earlier, self._candidates):
            raise ValueError("The output's columns are other nodes in each batch. Score an `edge_label_index`.")

    def _time_is_id(self, ids: list[Column], times: Tensor | None, drawn: Tensor) -> bool:
        """Refuses duplicates. Drawn negatives may be such, and so may unnamed events that are not looked up."""
        assert self.reader is not None
        if bool(drawn.any()):
            given = (~drawn).nonzero().flatten()
            ids, times = [take(column, given) for column in ids], None if times is None else times[given]
        has_own_id = self.reader.adapter.level == "edge" and len(ids) == 1
        time_is_id = times is not None and ((self._is_timed and not has_own_id) or bool(repeats_in(ids)))
        if self._meets_record or self._id_key is not None or not self._has_events:
            IdIndex(ids, times if time_is_id else None)
        if self._candidates is not None:
            IdIndex([self._candidates])
        return time_is_id

    def finish(self, further: Sequence[Draw] = (), second: Sequence[Draw] = ()) -> Recording:
        """The ``further`` draws are averaged with the first pass, and the ``second`` ones with each other."""
        if self.reader is None or (main := self._main) is None:
            return _as_recorded(self.sides)
        lead, adapter = self.reader.lead, self.reader.adapter
        if main.is_empty:
            raise ValueError("`data` is empty.")
        if not any(map(len, self._places)):
            raise ValueError("`data` has no item in this stage. Check `stage` and the masks.")
        if len({"target" in part for part in self._parts["labels"]}) > 1:
            raise ValueError(MIXED_LABELS)
        whole, places = {kind: _joined(parts, kind) for kind, parts in self._parts.items()}, torch.cat(self._places)
        if adapter.level == "graph" and (order := self._items.order()) is not None:
            places = torch.tensor(order)[places]
        are_numbered = not self._with_ids or (self._id_key is None and adapter.level == "graph")
        ids = [places] if are_numbered else list(whole["ids"].values())
        drawn = whole["labels"].pop("drawn")
        time_is_id = self._with_ids and self._time_is_id(ids, whole["labels"].get("times"), drawn)
        if "queries" in whole["labels"] and self._id_key and len(ids) == 2 and adapter.query is None:
            queries, source = whole["labels"]["queries"], numbered(ids[0])  # one query, in whichever graphs it stands
            whole["labels"]["queries"] = queries.scatter_reduce(0, source, queries, "amin", include_self=False)[source]
        shared: dict[str, Any] = {
            "ids": ids,
            "id_key": self._id_key,
            "stage": self._items.stage,
            "task_was_given": self._task_was_given,
            "time_is_id": time_is_id,
            "loader": next((origin.name for origin in self._items.origins), None),
            "draws": 1 + len(further),
            "num_negatives": main.num_negatives,
        }
        shared |= {"candidates": self._candidates, "statistics": whole["edges"], **whole["labels"]}

        def recorded(source: Source) -> Source:
            own = adapter if source is lead else source.beside(adapter)
            fields: dict[str, Any] = shared | adapter_as_fields(own) | ({} if source is lead else {"target": None})
            outputs = mean_of_draws([main.outputs(source), *(each.beside(main, source) for each in further)], own)
            if second and second[0].has(source):
                fields["second_draw"] = mean_of_draws([each.beside(main, source) for each in second], own)[None]
            return Source(source.name, RecordedPredictions(outputs[None], **fields), own)

        records = {source: recorded(source) for side in self.sides for source in side.live}
        drawn_twice = [each.model for each in records.values() if each.model.second_draw is not None]
        if not any(shows_noise(each.outputs, each.second_draw) for each in drawn_twice):
            records = {key: replace(own, model=replace(own.model, second_draw=None)) for key, own in records.items()}
        sides = [[records.get(source, source) for source in side.sources] for side in self.sides]
        return Recording(sides, records[lead], whole["attributes"], places, drawn if bool(drawn.any()) else None)


def _as_recorded(sides: Sequence[Predictor]) -> Recording:
    """Nothing runs, so the first record leads."""
    first = sides[0].sources[0]
    for other in (record for side in sides for record in side.records):
        if other.query != first.model.query and other.decision.task == first.model.decision.task:
            raise ValueError(f"The lists were recorded by `query` {other.query!r} and {first.model.query!r}. Use one.")
    lead = replace(first, adapter=leading_adapter(first, sides))
    sources = [[lead if source is first else source for source in side.sources] for side in sides]
    return Recording(sources, lead, {}, torch.arange(lead.model.outputs.size(1)))


def collect(
    items: Items, *recorders: Recorder, watcher: Watcher | None = None, draws: int = 1, twice: Predictor | None = None
) -> list[Recording]:
    """One pass over the data serves them all. The models are left as they are.

    If the data draws, the first recorder averages so many ``draws``, and ``twice`` runs on as many others. That is
    the side which leads, or its first model.
    """
    first, host, memories = recorders[0], torch.device("cpu"), Memories()
    stacker, running = Stacker(first.sides[0].runner), [each.reader.lead.name for each in recorders if each.reader]
    if running and items.source is None:
        raise ValueError(f"`data` is needed to run the {running[0]} on.")
    if not running and items.source is not None:
        warn_ignored("data", "all predictions are recorded already")

    def go_through(takers: Sequence[Recorder | Draw], number: int) -> None:
        memories.restart()
        with forked_rng(host, derive(0, "draw", number) if number else 0):
            for place, batch in enumerate(items.redrawn() if number else items.batches()):
                run = Run(batch, host, stacker, memories, None if number else watcher)
                for taker in takers:
                    taker.add(run)
                if not place and items.is_batched_here and (model := run.model_with_state()) is not None:
                    raise ValueError(
                        f"{type(model).__name__} carries state from one call to the next, so it matters how the graphs "
                        "of `data` are batched. Pass a loader, such as `DataLoader(snapshots, batch_size=1)`."
                    )

    def others() -> list[Draw]:
        each = [first.new_draw(first.sides) for _ in range(draws - 1)]
        each += [] if twice is None else [first.new_draw([twice]) for _ in range(draws)]
        for number, draw in enumerate(each, 1):
            go_through([draw], number)
        return each

    redraws = others() if first.reader and items.draws else None
    if running:
        go_through(recorders, 0)
    if redraws is None or not first.can_be_redrawn:
        redraws = others() if items.draws and first.can_be_redrawn else []
    return [first.finish(redraws[: draws - 1], redraws[draws - 1 :]), *(each.finish() for each in recorders[1:])]
