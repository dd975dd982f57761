"""What a user tells us about a model that we cannot see for ourselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from .._checks import check_choice, check_count, check_thresholds, check_tolerance
from ._classification import Classification, Thresholded
from ._regression import Ranking, Regression
from ._task import ExplainableTask

TaskName = Literal["classification", "regression", "ranking"]
_OPTIONS_OF: dict[TaskName, tuple[str, ...]] = {
    "classification": ("threshold", "multilabel"),
    "regression": ("tolerance",),
    "ranking": ("top_k", "query"),
}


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
        ignore_index: The label of rows that are not evaluated. NaN labels never are. In regression, the
            default is a value like any other.
        edge_keys: Attributes with one row per edge, where their size and name do not tell.
        directed: Count ``u -> v`` and ``v -> u`` as two edges when explaining.
        num_hops: The depth of a model of nodes or links. By default it is measured.
        task: ``"classification"``, ``"regression"`` or ``"ranking"``. By default it follows from the options below,
            or else it is regression where the labels have the output's shape and are not just 0 and 1.
        threshold: An item is positive from this probability on, in a binary or multi-label task; there also one
            for each label. By default the likelier class is predicted.
        tolerance: In regression, two values agree if they differ by no more, in the target's unit.
        output_index: Measure this column of a multi-task output alone, with that column of the labels.
        top_k: In ranking, the length of each query's list; by default 10.
        query: In ranking, the attribute that says for each row which list it competes in. By default a link's
            source, a node's graph, or one list of all graphs. Each row of a ``[queries, candidates]`` output is one.
        feature_key: The attribute with the node features that masks cover and donors replace; by default ``x``, or
            else ``z``.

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
    task: TaskName | None = None
    threshold: float | Sequence[float] | None = None
    tolerance: float | None = None
    output_index: int | None = None
    top_k: int | None = None
    query: str | None = None
    feature_key: str | None = None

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
        self._check_task()

    def _check_task(self) -> None:
        check_choice("task", self.task, (None, *_OPTIONS_OF))
        for task, options in _OPTIONS_OF.items():
            for option in (option for option in options if getattr(self, option) is not None):
                if self.task not in (None, task):
                    raise ValueError(f"`{option}` belongs to {task}, but the task is {self.task}. Leave one out.")
                object.__setattr__(self, "task", task)
        if self.task == "regression" and self.output == "probs":
            raise ValueError("`output='probs'` does not fit regression, whose outputs are taken as they are.")
        if self.threshold is not None:
            thresholds = check_thresholds(self.threshold)
            object.__setattr__(self, "threshold", thresholds if len(thresholds) > 1 else thresholds[0])
        check_tolerance(self.tolerance)
        for name, least in (("output_index", 0), ("top_k", 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)


def or_default(adapter: ModelAdapter | None) -> ModelAdapter:
    if adapter is not None and not isinstance(adapter, ModelAdapter):
        raise TypeError(f"`adapter` must be a ModelAdapter; got {type(adapter).__name__}.")
    return adapter or ModelAdapter()


def adapter_for(model: Any, adapter: ModelAdapter | None) -> ModelAdapter:
    """What the caller has set, and for the rest what a ``SupervisedModule`` was built with."""
    given = or_default(adapter)
    if not getattr(type(model), "carries_adapter", False):
        return given
    own, defaults = model.adapter, vars(ModelAdapter())
    chosen = {name: value for name, value in vars(given).items() if value != defaults[name]}
    of_another_task = _OPTIONS_OF[own.task] if own.task and given.task not in (None, own.task) else ()
    return replace(own, **dict.fromkeys(of_another_task) | chosen)


def task_of(adapter: ModelAdapter) -> ExplainableTask:
    if adapter.task in ("regression", "ranking"):
        return Regression(adapter.tolerance) if adapter.task == "regression" else Ranking()
    return classification_of(adapter)


def classification_of(adapter: ModelAdapter) -> Classification:
    if adapter.threshold is not None:
        return Thresholded(adapter.output == "probs", adapter.multilabel, check_thresholds(adapter.threshold))
    return Classification(adapter.output == "probs", adapter.multilabel)
