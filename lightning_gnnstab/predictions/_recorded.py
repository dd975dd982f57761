"""What a model answered, kept by the user's ids, so that the model need not run again."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from .._frames import Tabular
from ..data import Column, Stage, as_array, take
from ..model import ModelAdapter, decision_of, task_of
from ..tasks import Decision

if TYPE_CHECKING:
    import pandas as pd


def id_columns(ids: list[Column], times: Tensor | None = None) -> dict[str, Column]:
    """By their headings in a table."""
    columns = dict(zip(("id",) if len(ids) == 1 else ("source", "destination"), ids, strict=True))
    return columns if times is None else columns | {"time": times}


@dataclass(frozen=True, repr=False)
class RecordedPredictions(Tabular):
    """What ``record_predictions`` kept of a model. It saves and loads like any result.

    Attributes:
        outputs: ``[models, rows, columns]``, as the model returned them. An ensemble has several models.
        ids: One column with each row's id, or two with a link's ends; each a tensor of integers, or a list of
            strings, dates or larger integers.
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
        target_key: The adapter's ``target``.
        mask: As in the adapter.
        ignore_index: As in the adapter.
        class_names: As in the adapter.
        times: ``[rows]``: the time at which a temporal loader asked about each row.
        time_is_id: Whether an item is a node or link at its time, since the same one comes at several.
        loader: The name of the loader that cut the batches from one graph, if one did.
        draws: Of how many passes of that loader each output is the average.
        second_draw: If other draws change the outputs: the same again from those, with NaN for a row that they lack.
        num_negatives: How many negative links the loader drew. They are not among the rows.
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
    target_key: str | None = None
    mask: str | None = None
    ignore_index: int | None = -100
    class_names: list[str] | None = None
    times: Tensor | None = None
    time_is_id: bool = False
    loader: str | None = None
    draws: int = 1
    second_draw: Tensor | None = None
    num_negatives: int = 0

    def to_frame(self) -> "pd.DataFrame":
        """The answers as a table.

        Returns:
            A row for each item: its ``id``, or a link's ``source`` and ``destination``; its ``time`` and ``label``
            column, if there are such; the ``target``; and the ``answer``, or an ensemble's ``answer_0``, ``answer_1``
            and so on. That is the class, the value, or in a ranking 1 for an item in its top k.
        """
        import pandas as pd

        task = task_of(recorded_adapter(self))
        values = torch.stack([task.values(task.read(own)) for own in self.outputs])
        rows, labels = torch.ones_like(values[0, ..., 0]).nonzero().t()
        queries = None if self.queries is None else self.queries[rows]
        decided = task.answers(values.flatten(1, 2), None, labels, queries).decided
        columns = id_columns(
            [take(column, rows) for column in self.ids], None if self.times is None else self.times[rows]
        )
        if values.size(2) > 1:
            columns["label"] = labels if self.candidates is None else take(self.candidates, labels)
        if self.target is not None:
            columns["target"] = self.target.flatten()
        columns |= {"answer" if len(decided) == 1 else f"answer_{m}": own for m, own in enumerate(decided)}
        return pd.DataFrame({name: as_array(column) for name, column in columns.items()})

    def _caption(self) -> str:
        (models, rows, _), level = self.outputs.shape, "link" if self.level == "edge" else self.level
        parts = [f"{self.decision.task} of {rows:,} {level}s by {models} model(s)"]
        parts += [f"sampled in {self.draws} draw(s)"] * (self.second_draw is not None)
        return ", ".join(parts + [f"{self.num_negatives:,} drawn negatives left out"] * bool(self.num_negatives))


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
        target=recorded.target_key,
        ignore_index=recorded.ignore_index,
        class_names=recorded.class_names,
    )


def adapter_as_fields(adapter: ModelAdapter) -> dict[str, Any]:
    """The way back from :func:`recorded_adapter`."""
    same = {
        name: getattr(adapter, name)
        for name in ("level", "output", "multilabel", "output_index", "query", "mask", "ignore_index")
    }
    names = adapter.class_names and list(adapter.class_names)
    return same | {"decision": decision_of(adapter), "target_key": adapter.target, "class_names": names}
