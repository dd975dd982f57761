"""The groups of items in which a change gathers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from scipy.special import ndtri
from torch import Tensor

from ..data import Column, numbered_in_order
from ..measures import groups_by, range_in_words
from ._limits import MIN_GROUP_SIZE

if TYPE_CHECKING:
    import pandas as pd

_CHANCE = 0.05
_COLUMNS = ["by", "group", "items", "change", "elsewhere", "share_of_items", "share_of_change"]


def numbered_groups(values: Column, quantiles: int | None) -> tuple[Tensor, list[Any]]:
    """Each value's group, and the groups' names, lowest first. With ``quantiles``, those are ranges in words."""
    if quantiles is None:
        return numbered_in_order(values)
    assert isinstance(values, Tensor)
    group, ranges = torch.zeros(len(values), dtype=torch.long), groups_by(values.double(), quantiles)
    for number, (_, _, places) in enumerate(ranges):
        group[places] = number
    return group, [range_in_words(low, high) for low, high, _ in ranges]


def hotspots(groupings: Mapping[str, tuple[Tensor, list[Any]]], moves: Tensor, units: Tensor) -> "pd.DataFrame":
    """Those whose mean of ``moves`` exceeds the other items' by more than chance allows among so many groups.

    The items of one of the ``units``, such as a row's labels, count as one draw.
    """
    import pandas as pd

    moves, found = moves.double(), []
    total, count = float(moves.sum()), len(moves)
    centred = moves - total / max(count, 1)
    # Of one item, as the items of a unit vary together.
    variance = max(float(centred.square().sum()), float(units.bincount(centred).square().sum())) / max(count, 1)
    for name, (group, keys) in groupings.items() if total > 0 and variance > 0 else ():
        sizes, sums = group.bincount(minlength=len(keys)), group.bincount(moves, minlength=len(keys))
        for number in ((sizes >= MIN_GROUP_SIZE) & (sizes < count)).nonzero().flatten().tolist():
            size, own = int(sizes[number]), float(sums[number])
            inside, outside = own / size, (total - own) / (count - size)
            strength = (inside - outside) / (variance * (1 / size + 1 / (count - size))) ** 0.5
            found.append((strength, [name, keys[number], size, inside, outside, size / count, own / total]))
    least = -float(ndtri(_CHANCE / max(len(found), 1)))
    rows = [row for strength, row in sorted(found, key=lambda each: -each[0]) if strength > least]
    return pd.DataFrame(rows, columns=_COLUMNS)
