"""What a model answered, kept by the user's ids, so that the model need not run again."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from .._frames import Tabular
from ..data import Stage
from ..graph import as_one_graph
from ..model import ModelAdapter, Predictions, task_of
from ._decision import Answers, Decision, decision_of
from ._ids import Column, IdIndex, as_array, candidate_ids, item_ids, take
from ._item_attributes import structure_of

if TYPE_CHECKING:
    import pandas as pd

_GIVE_IDS = (
    "Record and compare with `id_key=`, an attribute that names each item. If the nodes do keep their numbers, "
    "`data.n_id = torch.arange(data.num_nodes)` with `id_key='n_id'` says so."
)


def id_columns(ids: list[Column]) -> dict[str, Column]:
    """By their headings in a table."""
    return dict(zip(("id",) if len(ids) == 1 else ("source", "destination"), ids, strict=True))


@dataclass(frozen=True, repr=False)
class RecordedPredictions(Tabular):
    """What ``record_predictions`` kept of a model. It saves and loads like any result.

    Attributes:
        outputs: ``[models, rows, columns]``, as the model returned them. An ensemble has several models.
        ids: One column with each row's id, or two with a link's ends; each a tensor of integers or a list of strings.
        level: What a row is: ``"node"``, ``"edge"`` or ``"graph"``.
        decision: The task, with its threshold, tolerance or length of lists.
        target: ``[rows, labels]`` floats, NaN where unknown, if the data had labels.
        id_key: The attribute that held the ids. Without one, the ids are the items' numbers.
        stage: The split that was recorded.
        output: ``"logits"`` or ``"probs"``, as in the ``ModelAdapter``.
        multilabel: As in the adapter.
        output_index: As in the adapter.
        query: As in the adapter.
        task_was_given: Whether the adapter named the task. If not, a comparison's adapter may name it.
        queries: ``[rows]``: in a ranking, the list that each row competes in.
        candidates: The ids of the nodes that the columns of a ranking's output stand for, if they do.
        statistics: ``[rows]`` by name: ``in_degree`` of nodes, ``nodes`` of graphs, and ``source_in_degree`` and
            ``destination_in_degree`` of links.
    """

    outputs: Tensor
    ids: list[Column]
    level: Literal["node", "edge", "graph"]
    decision: Decision
    target: Tensor | None = None
    id_key: str | dict[str, str] | None = None
    stage: Stage = "test"
    output: Literal["logits", "probs"] = "logits"
    multilabel: bool | None = None
    output_index: int | None = None
    query: str | None = None
    task_was_given: bool = False
    queries: Tensor | None = None
    candidates: Column | None = None
    statistics: dict[str, Tensor] = field(default_factory=dict)

    def to_frame(self) -> "pd.DataFrame":
        """The answers as a table.

        Returns:
            A row for each item: its ``id``, or a link's ``source`` and ``destination``; its ``label`` column, if there
            are several; the ``target``; and the ``answer``, or an ensemble's ``answer_0``, ``answer_1`` and so on. That
            is the class, the value, or in a ranking 1 for an item in its top k.
        """
        import pandas as pd

        task = task_of(recorded_adapter(self))
        values = torch.stack([task.values(task.read(own)) for own in self.outputs])
        rows, labels = torch.ones_like(values[0, ..., 0]).nonzero().t()
        queries = None if self.queries is None else self.queries[rows]
        decided = Answers(self.decision, values.flatten(1, 2), None, labels, queries).decided
        columns = id_columns([take(column, rows) for column in self.ids])
        if values.size(2) > 1:
            columns["label"] = labels if self.candidates is None else take(self.candidates, labels)
        if self.target is not None:
            columns["target"] = self.target.flatten()
        columns |= {"answer" if len(decided) == 1 else f"answer_{m}": own for m, own in enumerate(decided)}
        return pd.DataFrame({name: as_array(column) for name, column in columns.items()})

    def _caption(self) -> str:
        (models, rows, _), level = self.outputs.shape, "link" if self.level == "edge" else self.level
        return f"{self.decision.task} of {rows:,} {level}s by {models} model(s)"


def recorded_adapter(recorded: RecordedPredictions) -> ModelAdapter:
    decision = recorded.decision
    return ModelAdapter(
        level=recorded.level,
        output_index=recorded.output_index,
        output=recorded.output,
        multilabel=recorded.multilabel,
        task=decision.task,
        threshold=decision.thresholds or None,
        tolerance=decision.tolerance,
        top_k=decision.top_k,
        query=recorded.query,
    )


def adapter_after(recorded: RecordedPredictions, adapter: ModelAdapter) -> ModelAdapter:
    """The adapter of a model that follows the recorded one: what it leaves open about the task is as recorded."""
    old = recorded_adapter(recorded)
    if adapter.task not in (None, old.task):
        return adapter
    names = ("threshold", "multilabel", "tolerance", "top_k", "query", "task")
    inherited: dict[str, Any] = {name: getattr(old, name) for name in names if getattr(adapter, name) is None}
    return replace(adapter, **inherited)


class RecordedReference:
    """Recorded predictions, read as the counterpart of a model with this settled adapter."""

    def __init__(self, recorded: RecordedPredictions, adapter: ModelAdapter) -> None:
        self.recorded, old = recorded, recorded_adapter(recorded)
        if adapter.level != recorded.level:
            raise ValueError(f"The recorded items are {recorded.level}s, and the model's are {adapter.level}s.")
        if adapter.task != old.task and recorded.task_was_given:
            raise ValueError(f"The recorded task is {old.task}, and the model's is {adapter.task}.")
        self.outputs = recorded.outputs
        if adapter.output_index is not None and recorded.output_index is None and self.outputs.size(2) > 1:
            self.outputs = self.outputs[..., adapter.output_index : adapter.output_index + 1]
        if (old.output, adapter.output) == ("logits", "probs") and 0 <= self.outputs.min() <= self.outputs.max() <= 1:
            raise ValueError(
                "The recorded outputs lie between 0 and 1 but were recorded as logits, while the model's are "
                "probabilities. Record them again with `adapter=ModelAdapter(output='probs')`."
            )
        same_columns = adapter.task == old.task and self.outputs is recorded.outputs
        threshold = old.threshold if same_columns and old.threshold is not None else adapter.threshold
        self.adapter = replace(adapter, output=old.output, threshold=threshold)
        """The recorded model keeps its own scale and threshold."""
        self.decision = decision_of(self.adapter)

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.recorded.ids)

    def find(self, ids: list[Column], statistics: dict[str, Tensor], target: Tensor | None) -> Tensor:
        """The recorded row of each id, or -1. The rest tells whether mere numbers still mean the same items."""
        places, recorded = self._index.find(ids), self.recorded
        if recorded.id_key is not None:
            return places
        known, then, now = places >= 0, dict(recorded.statistics), dict(statistics)
        if target is not None and recorded.target is not None and target.shape[1:] == recorded.target.shape[1:]:
            then["label"], now["label"] = recorded.target, target
        for name in sorted(then.keys() & now.keys()):
            if bool(((then[name][places[known]] - now[name][known]).abs() > 0).any()):
                raise ValueError(
                    f"The items have no ids, and the data is not the recorded one: `{name}` differs at the same "
                    f"position. {_GIVE_IDS}"
                )
        return places

    def find_columns(self, candidates: Column | None, columns: int) -> Tensor:
        """The recorded column of each of the model's, or -1."""
        if candidates is not None and self.recorded.candidates is not None:
            return IdIndex([self.recorded.candidates]).find([candidates])
        if candidates is not None and self.recorded.id_key is not None:
            raise ValueError("The output's columns are nodes, whose ids were not recorded. Record it as a ranking.")
        return torch.arange(columns)

    def read(self, rows: Tensor, columns: Tensor, like: Tensor) -> Tensor:
        """``[models, rows, labels, classes]`` in the task's form. ``like`` is the model's output for the same."""
        task, outputs = task_of(self.adapter), self.outputs[:, rows]
        outputs = outputs if self.recorded.candidates is None else outputs[..., columns]
        read = torch.stack([task.read(own) for own in outputs])
        if read.shape[2:] != like.shape[-2:]:
            raise ValueError(
                f"The recorded answers have the shape {list(read.shape[2:])} as [labels, classes], and the model's "
                f"{list(like.shape[-2:])}. Compare one column with `ModelAdapter(output_index=...)`, or record again."
            )
        return read.to(like)

    def of_batch(self, batch: Any, found: Predictions) -> tuple[Predictions, list[Predictions]]:
        """The model's predictions on the rows that were recorded, and each recorded model's on those."""
        data, id_key = as_one_graph(batch, found.adapter.target), self.recorded.id_key
        is_collated = any("ptr" in store and len(store["ptr"]) > 2 for store in data.node_stores)
        if id_key is None and (self.recorded.level == "graph" or is_collated):
            raise ValueError(f"The recorded items have no ids, and a loader's order may change. {_GIVE_IDS}")
        places = self.find(item_ids(data, found, id_key), structure_of(data, found), known_labels(found))
        width = found.outputs.size(1)
        columns = self.find_columns(candidate_ids(data, found, width, id_key), width)
        found = found.keeping((places >= 0).to(found.rows.device))
        if bool((columns < 0).any()):
            kept = (columns >= 0).to(found.rows.device)
            labels = None if found.labels is None else found.labels[:, kept]
            found = replace(found, outputs=found.outputs[:, kept], labels=labels)
        answers = self.read(places[places >= 0], columns[columns >= 0], found.outputs)
        return found, [replace(found, outputs=own, adapter=self.adapter) for own in answers]


def known_labels(found: Any) -> Tensor | None:
    """The labels of ``Rows`` as floats on the CPU, with NaN for a missing one in every task."""
    if found.labels is None:
        return None
    labels = found.labels if found.labels.is_floating_point() else found.labels.float()
    return labels.masked_fill(~task_of(found.adapter).is_labelled(found.labels), torch.nan).cpu()
