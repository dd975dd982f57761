"""The difference of two means over members, with its interval."""

import math
from dataclasses import dataclass

from scipy.special import ndtri, stdtr, stdtrit

from ..measures import StabilitySummary, jackknife_variance
from ..numerics import Estimate

_UPPER_QUANTILE = 0.975
_ROUNDING = 1e-9  # of the means: a smaller difference is none, however little the members vary


@dataclass(frozen=True)
class Mean:
    value: float
    variance: float
    """Of the mean; NaN if the members are too few."""
    dof: float

    @classmethod
    def from_interval(cls, estimate: Estimate) -> "Mean":
        """Where the members' number is not known. One end may have been cut off at 0 or 1."""
        half = max(estimate.high - estimate.mean, estimate.mean - estimate.low)
        return cls(estimate.mean, float(half / ndtri(_UPPER_QUANTILE)) ** 2, math.inf)


def count_members(summary: StabilitySummary) -> int:
    return max(map(len, summary.pairs.values()), default=0)


def jackknife_variances(summary: StabilitySummary) -> dict[str, float]:
    """For each measure with a value for every pair or member. For the latter, the jackknife has a closed form."""
    members = count_members(summary)
    return {
        measure: jackknife_variance(summary.pairs[measure]) if measure in summary.pairs else e.std**2 / (members - 1)
        for measure, e in summary.items()
        if measure != "stable_fraction"
    }


def welch_difference(a: Mean, b: Mean) -> Mean:
    """Of independent means, with Satterthwaite's degrees of freedom."""
    variance, weighted = a.variance + b.variance, a.variance**2 / a.dof + b.variance**2 / b.dof
    return Mean(_gap(a, b), variance, variance**2 / weighted if weighted else math.inf)


def paired_difference(a: Mean, b: Mean, first: StabilitySummary, second: StabilitySummary, measure: str) -> Mean:
    """Of two means over the same members, each of which the jackknife leaves out of both at once."""
    if measure in first.pairs and first.pairs[measure].isnan().equal(second.pairs[measure].isnan()):
        return Mean(_gap(a, b), jackknife_variance(first.pairs[measure] - second.pairs[measure]), a.dof)
    # The values cannot be matched one to one. This is the largest variance that any correlation allows.
    return Mean(_gap(a, b), (math.sqrt(a.variance) + math.sqrt(b.variance)) ** 2, a.dof)


def _gap(a: Mean, b: Mean) -> float:
    return 0.0 if math.isclose(a.value, b.value, rel_tol=_ROUNDING) else a.value - b.value


def with_interval(mean: Mean) -> Estimate:
    """Its ``std`` is the standard error."""
    error = math.nan if math.isnan(mean.value) else math.sqrt(mean.variance)
    half = float(stdtrit(mean.dof, _UPPER_QUANTILE)) * error
    return Estimate(mean.value, error, mean.value - half, mean.value + half)


def p_value(mean: Mean) -> float:
    """Two-sided, against a true mean of 0."""
    if math.isnan(mean.value + mean.variance):
        return math.nan
    if not mean.variance:
        return float(not mean.value)
    return 2 * float(stdtr(mean.dof, -abs(mean.value) / math.sqrt(mean.variance)))
