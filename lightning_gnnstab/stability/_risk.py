"""How likely an item's answer is to differ between two further seeds, from a few."""

import math
from itertools import combinations
from statistics import fmean

import torch
from torch import Tensor

from ..numerics import ranks
from ..tasks import Answers, Task

_PRIOR_SEEDS = 4
"""An item's own spread is drawn towards that of all items, which counts as much as so many seeds."""
_PRIOR_FLIPS = 5
"""The seeds' own flips set the level of all risks, once there are well over so many."""
_LEAST = 1e-12


def _spread(values: Tensor, part: Tensor, weights: Tensor | None = None) -> Tensor:
    """Of ``[members, items, ...]``. The items of a ``part`` are pooled, by ``weights`` if those are given."""
    own = values.var(0)
    weights = (torch.ones_like(own) if weights is None else weights) * own.isfinite()
    totals = [own.new_zeros(int(part.max()) + 1).index_add_(0, part, w.nansum(1)) for w in (own * weights, weights)]
    pooled = (totals[0] / totals[1].clamp(min=1e-300))[part].unsqueeze(1)
    return (
        ((_PRIOR_SEEDS * pooled + (len(values) - 1) * own) / (_PRIOR_SEEDS + len(values) - 1)).sqrt().clamp(min=_LEAST)
    )


def _leads(task: Task, answers: Answers) -> Tensor:
    """``[members, items, rivals]``: by how much the answer is ahead of each other one, or of the boundary."""
    values = answers.values.double()
    if task.has_queries:
        query = answers.query_numbers
        size, k = int(query.max()) + 1, task.decision.top_k or 0
        places = torch.stack([_places(own[:, 0], query, size) for own in values])
        return ((places + 1).log() - math.log(k + 0.5)).unsqueeze(2)  # ranks, since scales differ between seeds
    logs = values.clamp(min=_LEAST).log()
    if values.size(2) == 2:
        thresholds = values.new_tensor(task.decision.thresholds or (0.5,)).logit(_LEAST)
        return (logs.diff()[..., 0] - thresholds[answers.columns if len(thresholds) > 1 else 0]).unsqueeze(2)
    order = logs.mean(0).topk(min(4, values.size(2))).indices.expand(len(values), -1, -1)
    likeliest = logs.gather(2, order)
    return likeliest[..., :1] - likeliest[..., 1:]


def _places(scores: Tensor, query: Tensor, size: int) -> Tensor:
    order = scores.argsort(descending=True, stable=True)
    return ranks(order[query[order].argsort(stable=True)], query, size).double()


def flip_risk(task: Task, answers: Answers) -> Tensor:
    """``[items]``. Each lead is taken as normal over seeds. Values without a tolerance give the mean difference."""
    if task.is_continuous:
        spread, tolerance = _spread(answers.values.double(), answers.columns)[:, 0], task.decision.tolerance
        if tolerance is None:
            return 2 * spread / math.sqrt(math.pi)
        return 2 * torch.special.ndtr(-tolerance / (spread * math.sqrt(2)))
    leads = _leads(task, answers)
    mean, part = leads.mean(0).abs(), answers.columns * (not task.has_queries)
    is_close = mean <= _spread(leads, part) * 2  # far from the boundary, leads spread more and matter less
    distances = mean / _spread(leads, part, is_close.double() + _LEAST)
    # Leads are not quite normal, so all spreads take one factor, at which the risks add up to the flips that were seen.
    seen = fmean(int(((one - other).abs() > 0).sum()) for one, other in combinations(answers.decided, 2))
    expected = _chance_to_differ(distances, len(leads)).nansum()
    wanted, power = expected * (seen + _PRIOR_FLIPS) / (expected + _PRIOR_FLIPS), 0.0
    for step in range(10):
        power += 2.0**-step * (1 if _chance_to_differ(distances * 2**power, len(leads)).nansum() > wanted else -1)
    return _chance_to_differ(distances * 2**power, len(leads))


def _chance_to_differ(distances: Tensor, num_seeds: int) -> Tensor:
    """From ``[items, rivals]`` leads in spreads. A lead's mean is uncertain, but the same for both further seeds."""
    certainty = math.sqrt(num_seeds / (num_seeds + 1))
    lost = torch.special.ndtr(-distances * certainty)
    odds = lost / (1 - lost)
    chances = torch.cat([torch.ones_like(odds[:, :1]), odds], 1) / (1 + odds.sum(1, keepdim=True))
    return certainty * (1 - chances.square().sum(1))
