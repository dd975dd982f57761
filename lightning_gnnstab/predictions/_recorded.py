"""What a model answered, kept by the user's ids, so that the model need not run again."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from .._frames import Tabular
from ..data import Column, Stage, as_array, take
from ..model import ModelAdapter, decision_of, task_of
from ..tasks import Decision
from ._record_tables import score_columns, side_by_side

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
            strings, dates or larger integers. A large table's strings are a sequence that reads like a list.
        level: What a row is: ``"node"``, ``"edge"`` or ``"graph"``; ``None`` where a table does not tell.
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
        groups: The user's attributes by name, with a value for each row.
        has_scores: False for a table of decisions alone, whose ``outputs`` are 0 and 1.
        names_are_guessed: Whether the ``class_names`` are a table's words, in the order of the alphabet.
        neighbourhoods: ``[rows]``: for each node, a digest of the ids of those that point to it.
        held_for: ``[rows, labels]``: after ``hold_back``, for how many releases in a row each answer has been held.
        made_at: When it was recorded, read or held back.
        made_from: The ``model``'s class, a digest of its ``weights`` and the class of the ``data``; or the ``table``.
    """

    outputs: Tensor
    ids: list[Column]
    level: Literal["node", "edge", "graph"] | None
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
    groups: dict[str, Column] = field(default_factory=dict)
    has_scores: bool = True
    names_are_guessed: bool = False
    neighbourhoods: Tensor | None = None
    held_for: Tensor | None = None
    made_at: datetime | None = field(default=None, compare=False)
    made_from: dict[str, str] = field(default_factory=dict, compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"groups": {}, "made_from": {}} | state)  # an older release's pickle lacks them

    @property
    def is_from_table(self) -> bool:
        """Whether ``read_predictions`` made it, so that its ids may have lost their type."""
        return "table" in self.made_from

    def _values(self) -> Tensor:
        task = task_of(recorded_adapter(self))
        return torch.stack([task.values(task.read(own)) for own in self.outputs])

    def _decided(self, values: Tensor) -> Tensor:
        """``[models, rows, labels]``."""
        rows, labels = torch.ones_like(values[0, ..., 0]).nonzero().t()
        queries = None if self.queries is None else self.queries[rows]
        task = task_of(recorded_adapter(self))
        return task.answers(values.flatten(1, 2), None, labels, queries).decided.view(values.shape[:3])

    def to_frame(self, *, wide: bool = False) -> "pd.DataFrame":
        """The answers as a table.

        Args:
            wide: With several labels or targets, give each its own columns, as ``read_predictions`` takes them. A
                ranking's queries and candidates become ``source`` and ``destination``.

        Returns:
            A row for each item: its ``id``, or a link's ``source`` and ``destination``; its ``time`` and ``label``
            column, if there are such; the ``target``; and the ``answer``, or an ensemble's ``answer_0``, ``answer_1``
            and so on. That is the class, the value, or in a ranking 1 for an item in its top k. Then its ``score``, or
            ``score_<class>`` for each of several classes, of an ensemble as the mean; after ``hold_back`` whether it is
            ``held`` and ``held_for`` how many releases; and the groups.
        """
        import pandas as pd

        task, values = task_of(recorded_adapter(self)), self._values()
        mean, (num_rows, width) = values.mean(0, keepdim=True), values.shape[1:3]
        names = self.class_names if self.output_index is None else None
        own: dict[str, Column] = {} if self.target is None else {"target": self.target.flatten()}
        decided = self._decided(mean if wide else values).flatten(1)
        decided = decided.long() if wide and not task.is_continuous and not decided.isnan().any() else decided
        own |= {"answer" if len(decided) == 1 else f"answer_{m}": each for m, each in enumerate(decided)}
        own |= score_columns(task, mean[0].flatten(0, 1), names) if self.has_scores else {}
        own |= (
            {} if self.held_for is None else {"held": self.held_for.flatten() > 0, "held_for": self.held_for.flatten()}
        )
        rows, labels = torch.arange(num_rows).repeat_interleave(width), torch.arange(width).repeat(num_rows)
        if wide and width > 1 and not task.has_queries:
            rows, own = torch.arange(num_rows), side_by_side(own, width, names)
        ids, label = [take(column, rows) for column in self.ids], None
        if width > 1 and len(rows) > num_rows:
            label = labels if self.candidates is None else take(self.candidates, labels)
            ids, label = ([*ids, label], None) if wide and len(ids) == 1 else (ids, label)
        columns = id_columns(ids, None if self.times is None else self.times[rows])
        columns |= ({} if label is None else {"label": label}) | own
        if self.query is not None and self.queries is not None:
            columns.setdefault(self.query, self.queries[rows])
        columns |= {
            f"group_{name}" if name in columns else name: take(each, rows) for name, each in self.groups.items()
        }
        return pd.DataFrame({name: as_array(column) for name, column in columns.items()})

    def _caption(self) -> str:
        (models, rows, _), level = self.outputs.shape, "link" if self.level == "edge" else self.level or "item"
        parts = [f"{self.decision.task} of {rows:,} {level}s by {models} model(s)"]
        parts += [] if self.held_for is None else [f"{int(self.held_for.count_nonzero()):,} held back"]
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
