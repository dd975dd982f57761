"""The instability measures as torchmetrics Metrics. Their state does not grow with the items."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

from torch import Tensor

from .._checks import check_choice
from ._functional import count
from ._inputs import InputFormat, Preds
from ._measures import MEASURES, StabilitySummary, available, means, summarize
from ._member_metric import MemberMetric
from ._tally import REAL, Tally


class _TallyMetric(MemberMetric):
    plot_lower_bound = 0.0

    def __init__(self, measures: Sequence[str] | None, form: InputFormat, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for measure in measures or ():
            check_choice("measures", measure, MEASURES)
        self._measures, self._form = measures, form
        self._configure(measures, form)
        for field in fields(Tally):
            self._add_sum(f"sum_{field.name}", real=field.name in REAL)

    def _shapes(self, members: int, columns: int) -> dict[str, tuple[int, ...]]:
        return {f"sum_{name}": shape for name, shape in Tally.shapes(members).items()}

    def update(self, preds: Preds, target: Tensor | None = None) -> None:
        """Add probabilities ``[members, items, classes]`` or labels ``[members, items]``."""
        batch, _, classes = count(preds, target, self._measures, self._form)
        self._settle(len(batch.invalid), classes, target is not None, batch.items.device)
        for name, value in vars(batch).items():
            self._accumulate(f"sum_{name}", value)

    def _total(self) -> tuple[Tally, Sequence[str]]:
        members, classes, labelled = self.layout.tolist()
        if not members:
            return Tally.zeros(2, self.device), self._measures or MEASURES
        total = Tally(**{field.name: getattr(self, f"sum_{field.name}") for field in fields(Tally)})
        return total, available(self._measures or MEASURES, labelled, classes)

    def summary(self) -> StabilitySummary:
        """The result with pair matrices, standard deviations and intervals. Under DDP, call on all ranks."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return summarize(*self._total())


class StabilityMetrics(_TallyMetric):
    """Every measure from one pass, as a dict.

    Args:
        measures: The keys to compute; by default all that the input allows, of ``disagreement``,
            ``lower_bound``, ``upper_bound``, ``normalized``, ``true``, ``false``, ``mae``,
            ``symmetric_kl``, ``stable_fraction`` and ``accuracy``.
        from_logits: ``preds`` holds logits or log-probabilities.
        multilabel: Each column is a yes-or-no label; by default it is when ``target`` is two-dimensional.
        ignore_index: Items with this target, or a NaN target, are left out.

    Example:
        >>> import torch
        >>> labels = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]])
        >>> StabilityMetrics(measures=["disagreement", "accuracy"])(labels, torch.tensor([0, 1, 2, 2]))
        {'disagreement': tensor(0.5000), 'accuracy': tensor(0.7500)}
    """

    def __init__(
        self,
        *,
        measures: Sequence[str] | None = None,
        from_logits: bool = False,
        multilabel: bool | None = None,
        ignore_index: int | None = -100,
        **kwargs: Any,
    ) -> None:
        super().__init__(measures, InputFormat(from_logits, multilabel, ignore_index), **kwargs)

    def compute(self) -> dict[str, Tensor]:
        return means(*self._total())


class _OneMeasure(_TallyMetric):
    _measure: ClassVar[str]
    higher_is_better = False

    def __init__(
        self,
        *,
        from_logits: bool = False,
        multilabel: bool | None = None,
        ignore_index: int | None = -100,
        **kwargs: Any,
    ) -> None:
        super().__init__([self._measure], InputFormat(from_logits, multilabel, ignore_index), **kwargs)

    def compute(self) -> Tensor:
        return means(*self._total())[self._measure]


class Disagreement(_OneMeasure):
    """The share of items on which two members predict different classes, averaged over pairs.

    This and the other single measures take the options of :class:`StabilityMetrics`.

    >>> import torch
    >>> Disagreement()(torch.tensor([[[0.9, 0.1], [0.4, 0.6]], [[0.8, 0.2], [0.7, 0.3]]]))
    tensor(0.5000)
    """

    _measure = "disagreement"


class NormalizedDisagreement(_OneMeasure):
    """``(d - |e_i - e_j|) / (min(1, e_i + e_j) - |e_i - e_j|)`` for disagreement d and error rates e."""

    _measure = "normalized"


class TrueDisagreement(_OneMeasure):
    """Disagreement on the items that the first member of an ordered pair gets right."""

    _measure = "true"


class FalseDisagreement(_OneMeasure):
    """Disagreement on the items that the first member of an ordered pair gets wrong."""

    _measure = "false"


class OutputMAE(_OneMeasure):
    """The mean absolute difference of two members' probabilities, over items, classes and pairs."""

    _measure = "mae"


class SymmetricKL(_OneMeasure):
    """``KL(p_i || p_j) + KL(p_j || p_i)`` in nats, averaged over items and pairs."""

    _measure = "symmetric_kl"


class StableFraction(_OneMeasure):
    """The share of items on which all members agree."""

    _measure = "stable_fraction"
    higher_is_better = True
