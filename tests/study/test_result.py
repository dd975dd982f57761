import math
from dataclasses import replace

import pytest
from scipy.stats import norm, spearmanr
from support.studies import joined

from lightning_gnnstab import study


def test_the_correlation_between_the_halves(result):
    instability, lifts = result.stability.instability, result.agreement.lifts.mean(0)
    found = result.correlations()["lift"]
    assert found.correlation.mean == pytest.approx(spearmanr(instability, lifts).statistic)
    assert found.unstable.mean == pytest.approx(float(lifts[instability > 0].mean()))
    moved = replace(result.agreement, ids=result.agreement.ids.flip(0), lifts=result.agreement.lifts.flip(1))
    assert replace(result, agreement=moved).correlations()["lift"].correlation == found.correlation


def test_the_means_and_the_interval_of_a_correlation():
    votes = [[0, 0, 0]] * 4 + [[0, 0, 1]] * 3 + [[0, 1, 2]] * 3
    lifts = [0.9, 0.7, 0.3, 0.5, 0.6, 0.2, 0.4, 0.1, 0.35, 0.0]
    found = joined(votes, [lifts] * 3).correlations()["lift"]
    assert (found.stable.mean, found.unstable.mean) == pytest.approx((0.6, 0.275))
    # Fieller, Hartley and Pearson 1957: Fisher's z of a rank correlation has the variance 1.06 / (n - 3).
    rho = spearmanr([0] * 4 + [1] * 3 + [2] * 3, lifts).statistic
    expected = [math.tanh(z) for z in norm.interval(0.95, math.atanh(rho), math.sqrt(1.06 / 7))]
    assert [found.correlation.low, found.correlation.high] == pytest.approx(expected, abs=1e-4)


def test_the_released_names(result):
    assert isinstance(result.links()["lift"], study.Link)
    assert result.links()["lift"].correlation == result.correlations()["lift"].correlation
