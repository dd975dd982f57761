"""Finding items in a record by their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from .._numbers import listed
from ..data import Column, IdIndex, in_one_kind, numbered
from ..model import ModelAdapter, Rows, chosen_column, task_of
from ._alignment import Outputs
from ._ids import item_ids
from ._item_attributes import structure_of
from ._lineup import Lineup, line_up
from ._predictor import Source
from ._recorded import RecordedPredictions
from ._served import NUMBER_THE_NODES, is_timed, keys_of, origin_of, times_of

_GIVE_IDS = (
    "Record and compare with `id_key=`, an attribute that names each item. If the nodes do keep their numbers, "
    "`data.n_id = torch.arange(data.num_nodes)` with `id_key='n_id'` says so."
)


def redrawn(source: Source) -> Source:
    """A record's second draw, as a record of the same items."""
    return replace(source, model=replace(source.model, outputs=source.model.second_draw))


def _looks_like_probabilities(recorded: RecordedPredictions, raw: Tensor) -> bool:
    return not recorded.is_from_table and bool(0 <= raw.min() <= raw.max() <= 1)


class Finder:
    """A recorded source, read as the counterpart of a model with the settled adapter ``lead``."""

    def __init__(self, source: Source, lead: ModelAdapter) -> None:
        self.recorded: RecordedPredictions = source.model
        self.name, self.adapter = source.name, source.beside(lead)
        self._raw, self.target, index = self.recorded.outputs, self.recorded.target, self.adapter.output_index
        if self.recorded.output_index is None and self._raw.size(2) > 1 and index is not None:
            has_columns = self.target is not None and self.target.size(1) > 1
            self._raw, self.target = (
                chosen_column(self._raw, index),
                chosen_column(self.target, index) if has_columns else None,
            )
        self._indices: dict[tuple[bool, ...], IdIndex] = {}
        if self.recorded.names_are_guessed and lead.class_names is None:
            raise ValueError(
                f"The classes of `{self.name}` are words, {listed(self.recorded.class_names or ())}, and the other "
                "side's are numbers. Name those in their order: `adapter=ModelAdapter(class_names=...)`."
            )
        if (self.adapter.output, lead.output) == ("logits", "probs") and _looks_like_probabilities(
            self.recorded, self._raw
        ):
            raise ValueError(
                f"The outputs of `{self.name}` lie between 0 and 1 but count as logits, while the model's are "
                "probabilities. Record them again with `adapter=ModelAdapter(output='probs')`, or say so in "
                "`reference_adapter`."
            )

    def _places(self, ids: list[Column], times: Tensor | None, time_is_id: bool, is_text: bool = False) -> Tensor:
        """Where each side has each entity once, it is the same item at whatever time."""
        recorded, by_time = self.recorded, time_is_id or self.recorded.time_is_id
        if by_time and (times is None or recorded.times is None):
            raise ValueError(
                f"One side has the same node or link at several times, and the other has no times, so `{self.name}` "
                "cannot be matched. Serve both through a temporal loader."
            )
        own, ids = in_one_kind(recorded.ids, ids) if is_text or recorded.is_from_table else (recorded.ids, ids)
        key = by_time, *(mine is given for mine, given in zip(own, recorded.ids, strict=True))
        if key not in self._indices:
            self._indices[key] = IdIndex(own, recorded.times if by_time else None)
        return self._indices[key].find(ids, times if by_time else None)

    @cached_property
    def sources(self) -> Tensor:
        """Of recorded links, a number for each one's source."""
        return numbered(self.recorded.ids[0])

    def _checked(self, places: Tensor, statistics: Mapping[str, Tensor], target: Tensor | None) -> Tensor:
        """Whether mere numbers still mean the same items. A sampler's are ids, so its graph may have changed."""
        recorded = self.recorded
        if recorded.id_key is not None:
            return places
        known, then, now = places >= 0, {} if recorded.loader else dict(recorded.statistics), dict(statistics)
        if target is not None and recorded.target is not None and target.shape[1:] == recorded.target.shape[1:]:
            then["label"], now["label"] = recorded.target, target.cpu()
        for name in sorted(then.keys() & now.keys()):
            if bool(((then[name][places[known]] - now[name][known]).abs() > 0).any()):
                raise ValueError(
                    f"The items have no ids, and the data is not the recorded one: `{name}` differs at the same "
                    f"position. {_GIVE_IDS}"
                )
        return places

    def find_recorded(self, other: RecordedPredictions) -> Tensor:
        if other.ids is self.recorded.ids:  # they ran on the same batches
            return torch.arange(other.outputs.size(1))
        if (self.recorded.id_key is None) != (other.id_key is None):
            raise ValueError(
                "One side's items have ids and the other's only their positions, so they cannot be matched. Record "
                "both with `id_key`."
            )
        self.check_candidates(other.candidates)
        places = self._places(other.ids, other.times, other.time_is_id, other.is_from_table)
        return self._checked(places, {} if other.loader else other.statistics, other.target)

    def find_rows(self, found: Rows) -> Tensor:
        id_key, origin = self.recorded.id_key, origin_of(found)
        is_collated = any("ptr" in store and len(store["ptr"]) > 2 for store in found.graph.node_stores)
        if id_key is None and origin is not None and origin.kind == "parts" and keys_of(found) is None:
            raise ValueError(f"{origin.name} does not tell which nodes of the graph it serves. {NUMBER_THE_NODES}")
        if id_key is None and (self.recorded.level == "graph" or (is_collated and origin is None)):
            raise ValueError(f"The recorded items have no ids, and a loader's order may change. {_GIVE_IDS}")
        ids = item_ids(found, id_key)
        has_own_id = found.adapter.level == "edge" and len(ids) == 1
        places = self._places(ids, times_of(found), is_timed(found) and not has_own_id)
        return self._checked(places, structure_of(found) if id_key is None and origin is None else {}, found.target)

    def name_by_numbers(self) -> None:
        """Beside classes that are named by numbers, such as 1 to 5, a table's decisions are such names."""
        if task_of(self.adapter).has_classes and not self.adapter.multilabel:
            self.adapter = replace(self.adapter, class_names=list(map(str, range(max(self._raw.size(2), 2)))))

    def forget(self) -> None:
        """The hash tables, which are large."""
        self._indices = {}

    def check_candidates(self, candidates: Column | None) -> None:
        if candidates is not None and self.recorded.candidates is None and self.recorded.id_key is not None:
            raise ValueError("The output's columns are nodes, whose ids were not recorded. Record it as a ranking.")

    def outputs(self, places: Tensor, device: torch.device | None = None) -> Outputs:
        is_other_task = self.adapter.task != self.recorded.decision.task
        target = None if self.target is None or is_other_task else self.target[places]
        return Outputs.read(self.name, self.adapter, self._raw[:, places].to(device), self.recorded.candidates, target)


