"""Bringing the classes, labels and targets of several outputs into one order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from .._checks import warn
from .._numbers import listed
from ..data import Column, IdIndex
from ..model import ModelAdapter, decision_of, task_of
from ..tasks import MASKED, Decision


@dataclass(frozen=True)
class Outputs:
    """Of one source, or of several that are read alike, for the rows that all sides have."""

    name: str
    adapter: ModelAdapter
    outputs: Tensor
    """``[models, rows, labels, classes]``, in the task's form."""
    candidates: Column | None = None
    """The nodes that a ranking's columns stand for."""
    target: Tensor | None = None
    """The labels that a record kept."""

    @classmethod
    def read(cls, name: str, adapter: ModelAdapter, raw: Tensor, *rest: Any) -> Self:
        """From ``[models, rows, columns]``."""
        outputs = task_of(adapter).read(raw.flatten(0, 1)).unflatten(0, raw.shape[:2])
        side, (labels, classes) = cls(name, adapter, outputs, *rest), outputs.shape[2:]
        if side.names and len(side.names) != (count := classes if labels == 1 else labels):
            raise ValueError(f"`class_names` has {len(side.names)} names, but the output of `{name}` has {count}.")
        return side

    @property
    def names(self) -> Sequence[str] | None:
        """With one column chosen, they have served to choose it."""
        return self.adapter.class_names if self.adapter.output_index is None else None


class Alignment:
    """The order is that of the first side, whose labels are read.

    Classes are those of all sides, and one that a side lacks has the probability 0 there. Labels, targets and ranked
    nodes are compared where all sides have them.

    Attributes:
        names: Of the classes or columns, if the sides have any.
        shared_classes: The places of those that all sides have; ``None`` for all.
        shared_columns: ``[labels]`` flags, likewise.
    """

    def __init__(self, sides: Sequence[Outputs]) -> None:
        lead = sides[0]
        self.names: list[Any] = list(next((side.names for side in sides if side.names), ()))
        self.shared_classes: list[int] | None = None
        self.shared_columns: Tensor | None = None
        self._classes: dict[int, list[int]] = {}
        self._columns: dict[int, Tensor] = {}
        shape, device = lead.outputs.shape[2:], lead.outputs.device
        alike = (s.outputs.shape[2:] == shape and list(s.names or self.names) == self.names for s in sides)
        if lead.candidates is not None and any(side.candidates is not None for side in sides[1:]):
            ranked = [side for side in sides if side.candidates is not None]
            self._columns = {id(s): IdIndex([s.candidates]).find([lead.candidates]).to(device) for s in ranked}  # type: ignore[list-item]
        elif all(alike):
            return
        elif task_of(lead.adapter).has_classes and all(side.outputs.size(2) == 1 for side in sides):
            self._align_classes(sides)
        else:
            self._align_columns(sides)
        if self._columns:
            self.shared_columns = torch.stack(list(self._columns.values())).amin(0) >= 0

    def _places(self, sides: Sequence[Outputs], axis: int, noun: str) -> dict[int, list[int]]:
        """For each side, where its classes or columns stand among all."""
        lead, count, places = sides[0], sides[0].outputs.size(axis), {}
        self.names = self.names[:count] if not lead.names else self.names
        for side in sides:
            size = side.outputs.size(axis)
            self.names += [name for name in side.names or () if name not in self.names]
            self.names += range(len(self.names), size)
            places[id(side)] = list(map(self.names.index, side.names) if side.names else range(size))
            if min(places[id(side)]) >= count:
                raise ValueError(
                    f"`{side.name}` has the {noun} {listed(side.names or ())}, and `{lead.name}` "
                    f"{listed(self.names[:count])}. They share none, so their answers do not mean the same."
                )
            if size != count and not (side.names and lead.names):
                warn(
                    f"`{side.name}` has {size} {noun} and `{lead.name}` {count}. The extra ones are taken as appended. "
                    "If others have moved, name them on both sides: `ModelAdapter(class_names=...)`."
                )
        return places

    def _align_classes(self, sides: Sequence[Outputs]) -> None:
        self._classes = self._places(sides, 3, "classes")
        if any(side.adapter.threshold is not None for side in sides):
            raise ValueError(
                f"A `threshold` is on the second of two classes, and the sides differ in their classes or in their "
                f"order ({listed(self.names)}), so their positives are not the same."
            )
        self.shared_classes = sorted(set.intersection(*map(set, self._classes.values())))

    def _align_columns(self, sides: Sequence[Outputs]) -> None:
        lead, task = sides[0], task_of(sides[0].adapter)
        count, classes = lead.outputs.shape[2:]
        for side in sides:
            size, own_classes = side.outputs.shape[2:]
            may_differ = min(size, count) > 1 if task.has_classes else side.names and lead.names
            if own_classes != classes or (size != count and not may_differ):
                raise ValueError(
                    f"The outputs differ in shape: `{side.name}` has {[size, own_classes]} as [labels, classes], and "
                    f"`{lead.name}` {[count, classes]}. Compare one column with `ModelAdapter(output_index=...)`, or "
                    "name the columns on both sides with `class_names`."
                )
        for key, places in self._places(sides, 2, f"{task.column}s").items():
            columns = [places.index(place) if place in places else -1 for place in range(count)]
            self._columns[key] = torch.tensor(columns, device=lead.outputs.device)
        shared = {
            n for place, n in enumerate(self.names[:count]) if all(own[place] >= 0 for own in self._columns.values())
        }
        if lead.names and (alone := [name for name in self.names if name not in shared]):
            warn(f"The {task.column}(s) {listed(alone)} are not on every side, and are left out.")
        self.names = self.names[:count]

    def outputs(self, side: Outputs) -> Tensor:
        outputs = side.outputs
        if id(side) in self._classes:
            places = torch.tensor(self._classes[id(side)], device=outputs.device)
            return outputs.new_full((*outputs.shape[:3], len(self.names)), MASKED).index_copy(3, places, outputs)
        return outputs[:, :, self._columns[id(side)]] if id(side) in self._columns else outputs

    def adapter(self, side: Outputs) -> ModelAdapter:
        """With its thresholds in the common order."""
        threshold = side.adapter.threshold
        if isinstance(threshold, tuple) and id(side) in self._columns:
            return replace(side.adapter, threshold=[threshold[own] for own in self._columns[id(side)].tolist()])
        return side.adapter

    def decision(self, side: Outputs) -> Decision:
        return decision_of(self.adapter(side))

    def labels(self, side: Outputs, now: Tensor) -> Tensor | None:
        """``[2, rows, labels]``: a record's labels and today's. NaN where a class or column that is known to have come
        or gone explains a change.
        """
        then = side.target
        if then is None or then.size(1) != side.outputs.size(2):
            return None
        then = then.to(now)
        if id(side) in self._columns:
            then = then[:, self._columns[id(side)]].where(self.shared_columns, torch.nan)  # type: ignore[arg-type]
        if id(side) in self._classes and side.names:
            places, shared = (now.new_tensor(own) for own in (self._classes[id(side)], self.shared_classes))
            then = places[then.nan_to_num().long()].where(~then.isnan(), torch.nan)
            then = then.where(torch.isin(then, shared) & torch.isin(now, shared), torch.nan)
        return torch.stack([then, now])
