"""A table of explainers by scores, with random explanations as a row."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

from torch import Tensor

from ..._checks import check_choice, check_count
from ..._frames import Tabular, frame_of_rows
from ..._numbers import decimal
from ...numerics import Estimate, estimate_crossed
from ._drawing import Drawing

if TYPE_CHECKING:
    import pandas as pd

RANDOM_ROW = "random"
Cells = dict[str, dict[str, Tensor]]


@dataclass(frozen=True, repr=False)
class ExplainerTable(Tabular):
    """What ``compare_explainers`` found. Printing it gives the table.

    Attributes:
        values: ``values[explainer][score]`` has one value for each of ``ids``. ``"random"`` is among the explainers.
            With several members these are the first one's; the estimates rest on ``member_values``.
        lifts: The same, minus random explanations of the same size, signed so that higher is better.
        ids: Node ids, or the positions of the graphs or links.
        level: ``"node"``, ``"edge"`` or ``"graph"``.
        drawings: Each explainer's worst and best explanations by the first score, worst first. In OAR and SimOAR,
            the worst moved the prediction furthest, up or down, and the best are nearest to 0. They are the first
            member's.
        member_values: As ``values``, but each is ``[members, items]``; ``None`` for one model.
        member_lifts: Likewise for ``lifts``.
        consensus: For each row that is a consensus, such as ``"saliency consensus"``, its explainer; or ``None``.
        across_seeds: For a few items, the first explainer's drawing on each of up to four members; or ``None``.
        on: What the explanations consist of.
        perturb: What the scores changed.
        task: ``"classification"``, or ``"regression"`` or ``"ranking"``, where scores are in the output's unit.
    """

    values: Cells
    lifts: Cells
    ids: Tensor
    level: str
    drawings: dict[str, list[Drawing]]
    member_values: Cells | None = None
    member_lifts: Cells | None = None
    consensus: dict[str, str] | None = None
    across_seeds: list[list[Drawing]] | None = None
    on: str = "edges"
    perturb: str = "edges"
    task: str = "classification"

    @property
    def scores(self) -> list[str]:
        """The names of the columns."""
        return list(next(iter(self.lifts.values())))

    @property
    def explainers(self) -> list[str]:
        """The names of the rows, but for the random one and those of a consensus."""
        return [name for name in self.values if name != RANDOM_ROW and name not in (self.consensus or ())]

    @property
    def num_members(self) -> int:
        """How many models the estimates rest on."""
        return len(next(iter(lifts_by_member(self).values()))[self.scores[0]])

    def of_member(self, member: int) -> "ExplainerTable":
        """The table of one member alone, whose intervals cover only the choice of items.

        Args:
            member: Its position.

        Returns:
            A table with the same rows. Only the first member's has drawings.
        """
        check_count("member", member, 0, self.num_members - 1)
        values, lifts = indexed(values_by_member(self), member), indexed(lifts_by_member(self), member)
        alone = replace(self, member_values=None, member_lifts=None, across_seeds=None)
        return replace(alone, values=values, lifts=lifts, drawings={} if member else self.drawings)

    def _pick(self, table: Cells, explainer: str, score: str) -> Estimate:
        check_choice("explainer", explainer, table)
        check_choice("score", score, table[explainer])
        return estimate_crossed(table[explainer][score])

    def estimate(self, explainer: str, score: str) -> Estimate:
        """One cell of the table.

        Args:
            explainer: A row of the table.
            score: One of ``scores``.

        Returns:
            The mean score, with its 95% interval over the items and, if there are several, the members.
        """
        return self._pick(values_by_member(self), explainer, score)

    def lift(self, explainer: str, score: str) -> Estimate:
        """How far an explainer beats random explanations.

        Args:
            explainer: A row of the table.
            score: One of ``scores``.

        Returns:
            The mean lift. Its 95% interval is paired, and so narrower than those of the two means.
        """
        return self._pick(lifts_by_member(self), explainer, score)

    def to_frame(self) -> "pd.DataFrame":
        """Every cell with its interval.

        Returns:
            A row for each ``explainer`` and ``score``, which are its index, with ``mean``, ``std``, ``low`` and
            ``high``, and ``lift``, ``lift_low`` and ``lift_high``.
        """
        rows = {}
        for name, score in product(self.values, self.scores):
            lift = self.lift(name, score) if name in self.lifts else Estimate(math.nan)
            lifts = {"lift": lift.mean, "lift_low": lift.low, "lift_high": lift.high}
            rows[name, score] = vars(self.estimate(name, score)) | lifts
        return frame_of_rows(rows).rename_axis(["explainer", "score"])

    def _caption(self) -> str:
        return (
            f"{len(self.ids):,} {'link' if self.level == 'edge' else self.level}s"
            + f" by {self.num_members} members" * (self.num_members > 1)
        )

    def __str__(self) -> str:
        def cell(estimate: Estimate) -> str:
            half = estimate.high - estimate.mean
            return decimal(estimate.mean, 3) + ("" if math.isnan(half) else f" ± {decimal(half, 3)}")

        first = self.scores[0]
        rows = [["explainer", *self.scores, f"{first} lift"]]
        for name in self.values:
            lift = cell(self.lift(name, first)) if name in self.lifts else ""
            rows.append([name, *(cell(self.estimate(name, score)) for score in self.scores), lift])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)


def indexed(cells: Cells, index: int | None) -> Cells:
    return {name: {score: values[index] for score, values in row.items()} for name, row in cells.items()}


def values_by_member(table: ExplainerTable) -> Cells:
    """``[members, items]``, for one model too."""
    return table.member_values or indexed(table.values, None)


def lifts_by_member(table: ExplainerTable) -> Cells:
    return table.member_lifts or indexed(table.lifts, None)
