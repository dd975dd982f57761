"""Judging a score against explanations whose quality is known."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from ..._checks import check_choice, check_share
from ...data import Stage
from ...model import ModelAdapter
from ...numerics import Estimate, derive
from ...predictions import AnyModel, Device
from ..engine import ExplainedBatch, ExplainedClass
from ..explainers import BatchedExplainer
from ..masks import On, Perturb
from ..ood import EdgeGenerator
from ..scores import OOD, EdgeFill, Protect, Ratio, ScoreOptions, Weighting, direction, takes_options
from ._comparison import compare_explainers
from ._table import ExplainerTable


def rank_consistency(table: ExplainerTable, score: str, reference: str = "recall") -> float:
    """The share of pairs of explainers that ``score`` puts in the order of ``reference``; chance is 0.5.

    This is ``(Kendall's tau + 1) / 2`` over the mean values, a tie counting half. The random row and those of
    a consensus are left out.

    Args:
        table: From ``compare_explainers``, with at least two explainers.
        score: The column to judge.
        reference: The column to trust.

    Returns:
        A share from 0 to 1; NaN if a mean is.
    """
    for name in (score, reference):
        check_choice("score", name, table.scores)
    means = [
        [direction(name) * table.estimate(explainer, name).mean for name in (score, reference)]
        for explainer in table.explainers
    ]
    if len(means) < 2:
        raise ValueError(f"`table` must compare at least two explainers; it has {len(means)}.")
    products = torch.tensor([(a[0] - b[0]) * (a[1] - b[1]) for a, b in combinations(means, 2)], dtype=torch.float64)
    return float((products.sign().where(~products.isnan(), products).mean() + 1) / 2)


class FakeExplainer(BatchedExplainer):
    """Explanations of the truth's size, a given share of whose units are true."""

    def __init__(self, share: float, connected: bool, truth_key: str) -> None:
        super().__init__()
        self.share, self.connected, self.truth_key = share, connected, truth_key

    def _attribute(self, batch: ExplainedBatch, seed: int) -> Tensor:
        units, truth = batch.units, batch.truth(self.truth_key)
        size, ties = units.count(truth), batch.hashes(derive("ladder", seed))
        true = (size * self.share).round().long()
        chosen = torch.zeros_like(truth)
        for pool, count in ((truth, true), (batch.in_field & ~truth, size - true)):
            if not self.connected:
                chosen |= units.top(torch.zeros_like(ties), ties, pool, count)
                continue
            for step in range(int(count.max())):  # grow by an adjoining unit wherever there is one
                chosen |= units.top(_adjoining(batch, chosen).long(), ties, pool & ~chosen, (step < count).long())
        return units.by_element(chosen)


def _adjoining(batch: ExplainedBatch, chosen: Tensor) -> Tensor:
    ends = batch.edges.ends
    edges = batch.nodes_of(chosen)[ends].any(0)
    return edges if batch.on == "edges" else torch.zeros_like(chosen).index_fill_(0, ends[:, edges].flatten(), True)


@takes_options(tolerates=lambda name, given: name == "train_graphs")
def recall_ladder(
    model: AnyModel,
    data: Any,
    *,
    scores: Sequence[str] = ("simoar",),
    connected: bool = False,
    steps: Sequence[float] = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
    max_explanations: int | None = 256,
    stage: Stage = "test",
    ood: OOD | None = None,
    weighting: Weighting = "inverse",
    num_samples: int | None = None,
    ratio: Ratio = 0.1,
    seed: int = 0,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    protect: Protect = "edges",
    drop_isolated: bool = False,
    insert_ratio: float = 0.0,
    edge_fill: EdgeFill = None,
    generator: EdgeGenerator | None = None,
    drop: float = 0.1,
    on: On = "edges",
    perturb: Perturb | None = None,
    donors: Any = None,
    options: ScoreOptions | None = None,
    device: Device = None,
) -> dict[str, dict[float, Estimate]]:
    """Score fake explanations with a rising share of true units. A good score improves at every step.

    The fakes are as large as the truth, and graphs without true units are left out.

    Args:
        model: Of graphs, nodes or links. It is left as it was.
        data: A graph, a data set, a list, a loader or a data module, with true units.
        scores: Names from ``SCORES`` or ``register_score``.
        connected: Grow each fake from adjoining edges or nodes, as far as the graph allows; or else scatter it.
        steps: The shares of true units.
        max_explanations, stage: As for ``compare_explainers``.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        ``ladder[score][step]``: the mean score, with its 95% interval.
    """
    if connected and on not in ("edges", "nodes"):
        raise ValueError(f"`connected` needs edges or nodes; {on} do not adjoin.")
    for step in steps:
        check_share("steps", step, allow_zero=True)
    fakes = {str(step): FakeExplainer(step, connected, truth_key) for step in steps}
    sample: dict[str, Any] = {"stage": stage, "max_explanations": max_explanations, "num_random": 1}
    table = compare_explainers(
        model, data, fakes, scores=scores, top_k="truth", consensus=False, options=options, **sample
    )
    return {score: {step: table.estimate(str(step), score) for step in steps} for score in table.scores}
