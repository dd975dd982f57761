"""The remedies that ``stabilize`` tried, and the rule that chooses one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from torch import nn

from .._checks import warn
from .._frames import Tabular, frame_of_rows
from ..measures import HIGHER_IS_STEADIER
from ..numerics import Estimate
from ..release import budget_name, keeps

if TYPE_CHECKING:
    import pandas as pd

RemedyKind = Literal["plain", "average", "blend", "student", "held"]


@dataclass(frozen=True)
class Remedy:
    """One model that could be shipped. Its intervals cover the choice of items, not of seeds.

    Attributes:
        name: Such as ``"student of the 0.5 blend"``.
        kind: ``"plain"`` retraining, an ``"average"`` of new seeds, a ``"blend"`` of those with the release, a
            ``"student"``, or the answers of one of those with changes ``"held"`` back.
        num_models: How many models a prediction runs.
        num_fits: How many had to be trained, a student's teachers included.
        seconds: How long those took, added up.
        val_change: The measure of change on the validation data.
        val_quality: The quality there; NaN without labels.
        test_change: The change on the test data.
        test_quality: The quality there.
    """

    name: str
    kind: RemedyKind
    num_models: int
    num_fits: int
    seconds: float
    val_change: Estimate
    val_quality: Estimate
    test_change: Estimate
    test_quality: Estimate


@dataclass(frozen=True, repr=False)
class Stabilization(Tabular):
    """What ``stabilize`` found. It saves and loads like any result, but without its models.

    Attributes:
        measure: Of change: ``churn``, ``mae``, ``positive_overlap`` or ``top_k_overlap``.
        budget: The limit on it, if one was given.
        quality: ``accuracy``, ``average_precision`` or ``error``; ``None`` where the labels allow none.
        max_quality_drop: How far a remedy may fall behind plain retraining on the validation data.
        remedies: All that were tried. The first is plain retraining.
        has_release: Whether change is counted from a release, or else between two independent runs of a remedy.
        release_quality: The release's, on the test data.
        models: Each remedy's model, by its name. That of a held remedy is its candidate, with nothing held.
    """

    measure: str
    budget: float | None
    quality: str | None
    max_quality_drop: float
    remedies: list[Remedy]
    has_release: bool
    release_quality: Estimate | None = None
    models: dict[str, nn.Module] = field(default_factory=dict, compare=False, metadata={"stored": False})

    def _unsteadiness(self, change: float) -> float:
        return -change if self.measure in HIGHER_IS_STEADIER else change

    def _merit(self, remedy: Remedy) -> float:
        if self.quality is None:
            return 0.0
        return -remedy.val_quality.mean if self.quality == "error" else remedy.val_quality.mean

    def is_within_budget(self, change: float) -> bool:
        """Judge a value of ``measure``.

        Args:
            change: Such as a remedy's ``test_change.mean``.

        Returns:
            Whether it keeps the budget. NaN never does, and any number does if there is none.
        """
        return keeps(self._unsteadiness(change), math.inf if self.budget is None else self._unsteadiness(self.budget))

    def _good_enough(self) -> Sequence[Remedy]:
        plain, sound = self._merit(self.remedies[0]), (r for r in self.remedies if not math.isnan(r.val_change.mean))
        return [remedy for remedy in sound if keeps(plain - self._merit(remedy), self.max_quality_drop)]

    def _worth_holding(self) -> list[str]:
        """New items get a candidate's own answers, so it must keep the quality by itself."""
        return [remedy.name for remedy in self._good_enough() if not self.is_within_budget(remedy.val_change.mean)]

    @property
    def steadiest(self) -> Remedy | None:
        """Of those that keep the quality, the one that changes least on the validation data."""
        return min(self._good_enough(), key=lambda r: self._unsteadiness(r.val_change.mean), default=None)

    @property
    def chosen(self) -> Remedy | None:
        """On the validation data alone; ``None`` if nothing keeps both the budget and the quality there.

        Plain retraining wins if it will do. Else the fewest models at inference do, and then the best quality. Without
        a budget, it is ``steadiest``.
        """
        if self.budget is None:
            return self.steadiest
        passing = [remedy for remedy in self._good_enough() if self.is_within_budget(remedy.val_change.mean)]
        return min(passing, key=lambda r: (r.kind != "plain", r.num_models, -self._merit(r)), default=None)

    @property
    def serving(self) -> str | None:
        """If ``chosen`` holds changes back, how its answers must be served; otherwise ``None``."""
        if self.chosen is None or self.chosen.kind != "held":
            return None
        return (
            "The model does not keep the budget by itself. Serve the stored answers of "
            f"`hold_back(model, release, data, {budget_name(self.measure)}={self.budget})`, not the model's own."
        )

    @property
    def model(self) -> nn.Module | None:
        """The model of ``chosen``, on the CPU and in evaluation mode; ``None`` if nothing was chosen.

        If it keeps the budget only with changes held back, a warning gives ``serving``.
        """
        if (chosen := self.chosen) is None:
            return None
        if not self.models:
            raise ValueError("A saved result has no models. Call `stabilize` again with the same `dirpath`.")
        if self.serving:
            warn(self.serving)
        return self.models[chosen.name]

    def to_frame(self) -> "pd.DataFrame":
        """The remedies as a table.

        Returns:
            A row for each, by name: whether it is ``chosen``; the measure and the quality, each as ``val_`` and
            ``test_`` with ``_low`` and ``_high``; and the costs ``num_models``, ``num_fits`` and ``seconds``.
        """
        rows, chosen = {}, self.chosen
        for remedy in self.remedies:
            row: dict[str, float] = {"chosen": remedy is chosen}
            for stage in ("val", "test"):
                for part, name in (("change", self.measure), ("quality", self.quality)):
                    found, key = getattr(remedy, f"{stage}_{part}"), f"{stage}_{name}"
                    row |= {key: found.mean, f"{key}_low": found.low, f"{key}_high": found.high} if name else {}
            rows[remedy.name] = row | {cost: getattr(remedy, cost) for cost in ("num_models", "num_fits", "seconds")}
        return frame_of_rows(rows).rename_axis("remedy")

    def _caption(self) -> str:
        if self.chosen is None:
            return "no remedy meets the budget"
        return f"chose {self.chosen.name}" + (f". {self.serving}" if self.serving else "")

    def _overview(self) -> "pd.DataFrame":
        return self.to_frame().filter(regex="^(?!.*_(low|high)$)")
