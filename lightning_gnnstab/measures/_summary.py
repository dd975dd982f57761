"""From a value for each pair of members to means and intervals, for any task."""

import math
from collections.abc import Collection, ItemsView, Iterator, KeysView, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._checks import warn
from .._frames import Tabular, frame_of_rows
from ..numerics import Estimate, t_quantile

if TYPE_CHECKING:
    import pandas as pd

Sums = dict[str, Tensor]
"""Sums over items, by name. Those of two batches, or of two ranks, add up."""
HIGHER_IS_STEADIER = ("positive_overlap", "top_k_overlap", "stable_fraction")


class Estimates(Tabular):
    """A result that reads as a dict from each measure to its ``Estimate``."""

    estimates: dict[str, Estimate]
    num_items: int

    def __getitem__(self, measure: str) -> Estimate:
        return self.estimates[measure]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def keys(self) -> KeysView[str]:
        """As a dict's.

        Returns:
            The measures.
        """
        return self.estimates.keys()

    def items(self) -> ItemsView[str, Estimate]:
        """As a dict's.

        Returns:
            Each measure with its ``Estimate``.
        """
        return self.estimates.items()

    def _caption(self) -> str:
        return f"{self.num_items:,} items"


@dataclass(frozen=True, repr=False)
class StabilitySummary(Estimates):
    """Every measure with its spread. ``summary["disagreement"]`` is an ``Estimate``, and ``dict(summary)`` has all.

    Attributes:
        estimates: By measure. ``std`` is over pairs (over members for ``accuracy`` and ``error``). Pairs share
            members, so the interval comes from a jackknife over members; it covers the choice of seeds, not of items.
        pairs: ``[members, members]`` for each pairwise measure, NaN where undefined. Row i of ``true`` and
            ``false`` conditions on member i.
        num_items: How many items were counted.
    """

    estimates: dict[str, Estimate]
    pairs: dict[str, Tensor]
    num_items: int

    def to_frame(self) -> "pd.DataFrame":
        """The estimates as a table.

        Returns:
            A row for each measure, with the columns ``mean``, ``std``, ``low`` and ``high``.
        """
        return frame_of_rows({measure: vars(estimate) for measure, estimate in self.items()}).rename_axis("measure")


def merged(first: StabilitySummary, second: StabilitySummary) -> StabilitySummary:
    return StabilitySummary(first.estimates | second.estimates, first.pairs | second.pairs, first.num_items)


def _off_diagonal(values: Tensor) -> Tensor:
    return values.clone().fill_diagonal_(math.nan) if values.dim() == 2 else values


def jackknife_variance(values: Tensor) -> float:
    """That of the mean of ``[members, members]`` or ``[members]`` values, from leaving out one member at a time."""
    members, values = len(values), _off_diagonal(values)
    defined, filled = ~values.isnan(), values.nan_to_num()
    if values.dim() == 2:
        own, own_count = filled.sum(0) + filled.sum(1), defined.sum(0) + defined.sum(1)
    else:
        own, own_count = filled, defined.long()
    without = (filled.sum() - own) / (defined.sum() - own_count)
    return float((members - 1) * without.var(correction=0))


def _estimate(values: Tensor, ceiling: float) -> Estimate:
    if not values.dim():
        return Estimate(float(values))
    defined = _off_diagonal(values)[~_off_diagonal(values).isnan()]
    mean, std = float(defined.mean()), float(defined.std(correction=0))
    half = t_quantile(len(values) - 1) * math.sqrt(jackknife_variance(values))
    if not math.isfinite(half):
        return Estimate(mean, std)
    return Estimate(mean, std, max(0.0, mean - half), min(ceiling, mean + half))


@dataclass(frozen=True)
class PairValues:
    values: dict[str, Tensor]
    """By measure: one for each pair, for each member, or in all. A ratio of 0/0 is NaN."""
    invalid: Tensor
    """``[members]``: how many of each one's outputs were NaN."""
    items: Tensor
    why_undefined: Mapping[str, str] = field(default_factory=dict)
    unbounded: Collection[str] = ()
    """The measures that can exceed 1."""

    def _of_sound_members(self, measure: str) -> Tensor:
        values, broken = self.values[measure], self.invalid > 0
        if values.dim() == 2:
            broken = broken.unsqueeze(0) | broken.unsqueeze(1)
        return values.masked_fill(broken if values.dim() else broken.any(), math.nan)

    def _warn(self, undefined: list[str]) -> None:
        if self.invalid.any():
            members = self.invalid.nonzero().flatten().tolist()
            why = f"member(s) {members} returned NaN or infinity, so they have probably diverged"
        elif not self.items:
            why = "no labelled item was seen"
        else:
            why = "; ".join(dict.fromkeys(self.why_undefined.get(m, "it has no labelled item") for m in undefined))
        warn(f"{', '.join(undefined)} is NaN: {why}.")

    def means(self, *, warn: bool = True) -> dict[str, Tensor]:
        """The mean over the pairs that are defined; NaN if any member returned NaN."""
        broken = self.invalid.any()
        out = {m: _off_diagonal(values).nanmean().masked_fill(broken, math.nan) for m, values in self.values.items()}
        undefined = [measure for measure, value in out.items() if value.isnan()]
        if undefined and warn:
            self._warn(undefined)
        return {measure: value.to(torch.get_default_dtype()) for measure, value in out.items()}

    def summary(self, *, warn: bool = True) -> StabilitySummary:
        means = self.means(warn=warn)
        values = {measure: self._of_sound_members(measure).cpu().double() for measure in means}
        estimates = {
            m: Estimate(math.nan) if mean.isnan() else _estimate(values[m], math.inf if m in self.unbounded else 1.0)
            for m, mean in means.items()
        }
        return StabilitySummary(estimates, {m: v for m, v in values.items() if v.dim() == 2}, int(self.items))
