"""What changed between a reference model and a new one."""

from torch import Tensor
from torchmetrics import Metric

from ..measures import (
    FLIPS,
    InputFormat,
    Tally,
    Threshold,
    change_means,
    changes_in,
    pair_of,
)
from ._functional import tally_predictions
from ._metrics import TallyMetric


def _of_classes(total: Tally, labelled: bool) -> dict[str, Tensor]:
    return change_means(changes_in(vars(total), FLIPS if labelled else FLIPS[:1]))


def flips(
    preds: Tensor,
    reference: Tensor,
    target: Tensor | None = None,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> dict[str, Tensor]:
    """What changed between a reference model and a new one.

    Churn is the share of predictions that changed. A negative flip is an item that the reference gets right and
    the new model wrong, and a positive flip the reverse.

    Args:
        preds: The new model's probabilities ``[items, classes]``, or predicted classes ``[items]``.
        reference: The same from the reference model.
        target: The true classes, ``[items]``.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        Scalars, as shares of all items: ``churn``, and with a target ``negative_flips`` and ``positive_flips``.

    Example:
        >>> import torch
        >>> flips(torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 1, 1]), torch.tensor([0, 1, 1, 0]))
        {'churn': tensor(0.2500), 'negative_flips': tensor(0.2500), 'positive_flips': tensor(0.)}
    """
    form = InputFormat(from_logits, multilabel, ignore_index, threshold)
    total, _ = tally_predictions(pair_of(preds, reference), target, ["disagreement"], form)
    return _of_classes(total, target is not None)


class FlipMetrics(TallyMetric):
    """What changed between a reference model and a new one: :func:`flips` as a Metric.

    Churn is the share of predictions that changed. A negative flip is an item that the reference gets right and
    the new model wrong, and a positive flip the reverse.

    Args:
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> import torch
        >>> FlipMetrics()(torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 1, 1]), torch.tensor([0, 1, 1, 0]))
        {'churn': tensor(0.2500), 'negative_flips': tensor(0.2500), 'positive_flips': tensor(0.)}
    """

    higher_is_better = False
    _measures, _example_key = ("disagreement",), "churn"

    def _check_wrapper(self, wrapper: Metric, direct: bool) -> None:
        """The first axis of this Metric's inputs is the items, as wrappers expect."""

    def update(self, preds: Tensor, reference: Tensor, target: Tensor | None = None) -> None:  # type: ignore[override]
        """Add a batch of items.

        Args:
            preds: The new model's probabilities ``[items, classes]``, or predicted classes ``[items]``.
            reference: The same from the reference model.
            target: The true classes, ``[items]``.
        """
        super().update(pair_of(preds, reference), target)

    def compute(self) -> dict[str, Tensor]:
        """The changes among all items since ``reset``.

        Returns:
            As :func:`flips`.
        """
        members, _, labelled = self.layout.tolist()
        return _of_classes(self._total()[0], labelled or not members)
