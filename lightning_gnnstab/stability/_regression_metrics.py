"""The measures of regression as torchmetrics Metrics, and its flips. The state does not grow with the items."""

from dataclasses import fields
from typing import Any

from torch import Tensor
from torchmetrics import Metric

from .._checks import check_tolerance
from ..measures import (
    FLIPS,
    REAL_SUMS,
    Preds,
    RegressionTally,
    StabilitySummary,
    change_means,
    changes_in,
    pair_of,
    regression_means,
    regression_values,
    tally_regression,
)
from ._member_metric import MemberMetric


class _RegressionSums(MemberMetric):
    higher_is_better = False
    plot_lower_bound = 0.0

    def __init__(self, tolerance: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_tolerance(tolerance)
        self.tolerance = tolerance
        self._configure(type(self).__name__, tolerance)
        for field in fields(RegressionTally):
            self._add_sum(f"sum_{field.name}", real=field.name in REAL_SUMS)

    def _shapes(self, members: int, columns: int) -> dict[str, tuple[int, ...]]:
        return {f"sum_{name}": shape for name, shape in RegressionTally.shapes(members, columns).items()}

    def _total(self) -> tuple[RegressionTally, bool, bool]:
        """The sums, and whether there are labels and a tolerance."""
        members, _, labelled = self.layout.tolist()
        sums = {field.name: getattr(self, f"sum_{field.name}") for field in fields(RegressionTally)}
        total = RegressionTally(**sums) if members else RegressionTally.zeros(2, 1, self.device)
        return total, bool(labelled or not members), self.tolerance is not None

    def _add(self, preds: Preds, target: Tensor | None) -> None:
        batch = tally_regression(preds, target, self.tolerance)
        self._fix_layout(len(batch.invalid), len(batch.items), target is not None, batch.items.device)
        for name, value in vars(batch).items():
            self._accumulate(f"sum_{name}", value)


class RegressionMetrics(_RegressionSums):
    """How far two members' outputs differ, averaged over pairs: :func:`regression_metrics` as a Metric.

    Args:
        tolerance: Two outputs disagree if they differ by more, in the target's unit.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> RegressionMetrics()(torch.tensor([[1.0, 2.0], [1.0, 4.0]]))
        {'mae': tensor(1.), 'rmse': tensor(1.4142)}
    """

    _example_key = "mae"

    def update(self, preds: Preds, target: Tensor | None = None) -> None:
        """Add a batch of items. Members and targets stay the same until ``reset``, as does having a target.

        Args:
            preds: ``[members, items]`` or ``[members, items, targets]``.
            target: The true values, ``[items]`` or ``[items, targets]``. Items whose value is NaN are left out.
        """
        self._check_resampled_axis(preds)
        self._add(preds, target)

    def compute(self) -> dict[str, Tensor]:
        """The measures over all items since ``reset``.

        Returns:
            As :func:`regression_metrics`.
        """
        return regression_means(*self._total())

    def summary(self) -> StabilitySummary:
        """The means over the targets with their spread. Under DDP, call it on all ranks.

        Returns:
            An ``Estimate`` for each measure; with a target also for ``error``, a member's mean absolute error.
        """
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return regression_values(*self._total()).summary()


def _of_values(total: RegressionTally, labelled: bool, has_tolerance: bool) -> dict[str, Tensor]:
    return change_means(changes_in(vars(total), ["mae", *(FLIPS if labelled else FLIPS[:1]) * has_tolerance]))


def regression_flips(
    preds: Tensor, reference: Tensor, target: Tensor | None = None, tolerance: float | None = None
) -> dict[str, Tensor]:
    """What changed between a reference regression model and a new one.

    Args:
        preds: The new model's outputs, ``[items]`` or ``[items, targets]``.
        reference: The same from the reference model.
        target: The true values. Items whose value is NaN are left out. It adds flips if there is a tolerance.
        tolerance: An output has changed, or is wrong, if it is further off, in the target's unit.

    Returns:
        Scalars, averaged over the targets: ``churn_mae``; with a tolerance ``churn``; with a target too
        ``negative_flips``, which the reference has within the tolerance and the new model not, and ``positive_flips``.

    Example:
        >>> import torch
        >>> regression_flips(torch.tensor([1.0, 4.0]), torch.tensor([1.0, 2.0]), tolerance=0.5)
        {'churn_mae': tensor(1.), 'churn': tensor(0.5000)}
    """
    total = tally_regression(pair_of(preds, reference), target, tolerance)
    return _of_values(total, target is not None, tolerance is not None)


class RegressionFlipMetrics(_RegressionSums):
    """What changed between a reference regression model and a new one: :func:`regression_flips` as a Metric.

    Args:
        tolerance: An output has changed, or is wrong, if it is further off, in the target's unit.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.
    """

    _example_key = "churn_mae"

    def _check_wrapper(self, wrapper: Metric, direct: bool) -> None:
        """The first axis of this Metric's inputs is the items, as wrappers expect."""

    def update(self, preds: Tensor, reference: Tensor, target: Tensor | None = None) -> None:
        """Add a batch of items.

        Args:
            preds: The new model's outputs, ``[items]`` or ``[items, targets]``.
            reference: The same from the reference model.
            target: The true values. Items whose value is NaN are left out.
        """
        self._add(pair_of(preds, reference), target)

    def compute(self) -> dict[str, Tensor]:
        """The changes among all items since ``reset``.

        Returns:
            As :func:`regression_flips`.
        """
        return _of_values(*self._total())
