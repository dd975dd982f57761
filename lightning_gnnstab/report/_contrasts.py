"""Which differences the findings may claim."""

import math
from collections.abc import Sequence
from typing import TypeVar

from ..measures import HIGHER_IS_STEADIER
from ..stability import Group
from ..study import StabilityDifference, SweepPoint

_LEVEL = 0.05
Ranked = TypeVar("Ranked", Group, SweepPoint)


def mean_of(part: Group | SweepPoint, measure: str) -> float:
    return (part.summary if isinstance(part, Group) else part.estimates)[measure].mean


def steadiest_first(parts: Sequence[Ranked], measure: str) -> list[Ranked]:
    """Without those where the measure is undefined."""
    defined = [part for part in parts if not math.isnan(mean_of(part, measure))]
    return sorted(defined, key=lambda part: mean_of(part, measure), reverse=measure in HIGHER_IS_STEADIER)


def is_clear(difference: StabilityDifference, candidates: int) -> bool:
    """The difference is the largest of that many, one of which stands out by chance more often (Bonferroni)."""
    return difference.p_value < _LEVEL / candidates
