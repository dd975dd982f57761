"""The tasks whose outputs are taken as they are: regression, and the scores of a ranking."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._task import Task

_DEFAULT_IGNORE_INDEX = -100


def real_labels(y: Tensor, ignore_index: int | None) -> Tensor:
    """Floats, with NaN for a missing one. The default ignore index is a value like any other."""
    y = y.to(torch.promote_types(y.dtype, torch.float32))
    return y if ignore_index in (None, _DEFAULT_IGNORE_INDEX) else y.masked_fill(y == ignore_index, math.nan)


class Regression(Task):
    """Outputs are ``[rows, targets, 1]``."""

    def check(self, raw: Tensor) -> None:
        """Any scale will do."""

    def read(self, raw: Tensor) -> Tensor:
        return raw.unsqueeze(-1)

    def read_labels(self, y: Tensor, shape: Sequence[int], ignore_index: int | None, name: str) -> Tensor:
        if y.numel() != math.prod(shape) or (y.dim() > 1 and len(y) != shape[0]):
            raise ValueError(
                f"{name} has shape {list(y.shape)}, which does not fit an output of shape {list(shape)}. Name the "
                "labels with `ModelAdapter(target=...)`, or one column of both with `output_index=`."
            )
        return real_labels(y.reshape(*shape), ignore_index)

    def is_labelled(self, labels: Tensor) -> Tensor:
        return ~labels.isnan()

    def values(self, outputs: Tensor) -> Tensor:
        return outputs


class Ranking(Regression):
    """Outputs are scores ``[rows, 1, 1]``, or ``[queries, candidates, 1]``. Labels say how relevant each is."""
