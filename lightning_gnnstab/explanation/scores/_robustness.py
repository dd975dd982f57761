"""SimOAR and OAR: keep the explanation, perturb the rest, and see how far the prediction moves."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from ..._frames import Tabular, frame_of
from ...graph import Graphs
from ...numerics import derive
from ..engine import (
    ExplainedBatch,
    OODLoss,
    Outcomes,
    Perturbations,
    balanced,
    blocks_per_round,
    donor_ways,
    enumerated,
    num_subsets,
    numbers_of,
    standard_error,
    uniform_by_graph,
)
from ..masks import non_edges, share_of, with_candidates
from ..ood import OODScorer
from ._options import ScoreOptions
from ._score import Score, Setting

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class ExplanationScores(Tabular):
    """What ``score_explanations`` found. Each field is ``[explanations]``.

    Attributes:
        score: The mean change of the class's probability, or in regression minus the mean absolute change of the
            output. 0 is unmoved, and higher is better.
        confidence: The mean probability itself: ``score`` plus that on the intact graph.
        stderr: Of ``score``; twice it gives about a 95% interval. 0 where every perturbation was tried.
        simoar: ``score`` with equal weights on the same samples.
        ess: The effective sample size, out of ``num_samples``. Near that, the weights do not matter.
    """

    score: Tensor
    confidence: Tensor
    stderr: Tensor
    simoar: Tensor
    ess: Tensor

    def to_frame(self) -> "pd.DataFrame":
        """The scores as a table.

        Returns:
            A row for each explanation, and a column for each field.
        """
        return frame_of(vars(self))

    def _caption(self) -> str:
        return f"{len(self.score):,} explanations"


class _SamplingPlan:
    """In each graph ``n`` of the pool's ``m`` units change. It is ``exact`` if all ``ways`` to do so are tried.

    With donors, a subset of units has ``repeats`` ways.
    """

    def __init__(self, batch: ExplainedBatch, options: ScoreOptions, num_samples: int) -> None:
        self.batch, self.options = batch, options
        protected = batch.explanation
        if options.protect == "induced" and batch.on == "edges":
            protected = protected | batch.nodes_of(protected)[batch.edges.ends].all(0)
        self.pool = batch.changeable(batch.in_field & ~protected)
        self.units, self.m = batch.units.count(batch.in_field), batch.units.count(self.pool)
        self.ranged = isinstance(options.ratio, tuple)
        most = max(options.ratio) if isinstance(options.ratio, tuple) else options.ratio
        self.n = torch.minimum(share_of(self.units, most), self.m) * (most > 0)
        self.repeats = donor_ways(batch, self.n)
        self.ways = num_subsets(self.m, self.n) * self.repeats
        self.exact = self.m == 0 if self.ranged else self.ways <= num_samples
        self.exact &= batch.units.count(batch.absent) == 0

    def draw(self, samples: range) -> Perturbations:
        batch, options, n = self.batch, self.options, self.n * ~self.exact
        if isinstance(options.ratio, tuple):
            low, high = options.ratio
            ratios = low + (high - low) * uniform_by_graph(batch, derive("ratio", options.seed), samples)
            n = torch.minimum(share_of(self.units.unsqueeze(1), ratios), self.m.unsqueeze(1))
        changed = balanced(batch, self.pool, n, derive("delete", options.seed), samples)
        changed |= enumerated(batch, self.pool, self.n, self.ways * self.exact, samples, self.repeats)
        if options.insert_ratio:
            gained = torch.minimum(share_of(self.units, options.insert_ratio), batch.units.count(batch.absent))
            changed |= balanced(batch, batch.absent, gained, derive("insert", options.seed), samples)
        if batch.perturb != "features":
            return Perturbations(changed, self.valid(samples))
        ways = numbers_of(samples, batch) % self.repeats.unsqueeze(1)
        return Perturbations(changed, self.valid(samples), ways.where(self.exact.unsqueeze(1), -1))

    def valid(self, samples: range) -> Tensor:
        return (numbers_of(samples, self.batch) < self.ways.unsqueeze(1)) | ~self.exact.unsqueeze(1)

    def error(self, residuals: Tensor) -> Tensor:
        blocks = torch.ones_like(self.m) if self.ranged else blocks_per_round(self.m, self.n)
        error = standard_error(residuals, blocks)
        if not self.ranged and not self.options.insert_ratio and self.batch.perturb != "features":
            # Single units are drawn without replacement.
            unseen = (1 - residuals.size(1) / self.m).clamp(min=0).sqrt()
            error = error.where(self.n != 1, error * unseen)
        return error.where(~self.exact, residuals.sum(1) * 0).abs()


def _users_loss(ood: Any, graphs: Graphs) -> Tensor:
    loss = ood(graphs.to_data())
    if not isinstance(loss, Tensor) or loss.numel() != len(graphs):
        came = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise ValueError(f"`ood` must return one loss for each graph: expected shape [{len(graphs)}], got {came}.")
    if not bool(((loss > 0) & loss.isfinite()).all()):
        raise ValueError(f"`ood` must return positive, finite losses, since weights are 1 / loss; got {loss.min()}.")
    return loss.detach().flatten().to(graphs.device)


class SimOAR(Score):
    """The mean of ``f(G')_c - f(G)_c`` over graphs ``G'`` that keep the explanation."""

    label, num_samples = "SimOAR", 20
    takes = (*Score.takes, "ratio", "protect", "insert_ratio", "edge_fill")

    def _why_not(self, setting: Setting, options: ScoreOptions) -> str | None:
        why = setting.why_no_insertions() if options.insert_ratio else None
        return why and f"{why}; leave `insert_ratio` out"

    def _inserts(self, options: ScoreOptions) -> bool:
        return options.insert_ratio > 0

    def _prepare(self, batch: ExplainedBatch, options: ScoreOptions) -> ExplainedBatch:
        if options.insert_ratio:
            each = share_of(batch.units.count(batch.in_field), options.insert_ratio)
            wanted, barred = each * (options.num_samples or self.num_samples), batch.nodes_of(batch.explanation)
            pairs = non_edges(batch, barred, wanted, derive("pairs", options.seed))
            batch = with_candidates(batch, pairs, options.edge_fill)
        return batch

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Perturbations:
        return _SamplingPlan(batch, options, options.num_samples or self.num_samples).draw(samples)

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> dict[str, Tensor]:
        num_samples, intact = outcomes.confidence.size(1), batch.confidence
        plan = _SamplingPlan(batch, options, num_samples)
        valid = outcomes.weight > 0
        change = (outcomes.confidence - intact.unsqueeze(1)).where(valid, 0)
        if not options.drop_isolated:  # with nothing to perturb, what remains is rounding
            change = change * ~(plan.exact & (plan.n == 0)).unsqueeze(1)
        weights = (outcomes.weight / outcomes.ood_loss).where(valid, 0)
        weights = weights / weights.sum(1, keepdim=True)
        score = (weights * change).sum(1)
        stderr = plan.error(weights * (change - score.unsqueeze(1)))
        ess = num_samples / (weights.square() / outcomes.weight).where(valid, 0).sum(1)
        return vars(ExplanationScores(score, score + intact, stderr, outcomes.mean(change), ess))


class OAR(SimOAR):
    """SimOAR with each ``G'`` weighted by how realistic it is."""

    label = "OAR"
    takes = (*SimOAR.takes, "ood", "weighting")
    _by_products: ClassVar[dict[str, str]] = {"simoar": "simoar", "oar_ess": "ess"}

    def _check(self, options: ScoreOptions) -> None:
        if options.weighting == "calibrated" and not isinstance(options.ood, OODScorer):
            raise ValueError("`weighting='calibrated'` needs an `ood` from `fit_ood`, which holds the calibration.")
        if options.ood is None:
            raise ValueError("The score 'oar' needs `ood=fit_ood(train_graphs)`; 'simoar' needs none.")

    def _why_not(self, setting: Setting, options: ScoreOptions) -> str | None:
        if isinstance(options.ood, OODScorer) and (why := setting.why_no_vgae()):
            return f"{why}. Leave `ood` out for SimOAR, or pass a callable of your own that can"
        return super()._why_not(setting, options)

    def _ood_loss(self, options: ScoreOptions) -> OODLoss:
        if not isinstance(options.ood, OODScorer):
            return OODLoss(partial(_users_loss, options.ood))
        compute = partial(options.ood._weighting_loss, calibrated=options.weighting == "calibrated")
        return OODLoss(compute, {"x"}, chunks=4)  # it is far narrower than most models
