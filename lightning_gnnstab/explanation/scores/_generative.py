"""DSE (Wu et al. 2022): the class's probability after a generator has filled the explanation up to a whole graph."""

import math

import torch
from torch import Tensor

from ...numerics import derive, positions
from ..engine import ExplainedBatch, Outcomes, free_units
from ..masks import field_sizes, non_edges, with_candidates
from ..ood import EdgeGenerator
from ._options import ScoreOptions
from ._score import Score, Setting


class DSE(Score):
    """Each fill keeps the explanation, and draws edges in proportion to their odds up to the original count."""

    label, num_samples = "DSE", 10
    takes = (*Score.takes, "generator", "edge_fill")

    def _check(self, options: ScoreOptions) -> None:
        if options.generator is None:
            raise ValueError("The score 'dse' needs `generator=fit_generator(train_graphs)`.")

    def _why_not(self, setting: Setting, options: ScoreOptions) -> str | None:
        return setting.why_no_insertions()

    def _inserts(self, options: ScoreOptions) -> bool:
        return True

    def _prepare(self, batch: ExplainedBatch, options: ScoreOptions) -> ExplainedBatch:
        return with_candidates(batch, non_edges(batch, torch.zeros_like(batch.graphs.field_nodes)), options.edge_fill)

    def _preparation_costs(self, batch: ExplainedBatch) -> Tensor:
        return field_sizes(batch) ** 2 // 4 + 1

    def sample(self, batch: ExplainedBatch, samples: range, options: ScoreOptions) -> Tensor:
        generator, units, present, pool = options.generator, batch.edges, batch.in_field, free_units(batch)
        if not isinstance(generator, EdgeGenerator):
            raise TypeError(f"`generator` must come from `fit_generator`; got {type(generator).__name__}.")
        generator.to(batch.graphs.device)
        z, _ = generator._encode(batch.graphs, units.ends[:, batch.explanation & present], units.ends[:, present])
        # The highest logits after Gumbel noise are a draw without replacement, in proportion to the odds.
        gumbel = -(-batch.uniform(derive("fill", options.seed), samples).log()).log()
        order = (generator._decode(z, units.ends) + gumbel).masked_fill(~pool, -math.inf).argsort(1, descending=True)
        order = order.gather(1, units.graph[order].argsort(dim=1, stable=True))
        wanted = positions(units.graph, len(batch)) < units.count(present & pool)[units.graph]
        chosen = torch.zeros_like(order, dtype=torch.bool).scatter_(1, order, wanted.expand_as(order))
        return (chosen == batch.absent) & pool

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        return outcomes.confidence.mean(1)
