import math

import pytest
import torch
from scipy import stats
from support.sweeps import swept

from lightning_gnnstab.numerics import estimate_crossed, estimate_mean

RUNS, ITEMS = 600, 40


def simulated(members, seed_effect, missing=0.0):
    """Scores whose true mean is 0: an effect of the member, a skewed one of the item, and noise."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(RUNS):
        values = seed_effect * torch.randn(members, 1, generator=generator)
        values = values + torch.randn(8, ITEMS, generator=generator).square().mean(0) * 2 - 2
        values = values + torch.randn(members, ITEMS, generator=generator)
        yield values.where(torch.rand(members, ITEMS, generator=generator) >= missing, math.nan)


def coverage(estimates):
    return sum(estimate.low <= 0 <= estimate.high for estimate in estimates) / RUNS


@pytest.mark.parametrize(
    ("members", "seed_effect", "missing"),
    [swept(3, 0, 0), swept(3, 1, 0), swept(6, 0.3, 0), swept(10, 0, 0), swept(10, 1, 0), (6, 1, 0.3)],
)
def test_the_crossed_interval_covers_the_mean(members, seed_effect, missing):
    assert 0.925 <= coverage(map(estimate_crossed, simulated(members, seed_effect, missing))) <= 0.98


def test_an_interval_over_items_alone_would_not():
    assert coverage(estimate_mean(values.mean(0)) for values in simulated(6, 1)) < 0.7


def test_the_crossed_interval_where_only_one_side_varies():
    varied = torch.tensor([0.1, 0.5, 0.2, 0.9], dtype=torch.float64)
    expected = tuple(stats.ttest_1samp(varied, 0).confidence_interval())
    diverged = torch.cat([varied.expand(3, 4), torch.full((1, 4), math.nan)])
    for values in (varied.expand(5, 4), varied.expand(7, 4).t(), varied[None], diverged):
        found = estimate_crossed(values)
        assert (found.low, found.high) == pytest.approx(expected)
    assert math.isnan(estimate_crossed(varied[:, None]).low)
    assert math.isnan(estimate_crossed(torch.full((2, 3), math.nan)).mean)
