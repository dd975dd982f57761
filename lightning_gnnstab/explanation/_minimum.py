"""The fewest edge changes outside the explanation that change the predicted class."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..numerics import pointers
from ._engine import Draw, run
from ._insertion import non_edges, with_candidates
from ._sampling import combinations, enumerated
from ._subjects import Subjects


@dataclass(frozen=True)
class MinimumPerturbation:
    """One value for each explanation; higher is better."""

    changes: Tensor
    """The smallest number found; infinity if no flip was found."""
    lower_bound: Tensor
    """Every smaller number was ruled out; infinity if no flip exists."""

    @property
    def status(self) -> list[str]:
        """``"exact"``, ``"upper bound"`` or ``"no flip found"``."""
        return [
            "no flip found" if not math.isfinite(found) else "exact" if found == bound else "upper bound"
            for found, bound in zip(self.changes.tolist(), self.lower_bound.tolist(), strict=True)
        ]


def _free(subjects: Subjects) -> Tensor:
    return (subjects.field | subjects.absent) & ~subjects.explained


def every_subset(size: int, subjects: Subjects, window: range) -> Draw:
    """A sampler of all ways to change ``size`` edges outside the explanation."""
    pool = _free(subjects)
    m = subjects.units.count(pool)
    ways = combinations(m, torch.full_like(m, size))
    samples = torch.arange(window.start, window.stop, device=m.device)
    return Draw(enumerated(subjects, pool, torch.full_like(m, size), ways, window), samples < ways.unsqueeze(1))


def _margins(subjects: Subjects, size: int, count: int) -> Tensor:
    margin = run(subjects, partial(every_subset, size), count).margin
    return margin.masked_fill(margin.isnan(), math.inf)


def _greedy(subjects: Subjects, max_steps: int) -> Tensor:
    """Each step makes the one change that lowers the class's lead most."""
    found = torch.full_like(subjects.confidence, math.inf)
    searching = torch.arange(len(subjects), device=found.device)
    for step in range(1, max_steps + 1):
        pool = _free(subjects)
        m = subjects.units.count(pool)
        margin, best = _margins(subjects, 1, int(m.max())).min(1)
        found[searching[margin == -math.inf]] = step
        going_on = (margin.isfinite() & (m > 1)).nonzero().flatten()
        if not len(going_on):
            break
        changed = torch.zeros_like(pool)
        changed[pool.nonzero().flatten()[(pointers(m)[:-1] + best)[going_on]]] = True
        subjects = replace(subjects, explained=subjects.explained | changed, absent=subjects.absent ^ changed)
        subjects, searching = subjects.select(going_on), searching[going_on]
    return found


def search(
    subjects: Subjects, budget: int, max_steps: int, insertions: bool, edge_fill: Mapping[str, Any] | None
) -> MinimumPerturbation:
    if insertions:
        subjects = with_candidates(subjects, non_edges(subjects, subjects.nodes_of(subjects.explained)), edge_fill)
    logits, m = subjects.graphs.graph["_logits"], subjects.units.count(_free(subjects))
    broken = logits.isnan().flatten(1).any(1)
    changes = torch.full_like(subjects.confidence, math.inf)
    changes[(logits.argmax(-1) != subjects.classes).any(1)] = 0  # the label is not predicted to begin with
    bound = changes.clamp(max=1)
    spent, size = torch.zeros_like(m), 1
    while True:
        ways = combinations(m, torch.full_like(m, size))
        spent += ways
        chosen = (changes.isinf() & ~broken & (ways > 0) & (spent <= budget)).nonzero().flatten()
        if not len(chosen):
            break
        flipped = _margins(subjects.select(chosen), size, int(ways[chosen].max())).amin(1) == -math.inf
        changes[chosen[flipped]] = size
        bound[chosen[~flipped]] = size + 1
        size += 1
    bound[bound > m] = math.inf
    chosen = (changes.isinf() & bound.isfinite() & ~broken).nonzero().flatten()
    if len(chosen):
        changes[chosen] = _greedy(subjects.select(chosen), max_steps)
    return MinimumPerturbation(changes.masked_fill(broken, math.nan), bound.masked_fill(broken, math.nan))
