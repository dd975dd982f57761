"""A record's answers as the columns of a table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..data import Column, take
from ..tasks import Task


def score_columns(task: Task, values: Tensor, names: Sequence[str] | None) -> dict[str, Column]:
    """Of ``[items, classes]`` values: the probability of a positive or a ranking's score, or one for each class."""
    if task.is_continuous:
        return {}
    if values.size(1) <= 2:
        return {"score": values[:, -1]}
    return {f"score_{name}": own for name, own in zip(names or range(values.size(1)), values.t(), strict=True)}


def side_by_side(columns: dict[str, Column], width: int, names: Sequence[str] | None) -> dict[str, Column]:
    """Columns with a value for each row and label, as one for each label."""
    return {
        f"{key}_{name}": take(column, torch.arange(place, len(column), width))
        for key, column in columns.items()
        for place, name in enumerate(names or range(width))
    }
