"""Whether the labels of the same items still mean what they did when a record was made."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .._checks import warn
from ._lineup import Lineup

_FEWEST_ITEMS, _FEWEST_OF_A_CLASS = 10, 5
_NEARLY_ALL = 0.8
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Relabelling:
    reason: str
    is_renumbering: bool
    """If not, most labels have changed without a pattern, as they may where they are those of a later time."""


def relabelling(labels: Tensor | None, has_classes: bool) -> Relabelling | None:
    """Of ``Alignment.labels``. Labels that were mended here and there, or a merged class, are none."""
    if labels is None or torch.equal(*labels):
        return None
    then, now = labels.cpu().where(~labels.isnan().any(0).cpu(), torch.nan)
    known = int((~then.isnan()).sum())
    changed = int((~torch.isclose(then, now, _ROUNDING, 0, equal_nan=True)).sum())
    counts = (
        f"The labels of the matched items have changed wholesale: {changed:,} of {known:,} differ from the recorded"
    )
    if changed and has_classes and (move := _moved_class(then, now)):
        noun = "class" if then.size(1) == 1 else "label"
        return Relabelling(
            f"{counts}, and what was {noun} {move[0]} is now {noun} {move[1]}. If they were renumbered, name them on "
            "both sides with `ModelAdapter(class_names=...)`",
            is_renumbering=True,
        )
    if known >= _FEWEST_ITEMS and 2 * changed > known:
        return Relabelling(f"{counts}, so the recorded model is judged by labels that it did not serve", False)
    return None


def warn_if_relabelled(lineup: Lineup) -> str:
    """Returns the reason, or nothing."""
    found = relabelling(lineup.label_pairs, lineup.task(0).has_classes)
    if found is not None:
        warn(f"{found.reason}.")
    return "" if found is None else found.reason


def _moved_class(then: Tensor, now: Tensor) -> tuple[int, int] | None:
    """One whose items nearly all have one other number now, which its own items have left."""
    size = then.size(1) if then.size(1) > 1 else int(torch.stack([then, now]).nan_to_num().max()) + 1
    before, after = _membership(then, size), _membership(now, size)
    totals, counts = before.sum(0), (before.T @ after).tocoo()
    has_left = 2 * counts.diagonal() <= totals
    for old, new, count in zip(counts.row, counts.col, counts.data, strict=True):
        if has_left[old] and has_left[new] and count >= max(_FEWEST_OF_A_CLASS, _NEARLY_ALL * totals[old]):
            return int(old), int(new)
    return None


def _membership(labels: Tensor, size: int) -> csr_array:
    """``[rows, classes]``, or for several labels ``[rows, labels]``: 1 where the row has it."""
    rows, columns = (labels == 1 if labels.size(1) > 1 else ~labels.isnan()).nonzero().t()
    columns = columns if labels.size(1) > 1 else labels[rows, 0].long()
    return csr_array((np.ones(len(rows)), (rows.numpy(), columns.numpy())), shape=(len(labels), size))
