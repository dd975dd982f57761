"""The answers of several sides for the same items. Every measure starts from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..model import task_of
from ..tasks import Answers, Decision, Task, task_for
from ._alignment import Alignment, Outputs

MIXED_LABELS = "Some batches of `data` have labels and others have none. Measure each kind on its own."
_OF_ITEMS = ("rows", "target", "labels", "queries")


@dataclass(frozen=True)
class Lineup:
    """An item is a pair of a row and one of its labels, targets or candidates. Unlabelled ones are left out."""

    values: list[Tensor]
    """For each side ``[models, items, classes]`` probabilities, or ``[models, items, 1]`` values or scores."""
    decisions: list[set[Decision]]
    """Those of each side's models."""
    rows: Tensor
    target: Tensor | None
    labels: Tensor | None
    queries: Tensor | None
    num_labels: int
    names: list[str]
    """Of the classes, or of the labels or targets; empty if no side has any."""
    label_pairs: Tensor | None = None
    """``Alignment.labels`` of the first record that is compared."""

    def task(self, side: int) -> Task:
        decision, *others = self.decisions[side]
        if others:
            raise ValueError(
                f"The models decide by different thresholds, {sorted(d.thresholds for d in self.decisions[side])}, "
                "and a set of members has one. Choose it with `adapter=ModelAdapter(threshold=...)`, or compare two "
                "models, each with its own, by `compare_release` or `ChurnCallback`."
            )
        return task_for(decision)

    def answers(self, side: int) -> Answers:
        return self.task(side).answers(self.values[side], self.target, self.labels, self.queries, self.num_labels)

    def averaged(self, side: int) -> Self:
        return replace(
            self, values=[own.mean(0, keepdim=True) if at == side else own for at, own in enumerate(self.values)]
        )

    def _each(self, values: list[Tensor], change: Any) -> Self:
        changed = {name: change(name) for name in _OF_ITEMS if getattr(self, name) is not None}
        return replace(self, values=values, label_pairs=None, **changed)

    def among(self, items: Tensor) -> Self:
        return self._each([own[:, items] for own in self.values], lambda name: getattr(self, name)[items])

    def to(self, device: torch.device) -> Self:
        return self._each([own.to(device) for own in self.values], lambda name: getattr(self, name).to(device))

    def followed_by(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        if len({part.target is None for part in parts}) > 1:
            raise ValueError(MIXED_LABELS)
        values = [torch.cat(own, 1) for own in zip(*(part.values for part in parts), strict=True)]
        return self._each(values, lambda name: torch.cat([getattr(part, name) for part in parts]))


def line_up(sides: Sequence[Sequence[Outputs]], lead: Outputs, target: Tensor | None, queries: Tensor | None) -> Lineup:
    """``target`` is ``[rows, labels]`` in the terms of ``lead``, with NaN for a missing label."""
    others = [each for side in sides for each in side if each is not lead]
    alignment, like = Alignment([lead, *others]), lead.outputs
    known = torch.ones_like(like[0, ..., 0], dtype=torch.bool) if target is None else ~target.isnan()
    if alignment.shared_columns is not None:
        known = known & alignment.shared_columns
    rows, labels = known.nonzero().t().contiguous()
    values = [
        torch.cat([task_of(alignment.adapter(each)).values(alignment.outputs(each).to(like)) for each in side])[
            :, rows, labels
        ]
        for side in sides
    ]
    pairs = (alignment.labels(each, target) for each in others if target is not None)
    label_pairs = next((each for each in pairs if each is not None), None)
    if target is not None:
        target = target[rows, labels].long() if task_of(lead.adapter).has_classes else target[rows, labels]
    return Lineup(
        values,
        [set(map(alignment.decision, side)) for side in sides],
        rows,
        target,
        labels if like.size(2) > 1 else None,
        None if queries is None else queries[rows],
        like.size(2),
        list(map(str, alignment.names)) if any(each.names for each in (lead, *others)) else [],
        label_pairs,
    )
