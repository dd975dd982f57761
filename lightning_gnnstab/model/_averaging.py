"""The weighted mean of several models' raw outputs, on the scale of such an output."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..measures import log_probabilities
from ..tasks import Classification
from ._adapter import ModelAdapter, task_of

_CERTAIN = 1e30  # in place of an infinite logit, whose softmax is NaN


def mean_output(raws: Sequence[Tensor], scales: Sequence[str], weights: Tensor, adapter: ModelAdapter) -> Tensor:
    """``raws`` are ``[rows, columns]``, each on one of the ``scales``, and ``weights`` sum to 1.

    The result has the shape of the first, and the scale of the adapter, whose task is settled.
    """
    shapes = [list(raw.shape) for raw in raws]
    is_alike, is_classification = (
        all(shape == shapes[0] for shape in shapes),
        adapter.task is not None and task_of(adapter).has_classes,
    )
    # One logit and two classes say the same.
    is_binary = not adapter.multilabel and all(rows == shapes[0][0] and columns <= 2 for rows, columns in shapes)
    if not is_alike and not (is_classification and is_binary):
        raise ValueError(f"The members' outputs differ in shape, as [rows, columns]: {shapes}.")
    raws, weights = [raw.to(raws[0]) for raw in raws], weights.to(raws[0])
    if not is_classification or (is_alike and {*scales, adapter.output} == {"probs"}):
        return (torch.stack(raws) * weights.view(-1, 1, 1)).sum(0)

    tasks = [Classification(scale == "probs", adapter.multilabel) for scale in scales]
    logits = torch.stack([task.read(raw.clamp(max=_CERTAIN)) for task, raw in zip(tasks, raws, strict=True)])
    mean = (log_probabilities(logits) + weights.log().view(-1, 1, 1, 1)).logsumexp(0)
    if shapes[0][1] == 1 or adapter.multilabel:
        return mean[..., 1].exp() if adapter.output == "probs" else mean[..., 1] - mean[..., 0]
    return mean[:, 0].exp() if adapter.output == "probs" else mean[:, 0]
