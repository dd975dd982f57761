"""What a user does with a model's outputs, and the answers that come of it."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

TaskName = Literal["classification", "regression", "ranking"]


@dataclass(frozen=True)
class Decision:
    """How outputs become what is shipped. Results take it from the ``ModelAdapter``.

    Attributes:
        task: ``"classification"``, ``"regression"`` or ``"ranking"``.
        thresholds: The probability from which an item is positive, or one for each label; empty for the likeliest
            class.
        tolerance: In regression, by how much two values may differ and still agree.
        top_k: In ranking, the length of a list.
    """

    task: TaskName = "classification"
    thresholds: tuple[float, ...] = ()
    tolerance: float | None = None
    top_k: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "thresholds", tuple(self.thresholds))  # JSON has lists alone


@dataclass(frozen=True)
class Answers:
    """Several models' answers for the same items. Each pair of a row and a label, target or candidate is an item."""

    values: Tensor
    """``[models, items, classes]`` probabilities, or ``[models, items, 1]`` values or scores."""
    decided: Tensor
    """``[models, items]`` floats: the class, the value, or 1 for an item in its top k. NaN for a diverged model."""
    target: Tensor | None = None
    labels: Tensor | None = None
    """``[items]``: the column, if the output has several labels or targets."""
    queries: Tensor | None = None
    weights: Tensor | None = None
    """``[items]``, unless all weigh the same."""
    num_labels: int = 1

    def among(self, items: Tensor) -> Self:
        """Those of some items. A ranking's lists are still those of all."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **{name: v[items] if v.dim() == 1 else v[:, items] for name, v in tensors.items()})  # type: ignore[arg-type]

    @property
    def columns(self) -> Tensor:
        """``labels``, or 0 for every item."""
        return torch.zeros_like(self.decided[0], dtype=torch.long) if self.labels is None else self.labels

    @property
    def query_numbers(self) -> Tensor:
        """``queries`` numbered from 0 up, or 0 for every item."""
        return torch.zeros_like(self.columns) if self.queries is None else self.queries.unique(return_inverse=True)[1]
