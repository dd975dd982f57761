"""Intervals for the choice of items: of ratios of sums, and of anything else by a jackknife."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from ..numerics import Estimate, segment_sum, t_quantile

_JACKKNIFE_PARTS, _MANY_ITEMS = 20, 200_000


def _wilson(share: float, size: float, quantile: float) -> tuple[float, float]:
    pull = quantile**2 / size
    centre, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (centre - half) / (1 + pull)), min(1.0, (centre + half) / (1 + pull))


def estimate_ratio(terms: Iterable[Tensor], units: Tensor | None, *, is_share: bool) -> Estimate:
    """The mean of several ratios, each given as its ``[2, items]`` numerators and denominators. 0/0 is left out.

    ``units`` numbers the sets of items that were drawn together, such as a molecule's labels. The variance is that
    of the linearised ratio over units. A share has Wilson's interval for as many independent items as would give that
    variance, so it is never empty; any other ratio has Student's.
    """
    ratios, influence, counted = [], torch.zeros((), dtype=torch.float64), torch.tensor(False)
    for above, below in terms:
        above, below = above.double(), below.double()
        if units is not None and len(units):
            above, below = (segment_sum(values, units, int(units.max()) + 1) for values in (above, below))
        if total := float(below.sum()):
            ratios.append(float(above.sum()) / total)
            influence, counted = influence + (above - ratios[-1] * below) / total, counted | (below > 0)
    if not ratios:
        return Estimate(math.nan)
    mean, size = sum(ratios) / len(ratios), int(counted.sum())
    if size < 2:
        return Estimate(mean)
    variance, quantile = float(influence.square().sum()) / len(ratios) ** 2 * size / (size - 1), t_quantile(size - 1)
    if not is_share:
        half = quantile * math.sqrt(variance)
        return Estimate(mean, math.nan, max(0.0, mean - half), mean + half)
    mean = min(mean, 1.0)
    has_spread = variance > 1e-24 and 0 < mean < 1
    return Estimate(mean, math.nan, *_wilson(mean, mean * (1 - mean) / variance if has_spread else size, quantile))


def estimates_by_jackknife(
    values_on: Callable[[Tensor], list[float]], units: Tensor, keys: Tensor, ranges: Sequence[tuple[float, float]]
) -> list[Estimate]:
    """Of values in these ranges, which ``values_on`` gives for any places. One unit's items are left out together.

    The units are dealt out in the order of the items' ``keys``, so that their own order does not matter. Of very many
    items each part is enough by itself, and costs a twentieth.
    """
    means, is_large = values_on(torch.arange(len(units))), len(units) > _MANY_ITEMS
    unit = units if is_large or not len(units) else units.unique(return_inverse=True)[1]
    count = int(unit.max()) + 1 if len(unit) else 0
    if (parts := min(_JACKKNIFE_PARTS, count)) < 2:
        return list(map(Estimate, means))
    generator = torch.Generator().manual_seed(0)
    if is_large and count > _JACKKNIFE_PARTS**2:
        part = torch.randint(parts, (count,), generator=generator, dtype=torch.int8)[unit]
    else:
        places = unit.bincount(keys.double().nan_to_num(0, 0, 0)).argsort(stable=True).argsort()
        part = torch.randperm(count, generator=generator)[places][unit] % parts
    values = torch.tensor([values_on(((part == p) == is_large).nonzero().flatten()) for p in range(parts)])
    halves = t_quantile(parts - 1) * values.std(0).double() * (1 if is_large else parts - 1) / math.sqrt(parts)
    return [
        Estimate(mean, math.nan, max(mean - half, low), min(mean + half, high))
        for mean, half, (low, high) in zip(means, halves.tolist(), ranges, strict=True)
    ]
