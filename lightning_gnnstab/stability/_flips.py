"""What changed between a reference model and a new one."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import torch
from torch import Tensor

from ._functional import Options, count
from ._inputs import InputFormat
from ._measures import means
from ._metrics import _TallyMetric
from ._tally import Tally

_MEASURES: Sequence[str] = ("disagreement",)


def _pair(preds: Tensor, reference: Tensor) -> Tensor:
    if preds.shape != reference.shape:
        raise ValueError(f"`preds` has shape {list(preds.shape)}, but `reference` {list(reference.shape)}.")
    return torch.stack([reference, preds])


def _flips(total: Tally, labelled: bool) -> dict[str, Tensor]:
    churn = means(total, _MEASURES)["disagreement"]
    if not labelled:
        return {"churn": churn}
    alone = (total.both_right.diag() - total.both_right[0, 1]) / total.items
    negative, positive = alone.masked_fill(churn.isnan(), math.nan)
    return {"churn": churn, "negative_flips": negative, "positive_flips": positive}


def flips(
    preds: Tensor, reference: Tensor, target: Tensor | None = None, **options: Unpack[Options]
) -> dict[str, Tensor]:
    """``churn``, and with a target ``negative_flips`` and ``positive_flips``, as shares of all items.

    ``preds`` and ``reference`` are probabilities ``[items, classes]`` or labels ``[items]``. A negative
    flip is an item that the reference gets right and the new model wrong.

    >>> flips(torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 1, 1]), torch.tensor([0, 1, 1, 0]))
    {'churn': tensor(0.2500), 'negative_flips': tensor(0.2500), 'positive_flips': tensor(0.)}
    """
    total, _, _ = count(_pair(preds, reference), target, _MEASURES, InputFormat(**options))
    return _flips(total, target is not None)


class FlipMetrics(_TallyMetric):
    """:func:`flips` as a Metric, with the options of ``StabilityMetrics``."""

    def __init__(
        self,
        *,
        from_logits: bool = False,
        multilabel: bool | None = None,
        ignore_index: int | None = -100,
        **kwargs: Any,
    ) -> None:
        super().__init__(_MEASURES, InputFormat(from_logits, multilabel, ignore_index), **kwargs)
        self._configure("flips", self._form)

    def update(self, preds: Tensor, reference: Tensor, target: Tensor | None = None) -> None:  # type: ignore[override]
        super().update(_pair(preds, reference), target)

    def compute(self) -> dict[str, Tensor]:
        members, _, labelled = self.layout.tolist()
        return _flips(self._total()[0], labelled or not members)
