"""Judging a score against explanations whose quality is known."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from .._checks import check_choice, check_share
from ..numerics import Estimate, derive
from ._compare import RANDOM, ExplainerTable, compare_explainers
from ._scores import direction
from ._settings import Options
from ._subjects import Subjects
from .explainers import BatchedExplainer


def rank_consistency(table: ExplainerTable, score: str, reference: str = "recall") -> float:
    """The share of pairs of explainers that ``score`` puts in the order of ``reference``; chance is 0.5.

    This is ``(Kendall's tau + 1) / 2`` over the mean values, a tie counting half. The random row is left out.
    """
    for name in (score, reference):
        check_choice("score", name, table.scores)
    means = [
        [direction(name) * table.estimate(explainer, name).mean for name in (score, reference)]
        for explainer in table.values
        if explainer != RANDOM
    ]
    if len(means) < 2:
        raise ValueError(f"`table` must compare at least two explainers; it has {len(means)}.")
    products = torch.tensor([(a[0] - b[0]) * (a[1] - b[1]) for a, b in combinations(means, 2)], dtype=torch.float64)
    return float((products.sign().where(~products.isnan(), products).mean() + 1) / 2)


class FakeExplainer(BatchedExplainer):
    """Explanations of the truth's size, a given share of whose edges are true."""

    def __init__(self, share: float, connected: bool, truth_key: str) -> None:
        super().__init__()
        self.share, self.connected, self.truth_key = share, connected, truth_key

    def _attribute(self, subjects: Subjects, seed: int) -> Tensor:
        units, truth = subjects.units, subjects.truth(self.truth_key)
        size, ties = units.count(truth), subjects.hashes(derive("ladder", seed))
        true = (size * self.share).round().long()
        chosen = torch.zeros_like(truth)
        for pool, count in ((truth, true), (subjects.field & ~truth, size - true)):
            if not self.connected:
                chosen |= units.top(torch.zeros_like(ties), ties, pool, count)
                continue
            for step in range(int(count.max())):  # grow by an adjoining edge wherever there is one
                adjoining = subjects.nodes_of(chosen)[units.ends].any(0)
                chosen |= units.top(adjoining.long(), ties, pool & ~chosen, (step < count).long())
        return chosen[units.of_edge]


def recall_ladder(
    model: nn.Module,
    data: Any,
    *,
    scores: Sequence[str] = ("simoar",),
    connected: bool = False,
    steps: Sequence[float] = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
    max_explanations: int | None = 256,
    **options: Unpack[Options],
) -> dict[str, dict[float, Estimate]]:
    """For each score, its mean on fake explanations with a rising share of true edges.

    A good score improves at every step. The fakes are as large as the truth, and scattered or, as far as
    the graph allows, ``connected``. The other arguments are those of ``compare_explainers``.
    """
    for step in steps:
        check_share("steps", step, allow_zero=True)
    options["top_k"] = "truth"
    fakes = {str(step): FakeExplainer(step, connected, options.get("truth_key", "edge_truth")) for step in steps}
    table = compare_explainers(
        model, data, fakes, scores=scores, max_explanations=max_explanations, num_random=1, **options
    )
    return {score: {step: table.estimate(str(step), score) for step in steps} for score in table.scores}
