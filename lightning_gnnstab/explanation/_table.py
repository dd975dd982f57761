"""A table of explainers by scores, with random explanations as a row."""

import math
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

from torch import Tensor

from .._checks import check_choice
from .._frames import Tabular, frame_of_rows
from .._numbers import decimal
from ..numerics import Estimate, estimate_mean
from ._drawing import Drawing

if TYPE_CHECKING:
    import pandas as pd

RANDOM_ROW = "random"


@dataclass(frozen=True, repr=False)
class ExplainerTable(Tabular):
    """What ``compare_explainers`` found. Printing it gives the table.

    Attributes:
        values: ``values[explainer][score]`` has one value for each of ``ids``. ``"random"`` is among the explainers.
        lifts: The same, minus random explanations of the same size, signed so that higher is better.
        ids: Node ids, or the positions of the graphs.
        level: ``"node"`` or ``"graph"``.
        drawings: Each explainer's worst and best explanations by the first score, worst first. In OAR and SimOAR,
            the worst moved the prediction furthest, up or down, and the best are nearest to 0.
    """

    values: dict[str, dict[str, Tensor]]
    lifts: dict[str, dict[str, Tensor]]
    ids: Tensor
    level: str
    drawings: dict[str, list[Drawing]]

    @property
    def scores(self) -> list[str]:
        """The names of the columns."""
        return list(next(iter(self.lifts.values())))

    def _pick(self, table: dict[str, dict[str, Tensor]], explainer: str, score: str) -> Estimate:
        check_choice("explainer", explainer, table)
        check_choice("score", score, table[explainer])
        return estimate_mean(table[explainer][score])

    def estimate(self, explainer: str, score: str) -> Estimate:
        """One cell of the table.

        Args:
            explainer: A row of the table.
            score: One of ``scores``.

        Returns:
            The mean score, with its 95% interval over the explanations.
        """
        return self._pick(self.values, explainer, score)

    def lift(self, explainer: str, score: str) -> Estimate:
        """How far an explainer beats random explanations.

        Args:
            explainer: A row of the table.
            score: One of ``scores``.

        Returns:
            The mean lift. Its 95% interval is paired, and so narrower than those of the two means.
        """
        return self._pick(self.lifts, explainer, score)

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
        return f"{len(self.ids):,} {self.level}s"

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
