"""How far the lists that members produce overlap: those of positives, and the top k of each query."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._checks import check_count, warn
from ..numerics import positions, split_alike, wide_float
from ._inputs import InputFormat, Preds, read_predictions, stack_members
from ._summary import PairValues
from ._tally import positives

_CHUNK_VALUES = 2**22
_UNDEFINED = {"positive_overlap": "no member predicts any item to be positive"}


def shared_counts(flags: Tensor, weights: Tensor | None = None) -> Tensor:
    """``[members, members]``: the items, or their weight, that both flag. On the diagonal, that the member does."""
    dtype, used = wide_float(flags.device), flags.any(0).nonzero().flatten()
    total = torch.zeros(len(flags), len(flags), dtype=dtype, device=flags.device)
    with torch.autocast(flags.device.type, enabled=False):
        for items in (used[span] for span in split_alike(len(used), len(flags), _CHUNK_VALUES)):
            chunk = flags[:, items].to(dtype)
            total += (chunk if weights is None else chunk * weights[items]) @ chunk.t()
    return total


def positive_values(both: Tensor, invalid: Tensor, items: Tensor) -> PairValues:
    """Jaccard's index from :func:`shared_counts`."""
    both = both.to(wide_float(both.device))
    own = both.diag().unsqueeze(1)
    return PairValues({"positive_overlap": both / (own + own.t() - both)}, invalid, items, _UNDEFINED)


def read_positives(probs: Preds, target: Tensor | None, form: InputFormat) -> Tensor:
    """``[members, items]``: 1 for a positive, and NaN where a member has diverged."""
    probs = stack_members(probs, "probs")
    if probs.dim() != 3:
        raise ValueError(
            f"`probs` must be [members, items, columns]; got {list(probs.shape)}. For one binary output, pass "
            "`probs.unsqueeze(-1)`."
        )
    scores = read_predictions(probs, target, form)
    if not form.from_logits and bool(((scores.preds < 0) | ((scores.preds.sum(2, True) - 1).abs() > 0.02)).any()):
        raise ValueError(
            "`probs` are no probabilities: they lie outside 0 to 1, or two columns do not sum to 1. Pass "
            "`from_logits=True` for logits, or `multilabel=True` if each column is a label of its own."
        )
    if scores.thresholds is None:
        raise ValueError("`threshold` must be a probability from 0 to 1, or one for each label; got None.")
    return positives(scores.preds, scores.thresholds, form.from_logits)


def overlap_of(chosen: Tensor) -> PairValues:
    """From :func:`read_positives`."""
    items = torch.tensor(chosen.size(1), device=chosen.device)
    return positive_values(shared_counts(chosen == 1), chosen.isnan().sum(1), items)


def positive_overlap(
    probs: Preds,
    threshold: float | Sequence[float] = 0.5,
    *,
    target: Tensor | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    ignore_index: int | None = -100,
) -> Tensor:
    """Jaccard's index of the items that two members call positive, averaged over pairs.

    Where positives are rare, nearly all decisions agree even if the lists of positives do not.

    Args:
        probs: ``[members, items, 1]``, two columns whose second is the positive class, or a column for each label.
        threshold: The probability from which an item is positive, or one for each label.
        target: The true classes; only needed to leave unlabelled items out.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label, and each pair of item and label counts as an item. By default
            it is so for more than two columns.
        ignore_index: Items with this target, or a NaN target, are left out.

    Returns:
        A scalar from 0 to 1; higher is steadier. A pair without any positive is left out.

    Example:
        >>> positive_overlap(torch.tensor([[0.9, 0.3, 0.1], [0.8, 0.1, 0.1]]).unsqueeze(-1), threshold=0.2)
        tensor(0.5000)
    """
    chosen = read_positives(probs, target, InputFormat(from_logits, multilabel, ignore_index, threshold))
    return overlap_of(chosen).means()["positive_overlap"]


def read_rankings(scores: Preds, indexes: Tensor | None) -> tuple[Tensor, Tensor]:
    """``[members, items]`` and each item's query."""
    scores = stack_members(scores, "scores")
    scores = scores.squeeze(2) if scores.dim() == 3 else scores
    if scores.dim() != 2:
        raise ValueError(
            f"`scores` must be [members, items]; got {list(scores.shape)}. Flatten a matrix of queries and "
            "candidates, and give each item's query as `indexes`."
        )
    if indexes is None:
        return scores, torch.zeros(scores.size(1), dtype=torch.long, device=scores.device)
    if not isinstance(indexes, Tensor) or indexes.is_floating_point() or indexes.numel() != scores.size(1):
        raise ValueError(f"`indexes` must be a tensor with an integer for each of the {scores.size(1)} items.")
    return scores, indexes.flatten().to(scores.device, torch.long)


def top_k_flags(scores: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``[members, items]``: among its query's k highest, with ties to the earlier item; and ``[items]`` weights,
    with which every list counts the same.
    """
    _, query, counts = queries.unique(return_inverse=True, return_counts=True)
    in_list = positions(query.sort().values, len(counts)) < k
    flags = torch.zeros_like(scores, dtype=torch.bool)
    for own, out in zip(scores, flags, strict=True):
        order = own.argsort(descending=True, stable=True)
        out[order[query[order].argsort(stable=True)]] = in_list
    return flags, 1 / counts.clamp(max=k)[query].to(wide_float(scores.device))


def top_k_values(both: Tensor, invalid: Tensor, items: Tensor) -> PairValues:
    """From :func:`shared_counts`. On a part of the items, it is the share of the two lists' entries there."""
    own = both.diag().unsqueeze(1)
    return PairValues({"top_k_overlap": 2 * both / (own + own.t())}, invalid, items)


def warn_if_all_are_listed(num_items: int, num_listed: int, k: int) -> None:
    if 0 < num_items == num_listed:
        warn(
            f"No query has more than {k} items, so every list holds all of them and top_k_overlap is 1 for any model. "
            "Score more candidates for each query, or choose shorter lists."
        )


def top_k_overlap(scores: Preds, k: int, indexes: Tensor | None = None) -> Tensor:
    """The share of a query's top k items that two members have in common, averaged over queries and pairs.

    Args:
        scores: ``[members, items]``; higher is better. Of equal scores, the earlier item comes first.
        k: The length of a list. A query with fewer items lists them all.
        indexes: ``[items]``: each item's query, as in torchmetrics' retrieval. By default all share one.

    Returns:
        A scalar from 0 to 1; higher is steadier.

    Example:
        >>> top_k_overlap(torch.tensor([[3.0, 2.0, 1.0], [3.0, 1.0, 2.0]]), k=2)
        tensor(0.5000)
    """
    check_count("k", k)
    scores, queries = read_rankings(scores, indexes)
    flags, weights = top_k_flags(scores, queries, k)
    warn_if_all_are_listed(len(queries), int(flags[0].sum()), k)
    items = queries.new_tensor(len(queries))
    return top_k_values(shared_counts(flags, weights), scores.isnan().sum(1), items).means()["top_k_overlap"]
