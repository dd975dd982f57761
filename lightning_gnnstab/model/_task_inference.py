"""Telling the task from an output and its labels where the user has not, with a warning where that is a guess."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from .._checks import warn
from ._adapter import ModelAdapter

_LOG_SUM_TOLERANCE = 2e-2


def with_task(adapter: ModelAdapter, name: str, y: Tensor | None, shape: Sequence[int]) -> ModelAdapter:
    """The task stays open only if every label is NaN. ``name`` is that of the labels ``y``."""
    if adapter.threshold is not None and adapter.multilabel is None:
        one_for_each = isinstance(adapter.threshold, tuple)
        has_classes = y is not None and y.numel() == shape[0]
        return replace(adapter, multilabel=True) if one_for_each or (shape[1] > 2 and not has_classes) else adapter
    if adapter.task is not None:
        return adapter
    if adapter.output == "probs":
        return replace(adapter, task="classification")
    if y is None and shape[1] == 1:
        _warn_of_guess("The output has one column and the batch no labels", "the logit of a binary classifier")
    if y is not None and y.numel() == shape[0] * shape[1] and (y.dim() < 2 or len(y) == shape[0]):
        known = y[~y.isnan()]
        if not len(known) and y.is_floating_point():  # a later batch may tell, and this one has no row to evaluate
            return adapter
        if _are_measurements(name, known if adapter.ignore_index is None else known[known != adapter.ignore_index]):
            return replace(adapter, task="regression")
    return replace(adapter, task="classification")


def _are_measurements(name: str, labels: Tensor) -> bool:
    """Of labels that have the output's shape, and so would be 0 or 1 for a classifier."""
    if labels.is_floating_point() and bool((labels != labels.round()).any()):
        if bool(((labels >= 0) & (labels <= 1)).all()):
            _warn_of_guess(f"{name} holds fractions from 0 to 1", "regression")
        return True
    others = labels[(labels != 0) & (labels != 1)].unique()
    if len(others) > 1:  # a single one is likelier to mark unlabelled rows, and the error about it says so
        _warn_of_guess(f"{name} holds whole numbers other than 0 and 1, one for each output", "regression")
    return len(others) > 1


def warn_if_unlike_classes(raw: Tensor) -> None:
    """For an output without labels whose task nobody has named. Log-probabilities show what they are."""
    if raw.size(1) > 1 and bool((raw.logsumexp(1).abs() > _LOG_SUM_TOLERANCE).any()):
        _warn_of_guess(f"The output has {raw.size(1)} columns and the batch no labels", "the logits of as many classes")


def _warn_of_guess(evidence: str, guess: str) -> None:
    warn(
        f"{evidence}, so the output is read as {guess}. Say what it is with `adapter=ModelAdapter(task=...)`: "
        "'classification', 'regression' or 'ranking'."
    )
