"""The scores that compare an explanation with the true edges, and run no model."""

import torch
from torch import Tensor

from ..engine import ExplainedBatch, Outcomes
from ._options import ScoreOptions
from ._score import Score


class Recall(Score):
    """The share of the true edges that are in the explanation."""

    label, num_samples, takes, skips_nan = "Recall", 0, ("truth_key",), True

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        truth, count = batch.truth(options.truth_key), batch.units.count
        return count(batch.explanation & truth) / count(truth)


class Precision(Recall):
    """The share of the explanation's edges that are true."""

    label = "Precision"

    def reduce(self, batch: ExplainedBatch, outcomes: Outcomes, options: ScoreOptions) -> Tensor:
        truth, count = batch.truth(options.truth_key), batch.units.count
        share = count(batch.explanation & truth) / count(batch.explanation & batch.in_field)
        return share.where(count(truth) > 0, torch.nan)
