"""SimOAR and OAR: keep the explanation, perturb the rest, and see how far the prediction moves."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..graph import Graphs
from ..numerics import derive
from ._engine import Draw, Loss, run
from ._insertion import non_edges, with_candidates
from ._ood import OODScorer
from ._sampling import balanced, blocks_per_round, combinations, enumerated, per_graph, standard_error
from ._selection import share_of
from ._settings import OOD, Settings
from ._subjects import Subjects


@dataclass(frozen=True)
class ExplanationScores:
    """One value for each explanation."""

    score: Tensor
    """The mean change of the class's probability: 0 is unmoved, and higher is better."""
    confidence: Tensor
    """The mean probability itself: ``score`` plus that on the intact graph."""
    stderr: Tensor
    """Of ``score``; twice it gives about a 95% interval. 0 where every perturbation was tried."""
    simoar: Tensor
    """``score`` with equal weights on the same samples."""
    ess: Tensor
    """The effective sample size, out of ``num_samples``. Near that, the weights do not matter."""


class _Design:
    """How many of which edges each graph loses and gains."""

    def __init__(self, subjects: Subjects, settings: Settings) -> None:
        self.subjects, self.settings = subjects, settings
        protected = subjects.explained
        if settings.protect == "induced":
            protected = subjects.nodes_of(protected)[subjects.units.ends].all(0)
        self.pool = subjects.field & ~protected
        self.edges, self.m = subjects.units.count(subjects.field), subjects.units.count(self.pool)
        self.ranged = isinstance(settings.ratio, tuple)
        most = max(settings.ratio) if isinstance(settings.ratio, tuple) else settings.ratio
        self.n = torch.minimum(share_of(self.edges, most), self.m) * (most > 0)
        self.ways = combinations(self.m, self.n)
        self.exact = self.m == 0 if self.ranged else self.ways <= settings.num_samples
        self.exact &= subjects.units.count(subjects.absent) == 0

    def draw(self, window: range) -> Draw:
        subjects, settings, n = self.subjects, self.settings, self.n * ~self.exact
        if isinstance(settings.ratio, tuple):
            low, high = settings.ratio
            ratios = low + (high - low) * per_graph(subjects, derive("ratio", settings.seed), window)
            n = torch.minimum(share_of(self.edges.unsqueeze(1), ratios), self.m.unsqueeze(1))
        toggle = balanced(subjects, self.pool, n, derive("delete", settings.seed), window)
        toggle |= enumerated(subjects, self.pool, self.n, self.ways * self.exact, window)
        if settings.insert_ratio:
            gained = torch.minimum(share_of(self.edges, settings.insert_ratio), subjects.units.count(subjects.absent))
            toggle |= balanced(subjects, subjects.absent, gained, derive("insert", settings.seed), window)
        return Draw(toggle, self.valid(window))

    def valid(self, window: range) -> Tensor:
        samples = torch.arange(window.start, window.stop, device=self.m.device)
        return (samples < self.ways.unsqueeze(1)) | ~self.exact.unsqueeze(1)

    def error(self, residuals: Tensor) -> Tensor:
        blocks = torch.ones_like(self.m) if self.ranged else blocks_per_round(self.m, self.n)
        error = standard_error(residuals, blocks)
        if not self.ranged and not self.settings.insert_ratio:  # single edges, drawn without replacement
            unseen = (1 - residuals.size(1) / self.m).clamp(min=0).sqrt()
            error = error.where(self.n != 1, error * unseen)
        return error.where(~self.exact, residuals.sum(1) * 0).abs()


def _checked(ood: OOD, graphs: Graphs) -> Tensor:
    loss = ood(graphs.to_data())
    if not isinstance(loss, Tensor) or loss.numel() != len(graphs):
        came = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise ValueError(f"`ood` must return one loss for each graph: expected shape [{len(graphs)}], got {came}.")
    if not bool(((loss > 0) & loss.isfinite()).all()):
        raise ValueError(f"`ood` must return positive, finite losses, since weights are 1 / loss; got {loss.min()}.")
    return loss.detach().flatten().to(graphs.device)


def _loss(settings: Settings) -> Loss | None:
    if isinstance(settings.ood, OODScorer):
        compute = partial(settings.ood._weighting_loss, calibrated=settings.weighting == "calibrated")
        return Loss(compute, {"x"}, chunks=4)  # it is far narrower than most models
    if settings.weighting == "calibrated":
        raise ValueError("`weighting='calibrated'` needs an `ood` from `fit_ood`, which holds the calibration.")
    return None if settings.ood is None else Loss(partial(_checked, settings.ood))


def robustness(subjects: Subjects, settings: Settings) -> ExplanationScores:
    samples = settings.num_samples
    if settings.insert_ratio:
        wanted = share_of(subjects.units.count(subjects.field), settings.insert_ratio) * samples
        pairs = non_edges(subjects, subjects.nodes_of(subjects.explained), wanted, derive("pairs", settings.seed))
        subjects = with_candidates(subjects, pairs, settings.edge_fill)
    design = _Design(subjects, settings)

    def sampler(group: Subjects, window: range) -> Draw:
        return (design if group is subjects else _Design(group, settings)).draw(window)

    outcomes = run(subjects, sampler, samples, _loss(settings), settings.drop_isolated)
    valid, intact = design.valid(range(samples)), subjects.confidence
    change = (outcomes.confidence - intact.unsqueeze(1)).where(valid, 0)
    if not settings.drop_isolated:  # with nothing to perturb, what remains is rounding
        change = change * ~(design.exact & (design.n == 0)).unsqueeze(1)
    weights = outcomes.loss.reciprocal().where(valid, 0)
    weights = weights / weights.sum(1, keepdim=True)
    score, count = (weights * change).sum(1), valid.sum(1)
    stderr = design.error(weights * (change - score.unsqueeze(1)))
    ess = samples / (count * weights.square().sum(1))
    return ExplanationScores(score, score + intact, stderr, change.sum(1) / count, ess)
