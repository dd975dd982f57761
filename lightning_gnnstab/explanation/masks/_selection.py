"""From importances to the set of units that is the explanation."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor

from ...numerics import derive, uniform, wide_float
from ._space import AnySpace

TopK = int | float | Literal["truth"] | None

DEFAULT_SHARE = 0.2
_TIES = derive("ties")


def share_of(counts: Tensor, share: float | Tensor) -> Tensor:
    """``max(1, round(share * count))``, with Python's rounding."""
    return (counts.to(wide_float(counts.device)) * share).round().long().clamp(min=1)


def choose(space: AnySpace, values: Tensor, top_k: TopK, truth_key: str) -> AnySpace:
    """Booleans are the explanation; importances are cut in each graph. A unit whose values are NaN is never chosen."""
    units, wide = space.units, wide_float(values.device)
    if values.dtype == torch.bool:
        explanation = units.any(values)
        return replace(space, explanation=explanation, importance=explanation.to(wide))
    if top_k == "truth":
        k = units.count(space.truth(truth_key))
    elif isinstance(top_k, Integral):
        k = units.graph.new_full((len(space),), int(top_k))
    else:
        k = share_of(units.count(space.in_field), DEFAULT_SHARE if top_k is None else float(top_k))
    limit = torch.finfo(wide).max / 1024
    importance = units.mean(values.to(wide).clamp(-limit, limit))
    among, importance = space.in_field & ~importance.isnan(), importance.nan_to_num(-math.inf)
    return cut(space, importance, among, k)


def cut(space: AnySpace, importance: Tensor, among: Tensor, k: Tensor) -> AnySpace:
    """Explained by the ``k[graph]`` most important units ``among`` these. Ties fall the same way every time."""
    return replace(space, explanation=space.units.top(importance, space.hashes(_TIES), among, k), importance=importance)


def random_like(space: AnySpace, seed: int, draw: int) -> AnySpace:
    """With random explanations of the same size."""
    ties = space.hashes(derive("baseline", seed, draw))
    k = space.units.count(space.explanation & space.in_field)
    explanation = space.units.top(torch.zeros_like(ties), ties, space.in_field, k)
    return replace(space, explanation=explanation, importance=-uniform(ties))
