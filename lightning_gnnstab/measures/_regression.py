"""How far the members of a regression differ: the sums, the formulas and the functions."""

import math
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from .._checks import check_tolerance
from ..numerics import split_alike, wide_float
from ._inputs import Preds, stack_members
from ._summary import PairValues

_CHUNK_VALUES = 2**20
REAL_SUMS = ("absolute", "squared", "error")
_UNDEFINED = {"normalized": "in every pair a member makes no error, so the bounds coincide"}


@dataclass
class RegressionTally:
    """Sums over the labelled items, for T targets and M members. Only the upper triangles are filled.

    Attributes:
        items: ``[T]``.
        unanimous: ``[T]``: those on which no two members differ by more than the tolerance.
        invalid: ``[M]``: outputs that are NaN or infinite.
        error: ``[T, M]``: the absolute error.
        absolute: ``[T, M, M]``: the absolute difference of two members.
        squared: ``[T, M, M]``: its square.
        differ: ``[T, M, M]``: the items on which it exceeds the tolerance.
        both_right: ``[T, M, M]``: those on which both are within the tolerance of the label.
    """

    items: Tensor
    unanimous: Tensor
    invalid: Tensor
    error: Tensor
    absolute: Tensor
    squared: Tensor
    differ: Tensor
    both_right: Tensor

    @staticmethod
    def shapes(members: int, targets: int) -> dict[str, tuple[int, ...]]:
        smaller = {"items": (targets,), "unanimous": (targets,), "invalid": (members,), "error": (targets, members)}
        return {field.name: smaller.get(field.name, (targets, members, members)) for field in fields(RegressionTally)}

    @classmethod
    def zeros(cls, members: int, targets: int, device: torch.device) -> "RegressionTally":
        dtypes = dict.fromkeys(REAL_SUMS, wide_float(device))
        shapes = cls.shapes(members, targets).items()
        return cls(**{n: torch.zeros(shape, dtype=dtypes.get(n, torch.long), device=device) for n, shape in shapes})

    def add(self, column: int, values: Tensor, target: Tensor | None, tolerance: float | None) -> None:
        """``values`` is ``[members, items]`` for one target, all of them labelled."""
        for span in split_alike(values.size(1), len(values), _CHUNK_VALUES):
            self._add_chunk(
                column, values[:, span].to(self.error.dtype), None if target is None else target[span], tolerance
            )

    def _add_chunk(self, column: int, values: Tensor, target: Tensor | None, tolerance: float | None) -> None:
        self.items[column] += values.size(1)
        self.invalid += (~values.isfinite()).sum(1)
        for first in range(len(values) - 1):
            gaps, pairs = (values[first + 1 :] - values[first]).abs_(), (column, first, slice(first + 1, None))
            self.absolute[pairs] += gaps.sum(1)
            self.squared[pairs] += gaps.square().sum(1)
            if tolerance is not None:
                self.differ[pairs] += (gaps > tolerance).sum(1)
        if tolerance is not None:
            self.unanimous[column] += (values.amax(0) - values.amin(0) <= tolerance).sum()
        if target is not None:
            errors = (values - target.to(values)).abs_()
            self.error[column] += errors.sum(1)
            if tolerance is not None:
                right = (errors <= tolerance).to(values.dtype)
                self.both_right[column] += (right @ right.t()).long()


def _read_values(preds: Preds, target: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """``[members, items, targets]`` and ``[items, targets]``."""
    preds = stack_members(preds)
    if preds.dim() not in (2, 3) or (preds.dim() == 3 and not preds.size(2)):
        raise ValueError(f"`preds` must be [members, items] or [members, items, targets]; got {list(preds.shape)}.")
    values = preds if preds.dim() == 3 else preds.unsqueeze(-1)
    if target is not None:
        if not isinstance(target, Tensor):
            raise TypeError(f"`target` must be a tensor; got {type(target).__name__}.")
        if (target.shape if target.dim() != 1 else (len(target), 1)) != values.shape[1:]:
            raise ValueError(
                f"`target` has shape {list(target.shape)}, which does not fit `preds` of {list(preds.shape)}."
            )
        target = target.detach().to(values.device).reshape(values.shape[1:])
    return values, target


def tally_regression(preds: Preds, target: Tensor | None, tolerance: float | None) -> RegressionTally:
    check_tolerance(tolerance)
    values, target = _read_values(preds, target)
    total = RegressionTally.zeros(len(values), values.size(2), values.device)
    with torch.autocast(values.device.type, enabled=False):
        for column in range(values.size(2)):
            known = slice(None) if target is None else ~target[:, column].isnan()
            total.add(column, values[:, known, column], None if target is None else target[known, column], tolerance)
    return total


def regression_values(total: RegressionTally, labelled: bool, has_tolerance: bool, *, each: bool = False) -> PairValues:
    """The mean over the targets; with ``each``, also ``<measure>_<target>`` if there are several."""
    items = total.items.to(total.error.dtype).view(-1, 1, 1)
    absolute, squared, differ = ((upper + upper.mT) / items for upper in (total.absolute, total.squared, total.differ))
    values = {"mae": absolute, "rmse": squared.sqrt()}
    if labelled:
        error = total.error.unsqueeze(2) / items
        lower, upper = (error - error.mT).abs(), error + error.mT
        values["normalized"] = ((absolute - lower) / (upper - lower)).clamp(0, 1).where(upper > lower, math.nan)
    if has_tolerance:
        values |= {"disagreement": differ, "stable_fraction": total.unanimous / items.flatten()}
    if labelled:
        values["error"] = error.squeeze(2)
    found = {measure: by_target.nanmean(0) for measure, by_target in values.items()}
    if each and len(items) > 1:
        found |= {f"{m}_{target}": value for m, by_target in values.items() for target, value in enumerate(by_target)}
    unbounded = [measure for measure in found if measure.startswith(("mae", "rmse", "error"))]
    return PairValues(found, total.invalid, total.items.sum(), _UNDEFINED, unbounded)


def regression_means(total: RegressionTally, labelled: bool, has_tolerance: bool) -> dict[str, Tensor]:
    """The pairwise measures alone."""
    found = regression_values(total, labelled, has_tolerance, each=True)
    pairwise = {measure: values for measure, values in found.values.items() if values.dim() == 2}
    return replace(found, values=pairwise).means()


def regression_metrics(preds: Preds, target: Tensor | None = None, tolerance: float | None = None) -> dict[str, Tensor]:
    """How far two members' outputs differ, averaged over pairs.

    Args:
        preds: ``[members, items]`` or ``[members, items, targets]``. A list with a tensor for each member serves too.
        target: The true values, ``[items]`` or ``[items, targets]``. Items whose value is NaN are left out.
        tolerance: Two outputs disagree if they differ by more, in the target's unit.

    Returns:
        Scalars: ``mae`` and ``rmse`` of the difference; with a target ``normalized``, which says where ``mae`` lies
        between the bounds that the two members' errors allow; with a tolerance ``disagreement``. With several
        targets each is their mean, and ``mae_0``, ``mae_1`` and so on give them singly.

    Example:
        >>> regression_metrics(torch.tensor([[1.0, 2.0], [1.0, 4.0]]), tolerance=0.5)
        {'mae': tensor(1.), 'rmse': tensor(1.4142), 'disagreement': tensor(0.5000)}
    """
    return regression_means(tally_regression(preds, target, tolerance), target is not None, tolerance is not None)
