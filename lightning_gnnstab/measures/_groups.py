"""Items in groups, by a value of each."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor


def places_by(group: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each number that occurs, with its places in order."""
    ordered, order = group.sort(stable=True)
    numbers, counts = ordered.unique_consecutive(return_counts=True)
    return zip(numbers.tolist(), order.split(counts.tolist()), strict=True)


def quantile_groups(values: Tensor, count: int) -> Tensor:
    """The group of each value, from 0 up. Equal values stay together, so ties give fewer groups."""
    values = values.float()  # values that differ by rounding alone are ties
    ends = (torch.arange(1, count) * len(values) + count - 1) // count  # rounded up
    cuts = values.sort().values[ends - 1]
    return torch.searchsorted(cuts, values).unique(return_inverse=True)[1]


def groups_by(values: Tensor, quantiles: int | None = None) -> list[tuple[float, float, Tensor]]:
    """Each group's lowest and highest value, and its places: one for each value, or for each quantile and for NaN."""
    group = values
    if quantiles is not None:
        known, group = ~values.isnan(), torch.full_like(values, quantiles, dtype=torch.long)
        if known.any():
            group[known] = quantile_groups(values[known], quantiles)
    return [(values[own].min().item(), values[own].max().item(), own) for _, own in places_by(group)]


def range_in_words(low: float, high: float) -> str:
    return "unknown" if math.isnan(low) else f"{low:.7g}" if low == high else f"{low:.7g} to {high:.7g}"
