"""The instability measures as torchmetrics Metrics. Their state does not grow with the items."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from torch import Tensor

from .._checks import check_choice
from ..measures import (
    FLOAT_SUMS,
    MEASURES,
    InputFormat,
    Preds,
    StabilitySummary,
    Tally,
    Threshold,
    applicable_measures,
    mean_measures,
    read_predictions,
    summarize,
    tally,
    warn_if_threshold_is_unused,
)
from ._member_metric import MemberMetric


class TallyMetric(MemberMetric):
    """Sums the tallies of its updates. A subclass names its ``_measures``; ``None`` is all that the input allows."""

    plot_lower_bound = 0.0
    _measures: Sequence[str] | None

    def __init__(
        self,
        *,
        from_logits: bool = False,
        multilabel: bool | None = None,
        ignore_index: int | None = -100,
        threshold: Threshold = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        warn_if_threshold_is_unused(self._measures, threshold)
        self._form = InputFormat(from_logits, multilabel, ignore_index, threshold)
        self._configure(type(self).__name__, self._measures, self._form)
        for field in fields(Tally):
            self._add_sum(f"sum_{field.name}", real=field.name in FLOAT_SUMS)

    def _shapes(self, members: int, columns: int) -> dict[str, tuple[int, ...]]:
        return {f"sum_{name}": shape for name, shape in Tally.shapes(members).items()}

    def update(self, preds: Preds, target: Tensor | None = None) -> None:
        """Add a batch of items. Members and classes stay the same until ``reset``, as does having a target.

        Args:
            preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
                ``[members, items]``. A list with a tensor for each member serves too.
            target: The true classes, ``[items]``.
        """
        self._check_resampled_axis(preds)
        scores = read_predictions(preds, target, self._form)
        preds = scores.preds
        classes = preds.size(2) if preds.dim() == 3 else 0
        measures = applicable_measures(self._measures, target is not None, classes > 0)
        batch = tally(scores, self._form.from_logits, measures)
        self._fix_layout(len(preds), classes, target is not None, preds.device)
        for name, value in vars(batch).items():
            self._accumulate(f"sum_{name}", value)

    def _total(self) -> tuple[Tally, Sequence[str]]:
        members, classes, labelled = self.layout.tolist()
        if not members:
            return Tally.zeros(2, self.device), self._measures or MEASURES
        total = Tally(**{field.name: getattr(self, f"sum_{field.name}") for field in fields(Tally)})
        return total, applicable_measures(self._measures, labelled, classes > 0)

    def summary(self) -> StabilitySummary:
        """The result with its spread. Under DDP, call it on all ranks.

        Returns:
            An ``Estimate`` for each measure, and ``[members, members]`` for each pairwise one.
        """
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return summarize(*self._total())


class StabilityMetrics(TallyMetric):
    """Several instability measures from one pass: :func:`stability_metrics` as a Metric.

    Args:
        measures: The keys to compute; by default all that the input allows. ``disagreement`` and ``stable_fraction``
            always apply; ``mae`` and ``symmetric_kl`` need scores; ``lower_bound``, ``upper_bound``, ``normalized``,
            ``true``, ``false`` and ``accuracy`` need a target. ``higher_is_better`` is that of the first.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> StabilityMetrics(measures=["disagreement", "accuracy"])(labels, target)
        {'disagreement': tensor(0.5000), 'accuracy': tensor(0.6250)}
    """

    def __init__(
        self,
        *,
        measures: Sequence[str] | None = None,
        from_logits: bool = False,
        multilabel: bool | None = None,
        ignore_index: int | None = -100,
        threshold: Threshold = None,
        **kwargs: Any,
    ) -> None:
        for measure in measures or ():
            check_choice("measures", measure, MEASURES)
        self._measures = measures
        super().__init__(
            from_logits=from_logits, multilabel=multilabel, ignore_index=ignore_index, threshold=threshold, **kwargs
        )
        self._example_key = next(iter(measures or MEASURES))
        vars(self)["higher_is_better"] = self._example_key in ("stable_fraction", "accuracy")

    def compute(self) -> dict[str, Tensor]:
        """The measures over all items since ``reset``.

        Returns:
            A scalar for each measure; NaN, with a warning, where it is undefined.
        """
        return mean_measures(*self._total())


class _OneMeasure(TallyMetric):
    higher_is_better = False

    def compute(self) -> Tensor:
        """The measure over all items since ``reset``.

        Returns:
            A scalar; NaN, with a warning, if it is undefined.
        """
        (value,) = mean_measures(*self._total()).values()
        return value


class Disagreement(_OneMeasure):
    """The share of items on which two members predict different classes, averaged over pairs.

    :func:`disagreement` as a Metric, which takes ``update(preds)``.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> Disagreement()(torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]))
        tensor(0.5000)
    """

    _measures = ("disagreement",)


class NormalizedDisagreement(_OneMeasure):
    """Where the disagreement of a pair lies between the bounds that its error rates allow, averaged over pairs.

    ``(d - |e_i - e_j|) / (min(1, e_i + e_j) - |e_i - e_j|)`` for the disagreement d and the error rates e.

    :func:`normalized_disagreement` as a Metric, which takes ``update(preds, target)``.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> NormalizedDisagreement()(labels, target)
        tensor(0.5000)
    """

    _measures = ("normalized",)


class TrueDisagreement(_OneMeasure):
    """Disagreement on the items that the first member of a pair gets right, averaged over ordered pairs.

    :func:`true_disagreement` as a Metric, which takes ``update(preds, target)``.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> TrueDisagreement()(labels, target)
        tensor(0.1667)
    """

    _measures = ("true",)


class FalseDisagreement(_OneMeasure):
    """Disagreement on the items that the first member of a pair gets wrong, averaged over ordered pairs.

    :func:`false_disagreement` as a Metric, which takes ``update(preds, target)``.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> FalseDisagreement()(labels, target)
        tensor(1.)
    """

    _measures = ("false",)


class OutputMAE(_OneMeasure):
    """The mean absolute difference of two members' probabilities, over items, classes and pairs.

    :func:`output_mae` as a Metric, which takes ``update(preds)``.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: Has no effect on this measure, and draws a warning.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> probs = torch.tensor([[[0.9, 0.1]], [[0.6, 0.4]]])
        >>> OutputMAE()(probs)
        tensor(0.3000)
    """

    _measures = ("mae",)


class SymmetricKL(_OneMeasure):
    """``KL(p_i || p_j) + KL(p_j || p_i)`` of two members' probabilities, averaged over items and pairs.

    :func:`symmetric_kl` as a Metric, which takes ``update(preds)``.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: Has no effect on this measure, and draws a warning.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> probs = torch.tensor([[[0.9, 0.1]], [[0.6, 0.4]]])
        >>> SymmetricKL()(probs)
        tensor(0.5375)
    """

    _measures = ("symmetric_kl",)


class StableFraction(_OneMeasure):
    """The share of items on which all members predict the same class.

    :func:`stable_fraction` as a Metric, which takes ``update(preds)``.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> StableFraction()(torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]))
        tensor(0.5000)
    """

    _measures = ("stable_fraction",)
    higher_is_better = True
