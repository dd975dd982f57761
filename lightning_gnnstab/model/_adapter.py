"""What a user tells us about a model that we cannot see for ourselves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from .._checks import check_choice, check_count
from ._classification import Classification
from ._task import Task


@dataclass(frozen=True)
class ModelAdapter:
    """Describes how to call a model and how to read its output. It holds no model.

    Args:
        level: What a row of the output is. By default it follows from the number of rows.
        output: ``"logits"``, which covers log-probabilities, or ``"probs"``.
        forward: ``(module, data) -> output``, where ``forward(data)`` or ``forward(x, edge_index, ...)``
            does not serve.
        multilabel: Whether each column is a yes-or-no label. By default it is when the labels have the
            shape of the output; pass ``False`` for one-hot labels.
        target: The attribute with the labels; by default ``y``, or ``edge_label`` for links. In a batch that is
            a tuple or a dict, it may also be the labels' position or key.
        mask: The attribute with the rows to evaluate, in place of ``val_mask`` or ``test_mask``.
        ignore_index: The label of rows that are not evaluated. NaN labels never are.
        edge_keys: Attributes with one row per edge, where their size and name do not tell.
        directed: Count ``u -> v`` and ``v -> u`` as two edges when explaining.
        num_hops: The depth of a node classifier. By default it is measured.

    Example:
        >>> ModelAdapter(forward=lambda module, data: module(data.x, data.edge_index)[0], output="probs").output
        'probs'
    """

    level: Literal["node", "edge", "graph"] | None = None
    output: Literal["logits", "probs"] = "logits"
    forward: Callable[[Any, Any], Tensor] | None = None
    multilabel: bool | None = None
    target: str | None = None
    mask: str | None = None
    ignore_index: int | None = -100
    edge_keys: tuple[str, ...] | None = None
    directed: bool = False
    num_hops: int | None = None

    def __post_init__(self) -> None:
        check_choice("level", self.level, (None, "node", "edge", "graph"))
        check_choice("output", self.output, ("logits", "probs"))
        if self.forward is not None and not callable(self.forward):
            raise TypeError(f"`forward` must be a callable (module, data) -> output; got {self.forward!r}.")
        if isinstance(self.target, int):
            object.__setattr__(self, "target", str(self.target))
        if self.num_hops is not None:
            check_count("num_hops", self.num_hops, 0)
        if self.edge_keys is not None:
            keys = [self.edge_keys] if isinstance(self.edge_keys, str) else self.edge_keys
            object.__setattr__(self, "edge_keys", tuple(keys))


def or_default(adapter: ModelAdapter | None) -> ModelAdapter:
    if adapter is not None and not isinstance(adapter, ModelAdapter):
        raise TypeError(f"`adapter` must be a ModelAdapter; got {type(adapter).__name__}.")
    return adapter or ModelAdapter()


def task_of(adapter: ModelAdapter) -> Task:
    return Classification(adapter.output == "probs", adapter.multilabel)
