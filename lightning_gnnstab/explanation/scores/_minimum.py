"""The fewest changes outside the explanation that change the predicted class."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._frames import Tabular, frame_of
from ...numerics import pointers
from ..engine import ExplainedBatch, evaluate, every_subset, free_units, num_subsets
from ..masks import non_edges, with_candidates
from ._score import Setting

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class MinimumPerturbation(Tabular):
    """What ``minimum_perturbation`` found: one value for each explanation; higher is better.

    Attributes:
        changes: The smallest number found; infinity if no flip was found.
        lower_bound: Every smaller number was ruled out; infinity if no flip exists.
    """

    changes: Tensor
    lower_bound: Tensor

    @property
    def status(self) -> list[str]:
        """For each explanation ``"exact"``, ``"upper bound"`` or ``"no flip found"``."""
        return [
            "no flip found" if not math.isfinite(found) else "exact" if found == bound else "upper bound"
            for found, bound in zip(self.changes.tolist(), self.lower_bound.tolist(), strict=True)
        ]

    def to_frame(self) -> "pd.DataFrame":
        """The result as a table.

        Returns:
            A row for each explanation, with ``changes``, ``lower_bound`` and ``status``.
        """
        return frame_of(vars(self) | {"status": self.status})

    def _caption(self) -> str:
        return f"{len(self.changes):,} explanations"


def _margins(batch: ExplainedBatch, size: int, count: int) -> Tensor:
    margin = evaluate(batch, partial(every_subset, size), count).margin
    return margin.masked_fill(margin.isnan(), math.inf)


def _greedy(batch: ExplainedBatch, max_steps: int) -> Tensor:
    """Each step makes the one change that lowers the class's lead most."""
    found = torch.full_like(batch.confidence, math.inf)
    searching = torch.arange(len(batch), device=found.device)
    for step in range(1, max_steps + 1):
        pool = free_units(batch)
        m = batch.units.count(pool)
        margin, best = _margins(batch, 1, int(m.max())).min(1)
        found[searching[margin == -math.inf]] = step
        going_on = (margin.isfinite() & (m > 1)).nonzero().flatten()
        if not len(going_on):
            break
        changed = torch.zeros_like(pool)
        changed[pool.nonzero().flatten()[(pointers(m)[:-1] + best)[going_on]]] = True
        batch = replace(batch, explanation=batch.explanation | changed, absent=batch.absent ^ changed)
        batch, searching = batch.select(going_on), searching[going_on]
    return found


def fewest_changes(
    batch: ExplainedBatch, budget: int, max_steps: int, insertions: bool, edge_fill: Mapping[str, Any] | None
) -> MinimumPerturbation:
    if insertions:
        batch = with_candidates(batch, non_edges(batch, batch.nodes_of(batch.explanation)), edge_fill)
    m = batch.units.count(free_units(batch))
    broken = batch.outputs.isnan().flatten(1).any(1)
    changes = torch.full_like(batch.confidence, math.inf)
    is_other_class = (batch.caller.task.decide(batch.outputs) != batch.decisions).any(1)  # with target="label"
    changes[is_other_class] = 0
    bound = changes.clamp(max=1)
    spent, size = torch.zeros_like(m), 1
    while True:
        ways = num_subsets(m, torch.full_like(m, size))
        spent += ways
        chosen = (changes.isinf() & ~broken & (ways > 0) & (spent <= budget)).nonzero().flatten()
        if not len(chosen):
            break
        flipped = _margins(batch.select(chosen), size, int(ways[chosen].max())).amin(1) == -math.inf
        changes[chosen[flipped]] = size
        bound[chosen[~flipped]] = size + 1
        size += 1
    bound[bound > m] = math.inf
    chosen = (changes.isinf() & bound.isfinite() & ~broken).nonzero().flatten()
    if len(chosen):
        changes[chosen] = _greedy(batch.select(chosen), max_steps)
    return MinimumPerturbation(changes.masked_fill(broken, math.nan), bound.masked_fill(broken, math.nan))


def check_search(setting: Setting, insertions: bool, tolerance: float | None) -> None:
    if setting.perturb == "features":
        raise ValueError(
            "`minimum_perturbation` deletes. Pass a mask of edges or nodes, and perturb='edges' or 'nodes'."
        )
    if not setting.predicts_classes and tolerance is None:
        raise ValueError(
            "`minimum_perturbation` needs to know when a value has changed: `ModelAdapter(tolerance=...)`."
        )
    if insertions and (why := setting.why_no_insertions()):
        raise ValueError(f"`insertions` does not apply: {why}.")
