"""The sums from which every pairwise measure of classes follows. Their size depends on the members alone."""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Literal

import torch
from torch import Tensor

from ..numerics import split_alike, wide_float
from ._classes import is_positive, likeliest_in_columns, log_probabilities, probabilities
from ._inputs import ClassScores

_CHUNK_VALUES = {"cpu": 2**18}
_ACCELERATOR_CHUNK_VALUES = 2**24
_SUM_TOLERANCE = 2e-2
_LOG_FLOOR = -87.0  # the smallest float32 probability; keeps the KL of a zero finite


@dataclass
class Tally:
    """Sums over items, for M members.

    Attributes:
        items: How many there are.
        unanimous: Those on which all members agree.
        invalid: ``[M]``: those on which the member's output was NaN.
        differ: ``[M, M]``: those on which two members predict different classes.
        both_right: ``[M, M]``: those that both get right; on the diagonal, that the member does.
        absolute: ``[M, M]``: the absolute difference of the probabilities, averaged over the classes.
        kl: ``[M, M]``: the symmetric KL divergence.
    """

    items: Tensor
    unanimous: Tensor
    invalid: Tensor
    differ: Tensor
    both_right: Tensor
    absolute: Tensor
    kl: Tensor

    @classmethod
    def zeros(cls, members: int, device: torch.device) -> "Tally":
        shapes = cls.shapes(members)
        dtypes = {name: wide_float(device) if name in FLOAT_SUMS else torch.long for name in shapes}
        return cls(**{name: torch.zeros(shapes[name], dtype=dtypes[name], device=device) for name in shapes})

    @staticmethod
    def shapes(members: int) -> dict[str, tuple[int, ...]]:
        ranks = {"items": 0, "unanimous": 0, "invalid": 1}
        return {field.name: (members,) * ranks.get(field.name, 2) for field in fields(Tally)}


FLOAT_SUMS = ("absolute", "kl")


def positives(preds: Tensor, thresholds: Tensor, from_logits: bool) -> Tensor:
    """``[members, items]`` as floats, with NaN where a member has diverged."""
    probs = (probabilities(preds) if from_logits else preds)[..., 1]
    return is_positive(probs, thresholds).to(probs.dtype).masked_fill(probs.isnan(), math.nan)


def _budget(device: torch.device) -> int:
    return _CHUNK_VALUES.get(device.type, _ACCELERATOR_CHUNK_VALUES)


def tally(scores: ClassScores, from_logits: bool, measures: Collection[str], decided: Tensor | None = None) -> Tally:
    """Count in chunks that fit the cache. ``decided`` has the members' classes, if they are known already."""
    preds, target = scores.preds, scores.target
    members, items = preds.shape[:2]
    total = Tally.zeros(members, preds.device)
    total.items += items
    with torch.autocast(preds.device.type, enabled=False):
        labels = preds if preds.dim() == 2 else _tally_scores(total, preds, from_logits, measures)
        if decided is not None or scores.thresholds is not None:
            labels = positives(preds, scores.thresholds, from_logits) if decided is None else decided  # type: ignore[arg-type]
        total.invalid += labels.isnan().sum(1)
        for span in split_alike(items, members, _budget(preds.device)):
            _tally_labels(total, labels[:, span].float(), None if target is None else target[span])
    return total


def _square(condensed: Tensor, size: int) -> Tensor:
    rows, columns = torch.triu_indices(size, size, 1, device=condensed.device)
    upper = condensed.new_zeros(size, size).index_put_((rows, columns), condensed)
    return upper + upper.t()


def _pair_distances(rows: Tensor, norm: Literal[0, 1]) -> Tensor:
    """For each pair of rows, in the order of ``triu_indices``: how many entries differ (0), or by how much (1)."""
    try:
        return torch.pdist(rows, p=norm)
    except NotImplementedError:  # on MPS. Row by row takes three times as long on a CPU.
        gaps = (rows[first + 1 :] - rows[first] for first in range(len(rows) - 1))
        return torch.cat([(gap.abs_() if norm else gap != 0).sum(1, dtype=rows.dtype) for gap in gaps])


def _tally_labels(total: Tally, labels: Tensor, target: Tensor | None) -> None:
    split = labels.amin(0) != labels.amax(0)
    total.unanimous += (~split).sum()
    contested = labels.index_select(1, split.nonzero().flatten())
    if contested.numel():
        total.differ += _square(_pair_distances(contested, 0).nan_to_num(), len(labels)).long()
    if target is not None:
        right = (contested == target[split]).float()
        total.both_right += (right @ right.t()).long() + ((labels[0] == target) & ~split).sum()


def _tally_scores(total: Tally, scores: Tensor, logits: bool, measures: Collection[str]) -> Tensor:
    """Add the measures on probabilities, and return the predicted labels."""
    members, items, classes = scores.shape
    labels = scores.new_empty(members, items)
    absolute = total.absolute.new_zeros(members * (members - 1) // 2)
    unlike = torch.zeros((), dtype=torch.bool, device=scores.device)
    for span in split_alike(items, members * classes, _budget(scores.device)):
        # With items last, reductions over a few classes are vectorised.
        chunk = scores[:, span].transpose(1, 2).contiguous()
        labels[:, span] = likeliest_in_columns(chunk)
        if not logits:
            unlike |= (chunk.amin() < 0) | ((chunk.sum(1) - 1).abs_() > _SUM_TOLERANCE).any()
        if "mae" not in measures and "symmetric_kl" not in measures:
            continue
        probs = (probabilities(chunk, 1) if logits else chunk).flatten(1)
        if "mae" in measures:
            absolute += _pair_distances(probs, 1)
        if "symmetric_kl" in measures:
            logs = log_probabilities(chunk, 1) if logits else chunk.log()
            logs = logs.flatten(1).clamp_(min=_LOG_FLOOR)
            # Differences from one member, so that the products below do not cancel. Its NaN stays its own.
            cross = (probs - probs[0].nan_to_num()) @ logs.sub_(logs[0].nan_to_num()).t()
            cross = cross.to(total.kl.dtype)
            total.kl += cross.diag().unsqueeze(0) + cross.diag().unsqueeze(1) - cross - cross.t()
    if bool(unlike):
        raise ValueError(
            "`preds` are no probabilities: they are negative or do not sum to 1 over the classes. Pass "
            "`from_logits=True` for logits, or `multilabel=True` if each column is a label of its own."
        )
    total.absolute += _square(absolute, members) / classes
    return labels
