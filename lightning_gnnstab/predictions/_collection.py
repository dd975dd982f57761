"""Running models over a user's data, and keeping their answers by id."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._checks import warn_ignored
from ..data import Column, IdIndex, Items, concatenated, numbered
from ..model import QueryNumbers, Rows
from ..numerics import forked_rng
from ._ids import IdKey, candidate_ids, item_ids
from ._item_attributes import structure_of
from ._lineup import MIXED_LABELS
from ._predictor import Predictor, Source
from ._reading import Reader, leading_adapter
from ._recorded import RecordedPredictions, adapter_as_fields
from ._running import Run, Watcher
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
    ) -> None:
        """``id_key`` is by default that of a record among the sides. Without ids, no record can be matched."""
        if not isinstance(id_key, str | Mapping | None):
            raise TypeError(f"`id_key` must be an attribute's name, or one for each node type; got {id_key!r}.")
        self.sides, self._items, self._describe, self._with_ids = sides, items, describe, with_ids
        id_key = id_key or next((record.id_key for side in sides for record in side.records), None)
        self._id_key = dict(id_key) if isinstance(id_key, Mapping) else id_key
        self.reader = Reader(sides, items.stage, mask) if any(side.live for side in sides) else None
        self._task_was_given = self.reader is not None and self.reader.adapter.task is not None
        self._queries, self._num_rows, self._num_numbers = QueryNumbers(), 0, 0
        self._outputs: dict[Source, list[Tensor]] = {}
        self._parts: dict[str, list[Any]] = {kind: [] for kind in ("labels", "ids", "edges", "attributes")}
        self._places: list[Tensor] = []
        self._candidates: Column | None = None

    def add(self, run: Run) -> None:
        if self.reader is None:
            return
        found = self.reader.rows(run, unlabelled=True)
        for side in self.sides:
            ran = [raw for _, raw in self.reader.raw(run, side, found) if raw is not None]
            # Members may be stacked in one batch and go in turn in the next.
            for source, own in zip(side.live, (own for raw in ran for own in raw), strict=True):
                self._outputs.setdefault(source, []).append(own)
        queries = None if found.queries is None else self._queries.of(found.queries, found.queries_are_shared)
        labels = {name: own for name, own in (("target", found.target), ("queries", queries)) if own is not None}
        self._parts["labels"].append(labels)
        self._parts["attributes"].append(self._describe(found, run.batch))
        if self._with_ids:
            self._add_ids(found, self._outputs[self.reader.lead][-1].size(1))
        self._places.append(found.rows + self._num_rows)
        self._num_rows += found.num_rows

    def _add_ids(self, found: Rows, num_columns: int) -> None:
        self._parts["ids"].append(dict(enumerate(item_ids(found, self._id_key, self._num_numbers))))
        self._parts["edges"].append(structure_of(found))
        self._num_numbers += _numbers_used(found)
        earlier, self._candidates = self._candidates, candidate_ids(found, num_columns, self._id_key)
        if self._places and not _same(earlier, self._candidates):
            raise ValueError("The output's columns are other nodes in each batch. Score an `edge_label_index`.")

    def finish(self) -> Recording:
        if self.reader is None:
            return _as_recorded(self.sides)
        lead, adapter = self.reader.lead, self.reader.adapter
        if not self._outputs:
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
        for each in (each for each in (ids, [self._candidates]) if self._with_ids and each[0] is not None):
            IdIndex(each)  # type: ignore[arg-type]  # refuses duplicates
        if "queries" in whole["labels"] and self._id_key and len(ids) == 2 and adapter.query is None:
            queries, source = whole["labels"]["queries"], numbered(ids[0])  # one query, in whichever graphs it stands
            whole["labels"]["queries"] = queries.scatter_reduce(0, source, queries, "amin", include_self=False)[source]
        shared: dict[str, Any] = {
            "ids": ids,
            "id_key": self._id_key,
            "stage": self._items.stage,
            "task_was_given": self._task_was_given,
        }
        shared |= {"candidates": self._candidates, "statistics": whole["edges"], **whole["labels"]}

        def recorded(source: Source) -> Source:
            own = adapter if source is lead else source.beside(adapter)
            fields: dict[str, Any] = shared | adapter_as_fields(own) | ({} if source is lead else {"target": None})
            return Source(source.name, RecordedPredictions(torch.cat(self._outputs[source])[None], **fields), own)

        records = {source: recorded(source) for source in self._outputs}
        sides = [[records.get(source, source) for source in side.sources] for side in self.sides]
        return Recording(sides, records[lead], whole["attributes"], places)


def _as_recorded(sides: Sequence[Predictor]) -> Recording:
    """Nothing runs, so the first record leads."""
    first = sides[0].sources[0]
    for other in (record for side in sides for record in side.records):
        if other.query != first.model.query and other.decision.task == first.model.decision.task:
            raise ValueError(f"The lists were recorded by `query` {other.query!r} and {first.model.query!r}. Use one.")
    lead = replace(first, adapter=leading_adapter(first, sides))
    sources = [[lead if source is first else source for source in side.sources] for side in sides]
    return Recording(sources, lead, {}, torch.arange(lead.model.outputs.size(1)))


def collect(items: Items, *recorders: Recorder, watcher: Watcher | None = None) -> list[Recording]:
    """One pass over the data serves them all. The models are left as they are."""
    host, stacker = torch.device("cpu"), Stacker(recorders[0].sides[0].runner)
    running = [recorder.reader.lead.name for recorder in recorders if recorder.reader]
    if running and items.source is None:
        raise ValueError(f"`data` is needed to run the {running[0]} on.")
    if not running and items.source is not None:
        warn_ignored("data", "all predictions are recorded already")
    with forked_rng(host, 0):
        for batch in items.batches() if running else ():
            run = Run(batch, host, stacker, watcher)
            for recorder in recorders:
                recorder.add(run)
    return [recorder.finish() for recorder in recorders]
