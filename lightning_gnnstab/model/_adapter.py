"""What a user tells us about a model that we cannot see for ourselves."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from .._checks import check_choice, check_count, check_thresholds, check_tolerance
from ..tasks import DEFAULT_TOP_K, TASKS, Decision, Task, TaskName, task_for

_OF_THE_MODEL = ("forward", "output", "output_index", "class_names", "threshold")
"""What two sides of a comparison may differ in."""
OF_THE_QUESTION = ("task", "threshold", "multilabel", "tolerance", "top_k", "query")
_OF_THE_LABELS = ("target", "ignore_index")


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
        class_names: One for each class, or for each column of an output with several labels or targets. Two sides
            that both have names are aligned by them.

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
    class_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if getattr(value, "shape", None) == ():  # NumPy's or torch's, which no JSON holds
                object.__setattr__(self, name, value.item())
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
        if self.class_names is not None:
            object.__setattr__(self, "class_names", _checked_names(self.class_names))
        self._check_task()

    def _check_task(self) -> None:
        check_choice("task", self.task, (None, *TASKS))
        for name, task in TASKS.items():
            for option in (option for option in task.options if getattr(self, option) is not None):
                if self.task is not None and option not in TASKS[self.task].options:
                    raise ValueError(f"`{option}` belongs to {name}, but the task is {self.task}. Leave one out.")
                object.__setattr__(self, "task", self.task or name)
        if self.task is not None and TASKS[self.task].is_continuous and self.output == "probs":
            raise ValueError(f"`output='probs'` does not fit {self.task}, whose outputs are taken as they are.")
        if self.threshold is not None:
            thresholds = check_thresholds(self.threshold)
            object.__setattr__(self, "threshold", thresholds if len(thresholds) > 1 else thresholds[0])
        check_tolerance(self.tolerance)
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", float(self.tolerance))
        for name, least in (("output_index", 0), ("top_k", 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)


def or_default(adapter: ModelAdapter | None) -> ModelAdapter:
    if adapter is not None and not isinstance(adapter, ModelAdapter):
        raise TypeError(f"`adapter` must be a ModelAdapter; got {type(adapter).__name__}.")
    return adapter or ModelAdapter()


def _checked_names(names: Any) -> tuple[str, ...]:
    if isinstance(names, str | Mapping | set) or not isinstance(names, Iterable):
        raise TypeError(f"`class_names` must be a list of names in the order of the classes; got {names!r}.")
    texts = tuple(map(str, names.tolist() if hasattr(names, "tolist") else names))
    if not texts or len(set(texts)) < len(texts):
        raise ValueError(f"`class_names` must hold a name of its own for each class; got {list(texts)}.")
    return texts


def settings_in(adapter: ModelAdapter, names: Iterable[str] | None = None) -> dict[str, Any]:
    """The fields, or those of ``names``, that are not at their defaults."""
    values = {name: getattr(adapter, name) for name in names or vars(adapter)}
    return {name: value for name, value in values.items() if value != getattr(ModelAdapter, name)}


def carried_by(model: Any) -> ModelAdapter | None:
    """What a ``SupervisedModule`` or an average was built with."""
    return model.adapter if getattr(type(model), "carries_adapter", False) else None


def overridden(own: ModelAdapter | None, adapter: ModelAdapter | None) -> ModelAdapter:
    """What the caller has set, and for the rest a model's ``own``."""
    given = or_default(adapter)
    if own is None:
        return given
    of_another_task = TASKS[own.task].options if own.task and given.task not in (None, own.task) else ()
    unset: dict[str, Any] = dict.fromkeys(of_another_task)
    return replace(own, **unset | settings_in(given))


def adapter_for(model: Any, adapter: ModelAdapter | None) -> ModelAdapter:
    return overridden(carried_by(model), adapter)


def of_other_side(own: ModelAdapter, adapter: ModelAdapter | None) -> ModelAdapter:
    """For a model that is compared with the one that the caller's ``adapter`` describes. It keeps its own ways."""
    merged = overridden(own, replace(or_default(adapter), class_names=None))
    kept = [name for name in _OF_THE_MODEL if name != "threshold" or merged.task == own.task]
    return replace(merged, **settings_in(own, kept))


def column_like(other: ModelAdapter, adapter: ModelAdapter) -> int | None:
    """The adapter's ``output_index``, or else the place of the column that ``other`` has chosen."""
    index, theirs, names = other.output_index, other.class_names, adapter.class_names
    if adapter.output_index is not None or index is None or not (theirs and names):
        return index if adapter.output_index is None else adapter.output_index
    if index >= len(theirs) or theirs[index] not in names:
        raise ValueError(f"`output_index` chooses column {index} of {list(theirs)}, which {list(names)} lacks.")
    return names.index(theirs[index])


def _threshold_like(other: ModelAdapter, adapter: ModelAdapter) -> Any:
    """That of ``other``. Thresholds for each label follow the labels' names, and the choice of one column."""
    threshold = other.threshold
    if isinstance(threshold, tuple) and other.class_names and adapter.class_names:
        by_name = dict(zip(other.class_names, threshold, strict=False))
        threshold = tuple(by_name.get(name, 0.5) for name in adapter.class_names)  # one side's alone is not compared
    is_one_label = isinstance(threshold, tuple) and adapter.output_index in range(len(threshold))
    return threshold[adapter.output_index] if is_one_label else threshold  # type: ignore[index]


def adapter_after(earlier: ModelAdapter, adapter: ModelAdapter) -> ModelAdapter:
    """For a model that follows an earlier one: what it leaves open about the task and the labels is as it was."""
    names = _OF_THE_LABELS + OF_THE_QUESTION * (adapter.task in (None, earlier.task))
    inherited = settings_in(replace(earlier, threshold=_threshold_like(earlier, adapter)), names)
    return replace(adapter, **inherited | settings_in(adapter))


def adapter_beside(own: ModelAdapter, lead: ModelAdapter, name: str) -> ModelAdapter:
    """A side's own ways, for the question that ``lead`` has settled. One that answers another question is refused."""
    for field in ("level", "task", "multilabel"):
        theirs, ours = getattr(own, field), getattr(lead, field)
        if None not in (theirs, ours) and theirs != ours:
            raise ValueError(
                f"The `{field}` of `{name}` is {theirs!r}, and that of the model it is compared with {ours!r}, so "
                "their answers do not mean the same."
            )
    index = column_like(lead, own)
    adapter = replace(lead, forward=own.forward, output=own.output, class_names=own.class_names, output_index=index)
    threshold = _threshold_like(lead if own.threshold is None else own, adapter)
    return adapter if threshold == adapter.threshold else replace(adapter, threshold=threshold)


def decision_of(adapter: ModelAdapter) -> Decision:
    """An adapter that no batch has settled yet counts as one of classification."""
    task = adapter.task or "classification"
    thresholds = () if adapter.threshold is None else check_thresholds(adapter.threshold)
    top_k = (adapter.top_k or DEFAULT_TOP_K) if TASKS[task].has_queries else None
    return Decision(task, thresholds, adapter.tolerance, top_k)


def task_of(adapter: ModelAdapter) -> Task:
    return task_for(decision_of(adapter), adapter.output == "probs", adapter.multilabel)
