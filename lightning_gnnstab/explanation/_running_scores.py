"""The mean scores of several explainers over the batches of an epoch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ._drawing import Chosen, Draughtsman, keep_extremes
from ._explain import explained_by_each
from ._metrics import MeanScore
from .engine import forward_pass
from .explainers import ReadyExplainer
from .scores import Scorer


class RunningScores:
    """``metrics[explainer][score]`` sums over ranks. ``drawings[explainer]`` are the worst and best so far."""

    def __init__(self, explainers: Iterable[str], scorer: Scorer, device: torch.device) -> None:
        self._scorer = scorer
        self.metrics = {each: {name: MeanScore(name).to(device) for name in scorer.names} for each in explainers}
        self.drawings: dict[str, list[Chosen]] = defaultdict(list)

    def add(
        self, model: nn.Module, explainers: Mapping[str, ReadyExplainer], data: Any, index: Tensor | None, draw: bool
    ) -> None:
        scorer, options = self._scorer, self._scorer.options
        with forward_pass(model, data, options.adapter, seed=options.seed, chunk_size=options.chunk_size) as forward:
            for explained in explained_by_each(explainers, forward.at_rows(index), scorer):
                for name, batch in explained.items():
                    measured = scorer.measure(batch)
                    for score, values in measured.items():
                        self.metrics[name][score].update(values)
                    if draw:
                        draughtsman = Draughtsman(forward, torch.arange(len(forward)), options.truth_key)
                        found = draughtsman.extremes(batch, scorer.names[0], measured[scorer.names[0]])
                        self.drawings[name] = keep_extremes(self.drawings[name] + found, scorer.names[0])
