"""The one loop that computes any score, and its baseline of random explanations."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ..._checks import check_tensor
from ...numerics import Chunker, joined
from ..engine import ExplainedBatch, ForwardPass, Perturbations, evaluate
from ..masks import On, random_like
from ._options import ScoreOptions, warn_unused
from ._registry import SCORE_REGISTRY, SCORES, find_score
from ._score import Setting

RANDOM_DRAWS = 5


class Scorer:
    """Some scores of the registry, with the options of one call."""

    def __init__(self, names: Sequence[str], options: ScoreOptions | None, inserts: bool = False) -> None:
        self.options, self.scores = options or ScoreOptions(), {name: find_score(name) for name in names}
        self.inserts = inserts or any(score._inserts(self.options) for score in self.scores.values())
        extras = [key for score in self.scores.values() for key in score._by_products if key not in SCORE_REGISTRY]
        self.names = [*self.scores, *extras]

    def checked(self, *also_used: str, pending: str | None = None) -> Self:
        """Raise for an option that a score lacks, and warn of each that neither a score nor the caller uses.

        What the ``pending`` score needs is made later.
        """
        used = {"adapter", "chunk_size", "device", "on", *also_used}
        if self.options.top_k == "truth" or any([s._reads_explanation for s in self.scores.values()] or [True]):
            used.add("top_k")
        for name, score in self.scores.items():
            used.update(score._takes(self.options))
            if name != pending:
                score._check(self.options)
        used |= {"truth_key"} if self.options.top_k == "truth" else set()
        used -= set() if self.inserts else {"edge_fill"}
        warn_unused(self.options, used, f"it has no effect on {' or '.join(self.scores) or 'the score'} here")
        return self

    def check_for(self, forward: ForwardPass, on: On) -> None:
        """Once the mask and the model are known, and before any explainer runs."""
        setting = Setting.of(forward, on, self.options)
        for name, score in self.scores.items():
            if why := score._why_not(setting, self.options):
                raise ValueError(f"The score {name!r} does not apply: {why}.")
        if any(score.num_samples for score in self.scores.values()):
            setting.check(self.options)

    def columns(self, name: str, batch: ExplainedBatch) -> dict[str, Tensor]:
        """One score under the key ``score``, with whatever else its reduction gives."""
        return joined(batch.giving_way(partial(self._columns, name)))

    def _columns(self, name: str, batch: ExplainedBatch) -> dict[str, Tensor]:
        score = self.scores[name]
        options = ScoreOptions(**{option: getattr(self.options, option) for option in score._takes(self.options)})
        batch = batch.perturbed_by(options._perturbing(batch.on), options.donors) if score.num_samples else batch
        num_samples = score._count(batch, options)
        ood, costs = score._ood_loss(options), score._preparation_costs(batch)
        is_fixed = name in SCORES and not score._inserts(options)
        sampling = (name, options.ratio, options.protect, options.drop) if is_fixed else None

        def sampler(group: ExplainedBatch, samples: range) -> Tensor | Perturbations:
            return score.sample(group, samples, options)

        def measured(run: slice) -> dict[str, Tensor]:
            part = score._prepare(batch.part(run), options)
            outcomes = evaluate(part, sampler, num_samples, ood, options.drop_isolated, self.options.seed, sampling)
            reduced = score.reduce(part, outcomes, options)
            found = reduced if isinstance(reduced, dict) else {"score": reduced}
            check_tensor(f"{type(score).__name__}.reduce", found.get("score"), (len(part),), "one value a graph")
            return found

        if costs is None:
            return measured(slice(0, len(batch)))
        return joined(Chunker(batch.caller.chunk_size).map(measured, costs))

    def measure(self, batch: ExplainedBatch) -> dict[str, Tensor]:
        """Each score of each explanation. ``oar`` brings ``oar_ess`` with it, and ``simoar`` at no cost."""
        found: dict[str, Tensor] = {}
        for name, score in sorted(self.scores.items(), key=lambda entry: not entry[1]._by_products):
            if name not in found:
                columns = self.columns(name, batch)
                found |= {key: columns[column] for key, column in ({name: "score"} | score._by_products).items()}
        return {name: found[name] for name in self.names}

    def baseline(self, batch: ExplainedBatch, draws: int = RANDOM_DRAWS) -> dict[str, Tensor]:
        """The mean scores of random explanations of the same size, on the same random numbers."""
        found = [self.measure(random_like(batch, self.options.seed, draw)) for draw in range(draws)]
        return {name: torch.stack([scores[name] for scores in found]).mean(0) for name in found[0]}

    def lifts(self, own: dict[str, Tensor], baseline: dict[str, Tensor]) -> dict[str, Tensor]:
        """Signed so that higher is better."""
        signs = {name: 1 if score.higher_is_better else -1 for name, score in self.scores.items()}
        return {name: sign * (own[name] - baseline[name]) for name, sign in signs.items()}

    def measure_lift(self, batch: ExplainedBatch, draws: int = RANDOM_DRAWS) -> dict[str, Tensor]:
        return self.lifts(self.measure(batch), self.baseline(batch, draws))
