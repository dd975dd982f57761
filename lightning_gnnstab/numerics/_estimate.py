"""A number with its uncertainty."""

import math
from dataclasses import dataclass

from scipy.special import stdtrit
from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    """A mean with its uncertainty. What the data cannot tell, such as an interval from two members, is NaN.

    Attributes:
        mean: Of the values behind it.
        std: Their standard deviation.
        low: The lower end of a 95% interval for the mean.
        high: Its upper end.
    """

    mean: float
    std: float = math.nan
    low: float = math.nan
    high: float = math.nan


def t_quantile(dof: int) -> float:
    """The half-width of a 95% interval, in standard errors."""
    return float(stdtrit(dof, 0.975)) if dof > 0 else math.nan


def estimate_mean(values: Tensor) -> Estimate:
    """The mean of independent values with Student's interval. NaN values are left out."""
    values = values.cpu().double().flatten()
    values = values[~values.isnan()]
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean)
    std = float(values.std())
    half = t_quantile(len(values) - 1) * std / math.sqrt(len(values))
    return Estimate(mean, std, mean - half, mean + half)
