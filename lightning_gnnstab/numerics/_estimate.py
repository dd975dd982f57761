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


def estimate_crossed(values: Tensor) -> Estimate:
    """The mean of ``[members, items]``, with an interval that covers the choice of both. NaN values are left out.

    In the two-way model with random effects, the variance of the mean is that of the items' means plus what the
    members' means vary beyond the residual. Each part has its own t quantile (Banerjee's interval), since
    Satterthwaite's pooled degrees of freedom are too many when a few members happen to look alike.
    """
    values = values.cpu().double()
    known = ~values.isnan()
    values = values[known.any(1)][:, known.any(0)]
    members, items = values.shape
    if members < 2:
        return estimate_mean(values)
    cells = values[~values.isnan()]
    mean, std = float(cells.mean()), float(cells.std())
    if items < 2:
        return Estimate(mean, std)
    errors = (values - mean).nan_to_num(0) * values.numel() / len(cells)  # a cell's part in the error of the mean
    of_member, of_item = errors.mean(1, keepdim=True), errors.mean(0, keepdim=True)
    residual = float((errors - of_member - of_item).square().sum()) / ((members - 1) * (items - 1))
    from_items = float(of_item.var()) / items
    from_members = max(float(of_member.var()) - residual / items, 0) / members
    half = math.sqrt(t_quantile(items - 1) ** 2 * from_items + t_quantile(members - 1) ** 2 * from_members)
    return Estimate(mean, std, mean - half, mean + half)
