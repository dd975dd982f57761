"""The scores that compare an explanation with the true units, and run no model."""

import torch
from torch import Tensor

from ...numerics import doubled_ranks, segment_sum
from ..engine import ExplainedBatch, Outcomes
from ._options import ScoreOptions
from ._score import Score


class Recall(Score):
    """The share of the true units that are in the explanation."""

    label, num_samples, takes, skips_nan = "Recall", 0, ("truth_key",), True

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        truth, count = batch.truth(options.truth_key), batch.units.count
        return count(batch.explanation & truth) / count(truth)


class Precision(Recall):
    """The share of the explanation's units that are true."""

    label = "Precision"

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        truth, count = batch.truth(options.truth_key), batch.units.count
        share = count(batch.explanation & truth) / count(batch.explanation & batch.in_field)
        return share.where(count(truth) > 0, torch.nan)


class AttributionAUROC(Recall):
    """The chance that a true unit is more important than a false one of its graph; a tie counts half.

    It reads the importances, and so does not depend on ``top_k``. Sanchez-Lengeling et al. 2020.
    """

    label, _reads_explanation = "Attribution AUROC", False

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        field, truth = batch.in_field, batch.truth(options.truth_key)
        graph, true, size = batch.units.graph[field], batch.units.count(truth), batch.units.count(field)
        ranks = doubled_ranks(batch.importance[field], graph, len(batch))
        wins = segment_sum(ranks * truth[field], graph, len(batch)) - true * true
        return wins / (2 * true * (size - true))