class Matching:
    """Recorded sides by the ids of ``lead``, which is one of their sources, and whose adapter is settled.

    Attributes:
        places: For each side and source, its row for each of the lead's, or -1.
    """

    def __init__(self, sides: Sequence[Sequence[Source]], lead: Source) -> None:
        self._lead: RecordedPredictions = lead.model
        self._finders = [[Finder(source, lead.adapter) for source in side] for side in sides]
        every = [finder for side in self._finders for finder in side]
        if any(all(map(str.isdecimal, finder.adapter.class_names or "_")) for finder in every):
            for finder in (
                finder for finder in every if not (finder.recorded.has_scores or finder.adapter.class_names)
            ):
                finder.name_by_numbers()
        self.places = [[finder.find_recorded(self._lead) for finder in side] for side in self._finders]
        if self._lead.names_are_guessed and not all(finder.adapter.class_names for finder in every):
            raise ValueError(
                f"The classes of `{lead.name}` are words, {listed(self._lead.class_names or ())}, and another side's "
                "are numbers. Name those in their order, as `class_names` in its adapter."
            )
        for finder in every:
            finder.forget()
        self._lead_at = next((s, side.index(lead)) for s, side in enumerate(sides) if lead in side)

    def found_in(self, *sides: int) -> Tensor:
        """Flags for the lead's rows that all sources of these sides have."""
        return torch.stack([own for side in sides for own in self.places[side]]).amin(0) >= 0

    def line_up(self, rows: Tensor, *, labelled: bool = True) -> Lineup:
        """Of these rows of the lead. Its labels count only if it has any at all."""
        sides = [
            [finder.outputs(own[rows]) for finder, own in zip(finders, places, strict=True)]
            for finders, places in zip(self._finders, self.places, strict=True)
        ]
        side, place = self._lead_at
        target, queries = self._finders[side][place].target, self._lead.queries
        target = None if target is None or target.isnan().all() else target[rows]
        if target is None and self._lead.is_from_table:  # a table without labels takes another side's
            lead, others = sides[side][place], (each for own in sides for each in own if each.target is not None)
            alike = (s for s in others if s.names == lead.names and s.outputs.shape[2:] == lead.outputs.shape[2:])
            target = next((each.target for each in alike if not each.target.isnan().all()), None)  # type: ignore[union-attr]
        target = target if labelled else None
        return line_up(sides, sides[side][place], target, None if queries is None else queries[rows])
