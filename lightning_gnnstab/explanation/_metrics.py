"""The mean scores as torchmetrics Metrics. The model is passed to ``update`` and never held."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from ..numerics import SummedMetric
from ._functional import RANDOM_DRAWS, Index, Mask, named_score
from ._scores import NEED_TRUTH, check_scores, direction
from ._settings import OOD, Options, Ratio, Settings


class MeanScore(SummedMetric):
    """The mean of one score. Where a graph has no true edges, its recall and precision are left out."""

    total: Tensor
    count: Tensor

    def __init__(self, score: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._score = score
        self._add_sum("total", real=True)
        self._add_sum("count")

    def update(self, values: Tensor) -> None:
        values = values[~values.isnan()] if self._score in NEED_TRUTH else values
        self._accumulate("total", values.sum(dtype=self.total.dtype))
        self._accumulate("count", torch.tensor(len(values), device=values.device))

    def compute(self) -> Tensor:
        mean = (self.total / self.count).to(torch.get_default_dtype())
        if mean.isnan():
            none = "no graph had true edges" if self._score in NEED_TRUTH else "no explanation was seen"
            warnings.warn(f"{self._score} is NaN: {'the model returned NaN' if self.count else none}.", stacklevel=2)
        return mean


class ExplanationMetric(MeanScore):
    """The mean of any score in ``SCORES``.

    Args:
        score: Its name, such as ``"fidelity_plus"``.
        lift: Give the score's lift over random explanations instead.
        kwargs: The options of ``score_explanations``, ``generator`` for ``"dse"``, and those of any Metric.
    """

    def __init__(self, score: str, *, lift: bool = False, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name) for name in Options.__optional_keys__ & kwargs.keys()}
        super().__init__(score, **kwargs)
        # A plain object, so that an OOD model stays out of the parameters of a module that holds this metric.
        self._settings = Settings.of(options)
        check_scores([score], self._settings)
        self._random_draws = RANDOM_DRAWS if lift else 0
        vars(self)["higher_is_better"] = lift or direction(score) > 0
        self._configure(score, lift, self._settings, id(self._settings.ood))

    def update(self, model: nn.Module, batch: Data, edge_mask: Mask, index: Index = None) -> None:  # type: ignore[override]
        """Score the explanations; the arguments are those of ``score_explanations``."""
        super().update(named_score(model, batch, edge_mask, index, self._settings, self._score, self._random_draws))


class SimOARMetric(ExplanationMetric):
    """The mean change of the predicted class's probability when edges outside the explanation are deleted.

    0 means unmoved, and higher is better. The arguments are those of ``score_explanations``.
    """

    def __init__(self, num_samples: int = 20, ratio: Ratio = 0.1, seed: int = 0, **kwargs: Any) -> None:
        super().__init__("simoar", num_samples=num_samples, ratio=ratio, seed=seed, **kwargs)


class OARMetric(ExplanationMetric):
    """As :class:`SimOARMetric`, with each perturbed graph weighted by how realistic ``ood`` finds it."""

    def __init__(self, ood: OOD, num_samples: int = 20, ratio: Ratio = 0.1, seed: int = 0, **kwargs: Any) -> None:
        super().__init__("oar", ood=ood, num_samples=num_samples, ratio=ratio, seed=seed, **kwargs)
