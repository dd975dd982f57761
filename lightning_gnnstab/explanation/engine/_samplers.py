"""The perturbation samplers. They choose n of a graph's m free units: evenly, or where there are few in every way."""

import math
from functools import cache

import torch
from torch import Tensor

from ...numerics import mix, pointers, ranges, shuffled, t_quantile, uniform, wide_float
from ..masks import MaskSpace
from ._donor_draws import donor_ways
from ._evaluation import Perturbations

_MANY = 2**40
_NORMAL_DOF = 200


def num_subsets(m: Tensor, n: Tensor) -> Tensor:
    """``m`` choose ``n``; exact while it is small, and 0 for ``n > m``."""
    wide = wide_float(m.device)
    log = (m + 1).to(wide).lgamma() - (n + 1).to(wide).lgamma() - (m - n + 1).clamp(min=1).to(wide).lgamma()
    return log.clamp(max=math.log(_MANY)).exp().round().long() * (n <= m)


def numbers_of(samples: range, space: MaskSpace) -> Tensor:
    return torch.arange(samples.start, samples.stop, device=space.graphs.device)


def _no_flags(space: MaskSpace, samples: range) -> Tensor:
    return torch.zeros(len(samples), len(space.units), dtype=torch.bool, device=space.graphs.device)


def enumerated(
    space: MaskSpace, pool: Tensor, n: Tensor, counts: Tensor, samples: range, repeats: Tensor | None = None
) -> Tensor:
    """Samples up to ``counts[graph]`` flag the pool's n-subsets in colexicographic order, each ``repeats`` times."""
    flags, m = _no_flags(space, samples), space.units.count(pool)
    number, graph = ranges(torch.full_like(m, samples.start), (counts - samples.start).clamp(0, len(samples)))
    if not len(graph):
        return flags
    members, first, sample = pool.nonzero().flatten(), pointers(m)[graph], number - samples.start
    number = number if repeats is None else number // repeats[graph]
    size = torch.minimum(n, m - n)[graph]  # the smaller of the subset and its complement
    tables = [m.new_ones(int(m[graph].max()) + 1)]
    for _ in range(int(size.max())):
        tables.append(pointers(tables[-1])[:-1].clamp(max=_MANY))  # tables[i][c] is c choose i
    for i in range(len(tables) - 1, 0, -1):
        chosen = torch.searchsorted(tables[i], number, right=True) - 1
        active = size >= i
        flags[sample[active], members[(first + chosen)[active]]] = True
        number = number - tables[i][chosen] * active
    if torch.equal(size, n[graph]):
        return flags
    inverted = torch.zeros(len(samples), len(space), dtype=torch.bool, device=m.device)
    inverted[sample, graph] = size != n[graph]
    return flags ^ (inverted[:, space.units.graph] & pool)


def free_units(space: MaskSpace) -> Tensor:
    return space.changeable((space.in_field | space.absent) & ~space.explanation)


def every_subset(size: int, space: MaskSpace, samples: range) -> Perturbations:
    """All ways to change ``size`` units outside the explanation."""
    pool = free_units(space)
    m = space.units.count(pool)
    n = torch.full_like(m, size)
    ways = num_subsets(m, n)
    return Perturbations(enumerated(space, pool, n, ways, samples), numbers_of(samples, space) < ways.unsqueeze(1))


def with_every_donor(space: MaskSpace, changed: Tensor, num_samples: int, samples: range) -> Perturbations:
    """The same ``[units]`` change in each sample. Where the samples suffice, they give those all possible donors."""
    flags = changed.expand(len(samples), -1)
    if space.perturb != "features":
        return Perturbations(flags)
    is_exact = donor_ways(space, space.units.count(space.changeable(changed))) <= num_samples
    return Perturbations(flags, donor_ways=numbers_of(samples, space).where(is_exact.unsqueeze(1), -1))


def blocks_per_round(m: Tensor, n: Tensor) -> Tensor:
    return ((2 * m + n) // (2 * n).clamp(min=1)).clamp(min=1)


def balanced(space: MaskSpace, pool: Tensor, n: Tensor, salt: int, samples: range) -> Tensor:
    """Flag consecutive blocks of a hashed permutation of the pool, with a new permutation each round.

    Every block is a uniform n-subset, and a round takes nearly every unit once. ``n`` is ``[graphs]``, or
    ``[graphs, samples]`` for independent samples of different sizes.
    """
    flags, m = _no_flags(space, samples), space.units.count(pool)
    fixed = n.dim() == 1
    blocks = blocks_per_round(m, n) if fixed else torch.ones_like(m)
    rounds = (samples.stop - 1) // blocks - samples.start // blocks + 1
    number, graph = ranges(samples.start // blocks, rounds * (n > 0) if fixed else rounds)
    first = pointers(m)[graph]
    slot, lap = ranges(first, m[graph])
    unit = pool.nonzero().flatten().index_select(0, slot)
    lap_key = mix(space.keys[graph], salt, number)
    unit = unit.index_select(0, shuffled(mix(space.units.key[unit], lap_key[lap]), lap))

    size = n[graph] if fixed else n[graph, number - samples.start]
    per_lap = torch.stack([first, size.clamp(min=1), blocks[graph], number * blocks[graph] - samples.start, m[graph]])
    first, size, count, offset, length = per_lap[:, lap]
    # The second pass completes a short last block with the start of the same permutation.
    for place in (slot - first, slot - first + length):
        block = place // size
        sample = offset + block
        taken = ((block < count) & (sample >= 0) & (sample < len(samples))).nonzero().flatten()
        flags[sample[taken], unit[taken]] = True
    return flags


def uniform_by_graph(space: MaskSpace, salt: int, samples: range) -> Tensor:
    """``[graphs, samples]`` uniform numbers."""
    return uniform(mix(space.keys.unsqueeze(1), salt, numbers_of(samples, space)))


@cache
def _widening() -> list[float]:
    return [math.inf, *(t_quantile(dof) / t_quantile(10**9) for dof in range(1, _NORMAL_DOF)), 1.0]


def standard_error(residuals: Tensor, blocks: Tensor) -> Tensor:
    """Of a weighted mean of balanced samples, such that twice it gives about a 95% interval.

    ``residuals`` are weight times (value minus mean). Only whole rounds are independent, and there are few,
    so their spread is widened by Student's factor. Balance lowers the variance, so the formula for
    independent samples is a second bound, and the smaller one is reported.
    """
    samples = residuals.size(1)
    if samples == 1:
        return torch.full_like(residuals[:, 0], math.nan)
    independent = (residuals.square().sum(1) * samples / (samples - 1)).sqrt()
    lap = torch.arange(samples, device=blocks.device) // blocks.unsqueeze(1)
    dof = lap[:, -1]
    by_round = torch.zeros_like(residuals).scatter_add_(1, lap, residuals).square().sum(1) * (dof + 1) / dof
    widened = by_round.sqrt() * residuals.new_tensor(_widening())[dof.clamp(max=_NORMAL_DOF)]
    return torch.where(dof > 0, torch.minimum(independent, widened), independent)
