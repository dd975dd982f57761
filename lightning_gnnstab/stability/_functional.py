"""The instability measures as pure functions.

Each takes ``preds``, which are probabilities ``[members, items, classes]`` or labels ``[members, items]``,
and the keywords of :class:`Options`.
"""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from torch import Tensor

from .._checks import check_choice
from ..model import Classification
from ._inputs import InputFormat, Preds, read_predictions
from ._measures import MEASURES, StabilitySummary, available, means, summarize
from ._tally import Tally, tally


class Options(TypedDict, total=False):
    from_logits: bool
    """``preds`` holds logits or log-probabilities."""
    multilabel: bool | None
    """Each column is a yes-or-no label; by default it is when ``target`` is ``[items, columns]``."""
    ignore_index: int | None
    """Items with this target (by default -100), or a NaN target, are left out."""


def count(
    preds: Preds, target: Tensor | None, measures: Sequence[str] | None, form: InputFormat
) -> tuple[Tally, list[str], int]:
    """The tally, the measures that it serves, and the number of classes (0 for labels)."""
    preds, target = read_predictions(preds, target, form)
    for measure in measures or ():
        check_choice("measures", measure, MEASURES)
        if measure not in Classification.measures(labelled=target is not None):
            raise ValueError(f"The measure {measure!r} needs the labels: pass `target`, of shape [items].")
        if measure not in Classification.measures(graded=preds.dim() == 3):
            raise ValueError(f"The measure {measure!r} needs `preds` as [members, items, classes]; got labels.")
    served = available(measures or MEASURES, target is not None, preds.dim() == 3)
    return tally(preds, target, form.from_logits, served), served, preds.size(2) if preds.dim() == 3 else 0


def stability_metrics(
    preds: Preds, target: Tensor | None = None, *, measures: Sequence[str] | None = None, **options: Unpack[Options]
) -> dict[str, Tensor]:
    """The named measures from one pass; by default all that the input allows."""
    total, served, _ = count(preds, target, measures, InputFormat(**options))
    return means(total, served)


def stability_summary(
    preds: Preds, target: Tensor | None = None, *, measures: Sequence[str] | None = None, **options: Unpack[Options]
) -> StabilitySummary:
    """As :func:`stability_metrics`, with pair matrices, standard deviations and intervals."""
    total, served, _ = count(preds, target, measures, InputFormat(**options))
    return summarize(total, served)


def _one(measure: str, preds: Preds, target: Tensor | None, options: Options) -> Tensor:
    return stability_metrics(preds, target, measures=[measure], **options)[measure]


def disagreement(preds: Preds, target: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """The share of items on which two members predict different classes, averaged over pairs.

    >>> import torch
    >>> disagreement(torch.tensor([[0, 1, 1, 2], [0, 1, 2, 2]]))
    tensor(0.2500)
    """
    return _one("disagreement", preds, target, options)


def normalized_disagreement(preds: Preds, target: Tensor, **options: Unpack[Options]) -> Tensor:
    """Where a pair's disagreement lies between ``|e_i - e_j|`` and ``min(1, e_i + e_j)``, from 0 to 1."""
    return _one("normalized", preds, target, options)


def true_disagreement(preds: Preds, target: Tensor, **options: Unpack[Options]) -> Tensor:
    """Disagreement on the items that the first member of an ordered pair gets right."""
    return _one("true", preds, target, options)


def false_disagreement(preds: Preds, target: Tensor, **options: Unpack[Options]) -> Tensor:
    """Disagreement on the items that the first member of an ordered pair gets wrong."""
    return _one("false", preds, target, options)


def output_mae(preds: Preds, target: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """The mean absolute difference of two members' probabilities, over items, classes and pairs."""
    return _one("mae", preds, target, options)


def symmetric_kl(preds: Preds, target: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """``KL(p_i || p_j) + KL(p_j || p_i)`` in nats, averaged over items and pairs."""
    return _one("symmetric_kl", preds, target, options)


def stable_fraction(preds: Preds, target: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """The share of items on which all members agree."""
    return _one("stable_fraction", preds, target, options)
