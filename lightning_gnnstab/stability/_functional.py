"""The instability measures as pure functions. Their formulas are in the package ``measures``."""

from collections.abc import Sequence

from torch import Tensor

from ..measures import (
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


def tally_predictions(
    preds: Preds, target: Tensor | None, measures: Sequence[str] | None, form: InputFormat
) -> tuple[Tally, list[str]]:
    """The tally, and the measures that it serves."""
    warn_if_threshold_is_unused(measures, form.threshold)
    scores = read_predictions(preds, target, form)
    served = applicable_measures(measures, target is not None, scores.preds.dim() == 3)
    return tally(scores, form.from_logits, served), served


def _one_measure(measure: str, preds: Preds, target: Tensor | None, form: InputFormat) -> Tensor:
    return mean_measures(*tally_predictions(preds, target, [measure], form))[measure]


def stability_metrics(
    preds: Preds,
    target: Tensor | None = None,
    *,
    measures: Sequence[str] | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> dict[str, Tensor]:
    """Several instability measures from one pass over the predictions.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
            ``[members, items]``. A list with a tensor for each member serves too.
        target: The true classes, ``[items]``.
        measures: The keys to compute; by default all that the input allows. ``disagreement`` and ``stable_fraction``
            always apply; ``mae`` and ``symmetric_kl`` need scores; ``lower_bound``, ``upper_bound``, ``normalized``,
            ``true``, ``false`` and ``accuracy`` need a target.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        A scalar for each measure: its mean over the pairs of members (over members for ``accuracy``).

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> stability_metrics(labels, target, measures=["disagreement", "accuracy"])
        {'disagreement': tensor(0.5000), 'accuracy': tensor(0.6250)}
    """
    return mean_measures(
        *tally_predictions(preds, target, measures, InputFormat(from_logits, multilabel, ignore_index, threshold))
    )


def stability_summary(
    preds: Preds,
    target: Tensor | None = None,
    *,
    measures: Sequence[str] | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> StabilitySummary:
    """As :func:`stability_metrics`, with pair matrices, standard deviations and 95% intervals.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
            ``[members, items]``. A list with a tensor for each member serves too.
        target: The true classes, ``[items]``.
        measures: The keys to compute; by default all that the input allows. ``disagreement`` and ``stable_fraction``
            always apply; ``mae`` and ``symmetric_kl`` need scores; ``lower_bound``, ``upper_bound``, ``normalized``,
            ``true``, ``false`` and ``accuracy`` need a target.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        An ``Estimate`` for each measure, and ``[members, members]`` for each pairwise one.

    Example:
        >>> import torch
        >>> summary = stability_summary(torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]))
        >>> summary["disagreement"].mean, summary.pairs["disagreement"].tolist()
        (0.5, [[0.0, 0.5], [0.5, 0.0]])
    """
    return summarize(
        *tally_predictions(preds, target, measures, InputFormat(from_logits, multilabel, ignore_index, threshold))
    )


def disagreement(
    preds: Preds,
    target: Tensor | None = None,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> Tensor:
    """The share of items on which two members predict different classes, averaged over pairs.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
            ``[members, items]``. A list with a tensor for each member serves too.
        target: The true classes, ``[items]``; only needed to leave unlabelled items out.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        A scalar in [0, 1]; lower is steadier.

    Example:
        >>> import torch
        >>> disagreement(torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]))
        tensor(0.5000)
    """
    return _one_measure("disagreement", preds, target, InputFormat(from_logits, multilabel, ignore_index, threshold))


def normalized_disagreement(
    preds: Preds,
    target: Tensor,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> Tensor:
    """Where the disagreement of a pair lies between the bounds that its error rates allow, averaged over pairs.

    ``(d - |e_i - e_j|) / (min(1, e_i + e_j) - |e_i - e_j|)`` for the disagreement d and the error rates e.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
            ``[members, items]``. A list with a tensor for each member serves too.
        target: The true classes, ``[items]``.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        A scalar in [0, 1]; lower is steadier.
        Pairs for which it is 0/0 are left out; with none left it is NaN, with a warning.

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> normalized_disagreement(labels, target)
        tensor(0.5000)
    """
    return _one_measure("normalized", preds, target, InputFormat(from_logits, multilabel, ignore_index, threshold))


def true_disagreement(
    preds: Preds,
    target: Tensor,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> Tensor:
    """Disagreement on the items that the first member of a pair gets right, averaged over ordered pairs.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
            ``[members, items]``. A list with a tensor for each member serves too.
        target: The true classes, ``[items]``.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        A scalar in [0, 1]; lower is steadier.
        Pairs for which it is 0/0 are left out; with none left it is NaN, with a warning.

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> true_disagreement(labels, target)
        tensor(0.1667)
    """
    return _one_measure("true", preds, target, InputFormat(from_logits, multilabel, ignore_index, threshold))


def false_disagreement(
    preds: Preds,
    target: Tensor,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> Tensor:
    """Disagreement on the items that the first member of a pair gets wrong, averaged over ordered pairs.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
            ``[members, items]``. A list with a tensor for each member serves too.
        target: The true classes, ``[items]``.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        A scalar in [0, 1]; lower is steadier.
        Pairs for which it is 0/0 are left out; with none left it is NaN, with a warning.

    Example:
        >>> import torch
        >>> labels, target = torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]), torch.tensor([0, 1, 1, 1])
        >>> false_disagreement(labels, target)
        tensor(1.)
    """
    return _one_measure("false", preds, target, InputFormat(from_logits, multilabel, ignore_index, threshold))


def output_mae(
    preds: Preds,
    target: Tensor | None = None,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> Tensor:
    """The mean absolute difference of two members' probabilities, over items, classes and pairs.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output).
            A list with a tensor for each member serves too.
        target: The true classes, ``[items]``; only needed to leave unlabelled items out.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: Has no effect on this measure, and draws a warning.

    Returns:
        A scalar in [0, 1]; lower is steadier.

    Example:
        >>> import torch
        >>> probs = torch.tensor([[[0.9, 0.1]], [[0.6, 0.4]]])
        >>> output_mae(probs)
        tensor(0.3000)
    """
    return _one_measure("mae", preds, target, InputFormat(from_logits, multilabel, ignore_index, threshold))


def symmetric_kl(
    preds: Preds,
    target: Tensor | None = None,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> Tensor:
    """``KL(p_i || p_j) + KL(p_j || p_i)`` of two members' probabilities, averaged over items and pairs.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output).
            A list with a tensor for each member serves too.
        target: The true classes, ``[items]``; only needed to leave unlabelled items out.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: Has no effect on this measure, and draws a warning.

    Returns:
        A scalar in nats, from 0 up; lower is steadier.

    Example:
        >>> import torch
        >>> probs = torch.tensor([[[0.9, 0.1]], [[0.6, 0.4]]])
        >>> symmetric_kl(probs)
        tensor(0.5375)
    """
    return _one_measure("symmetric_kl", preds, target, InputFormat(from_logits, multilabel, ignore_index, threshold))


def stable_fraction(
    preds: Preds,
    target: Tensor | None = None,
    *,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
    threshold: Threshold = None,
) -> Tensor:
    """The share of items on which all members predict the same class.

    Args:
        preds: Probabilities ``[members, items, classes]`` (one column for a binary output), or predicted classes
            ``[members, items]``. A list with a tensor for each member serves too.
        target: The true classes, ``[items]``; only needed to leave unlabelled items out.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so when ``target`` is ``[items, columns]``; pass ``False`` for a one-hot target.
        ignore_index: Items with this target, or a NaN target, are left out.
        threshold: The probability from which an item is positive, or one for each label; by default over half.

    Returns:
        A scalar in [0, 1]; higher is steadier. It falls as members are added.

    Example:
        >>> import torch
        >>> stable_fraction(torch.tensor([[0, 1, 1, 2], [0, 1, 2, 0]]))
        tensor(0.5000)
    """
    return _one_measure("stable_fraction", preds, target, InputFormat(from_logits, multilabel, ignore_index, threshold))
