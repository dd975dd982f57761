"""A model, a batch and a mask: the arguments that every score takes, and the one way from them to its values."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ...numerics import joined
from ..engine import ExplainedBatch, ForwardPass, forward_pass
from ..masks import On, choose
from ..scores import ScoreOptions, Scorer
from ._arguments import Index, batch_for, likely_level
from ._user_masks import Mask, one_mask, read_given

Columns = dict[str, Tensor]


@dataclass(frozen=True)
class Question:
    model: nn.Module
    batch: Any
    edge_mask: Mask | None
    node_mask: Mask | None
    feature_mask: Mask | None
    index: Index

    def score(self, name: str, options: ScoreOptions | None) -> Tensor:
        return self.answer(Scorer([name], options).checked())[name]

    def answer(
        self,
        scorer: Scorer,
        measure: Callable[[ExplainedBatch], Columns] | None = None,
        check: Callable[[ForwardPass, On], None] | None = None,
    ) -> Columns:
        """``measure`` every explanation after a ``check``, by default the scorer's. With none, columns are empty."""
        name, given = one_mask(edge_mask=self.edge_mask, node_mask=self.node_mask, feature_mask=self.feature_mask)
        model, batch = self.model, batch_for(self.model, self.batch)
        options, level = scorer.options, likely_level(self.index)
        with forward_pass(
            model, batch, options.adapter, level, seed=options.seed, chunk_size=options.chunk_size
        ) as forward:
            mask = read_given(name, given, self.index, forward, options.top_k)
            (check or scorer.check_for)(forward, mask.layout.on)
            parts = [
                (measure or scorer.measure)(choose(part, mask(part), options.top_k, options.truth_key))
                for part in forward.batches(options.target, inserting=scorer.inserts, on=mask.layout.on)
            ]
            return joined(parts) if parts else defaultdict(lambda: forward.raw.new_empty(0))
