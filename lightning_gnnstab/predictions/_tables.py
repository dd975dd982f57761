"""Any model's answers, from a table of ids and scores to a record."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from .._checks import check_choice
from .._numbers import listed
from ..data import Column, numbered, repeated_rows
from ..model import ModelAdapter, or_default, task_of
from ..sheets import DecimalMark, Table, is_table
from ._recorded import RecordedPredictions, adapter_as_fields
from ._table_classes import Classes, classes_in

Names = str | Sequence[str] | None
_USUAL = {
    "scores": ("score", "probability"),
    "answers": ("answer", "prediction"),
    "labels": ("target", "label"),
    "held": ("held_for", "held"),
}
_SUM_TOLERANCE = 2e-2


def _as_list(names: Any) -> list[str]:
    if names is None or isinstance(names, str | int):
        return [] if names is None else [str(names)]
    return list(map(str, names.values() if isinstance(names, Mapping) else names))


@dataclass(frozen=True)
class Layout:
    """What the columns of a table are. The fields are the arguments of ``read_predictions``."""

    id_key: Any = None
    scores: Names = None
    answers: Names = None
    labels: Names = None
    groups: Names = None
    time: str | None = None
    output: Literal["probs", "logits"] = "probs"
    decimal: DecimalMark | None = None

    def open(self, source: Any, or_usual: bool = False) -> Table:
        check_choice("output", self.output, ("probs", "logits"))
        check_choice("decimal", self.decimal, (None, ".", ","))
        named = self.names("id_key")
        return Table(source, named + ["id", "source"] * (or_usual or not named), self.decimal)

    def as_far_as_in(self, table: Table) -> Self:
        """Of several tables, each need have only some of the columns, and may have the usual ones in their place."""
        lacking: dict[str, Any] = {
            name: None for name in ("scores", "answers", "labels") if not any(map(table.has, self.names(name)))
        }
        if not any(map(table.has, self.names("id_key"))) and (table.has("id") or table.has("source")):
            lacking["id_key"] = None
        return replace(self, groups=list(filter(table.has, self.names("groups"))), **lacking)

    def names(self, field: str) -> list[str]:
        return _as_list(getattr(self, field))


def _usual(table: Table, kind: str) -> list[str]:
    """The columns that ``to_frame`` writes, and their common other names."""
    for name in _USUAL[kind]:
        if table.has(name):
            return [name]
    several = ([head for head in table.columns if head.casefold().startswith(f"{name}_")] for name in _USUAL[kind])
    return next((own for own in several if len(own) > 1), [])


def read_predictions(
    source: Any,
    *,
    id_key: str | Sequence[str] | Mapping[str, str] | None = None,
    scores: Names = None,
    answers: Names = None,
    labels: Names = None,
    groups: Names = (),
    time: str | None = None,
    adapter: ModelAdapter | None = None,
    output: Literal["probs", "logits"] = "probs",
    decimal: DecimalMark | None = None,
) -> RecordedPredictions:
    """Make a record of a table with any model's answers, so that it can be compared, analysed, distilled or held.

    If neither ``scores`` nor ``answers`` is given, the columns are those that ``to_frame`` writes: ``score`` or
    ``score_<class>``, ``answer`` and ``target``. ``probability``, ``prediction`` and ``label`` count too.

    Args:
        source: A pandas DataFrame, or the path of a CSV file, which may be compressed, or of a Parquet file.
        id_key: The column with the ids, by default ``id``; or two for a link's ends, by default ``source`` and
            ``destination``. A model is compared by the graph's attribute of that name, unless its ``id_key`` is given.
        scores: One column with the probability of a positive, a value, or a ranking's score; or one for each class,
            label or target.
        answers: The column with the decisions, or one for each label or target. In a ranking, any number above 0 marks
            a listed item. Beside ``scores``, they are checked to follow from those.
        labels: The column with the true classes, values or relevance, or one for each label or target. Cells may be
            empty.
        groups: Columns that divide the items, for ``by_group`` and for limits on the worst group.
        time: A column of numbers, if the same id occurs at several times.
        adapter: The task with its threshold, tolerance or length of lists, the ``class_names``, and as ``query`` the
            column that says which list a row competes in. That is by default a link's source.
        output: What the scores of a classification are: ``"probs"`` or ``"logits"``.
        decimal: The mark before the decimals, where the cells leave that open.

    Returns:
        A record like that of ``record_predictions``.

    Raises:
        ValueError: A column is missing, or cells cannot be read. The message names their rows.

    Example:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"account": ["007", "042"], "risk": [0.1, 0.3]})
        >>> old = read_predictions(table, id_key="account", scores="risk", adapter=ModelAdapter(threshold=0.2))
        >>> old.to_frame()["answer"].tolist()
        [0.0, 1.0]
    """
    layout = Layout(id_key, scores, answers, labels, groups, time, output, decimal)
    return record_of(layout.open(source), layout, adapter)


def _columns(table: Table, layout: Layout, adapter: ModelAdapter) -> dict[str, list[str]]:
    columns = {name: layout.names(name) for name in ("id_key", "scores", "answers", "labels", "groups", "time")}
    if not columns["id_key"]:
        columns["id_key"] = ["source", "destination"] if table.has("source") and table.has("destination") else ["id"]
    if len(columns["id_key"]) > 2:
        raise ValueError(f"`id_key` names one column, or two for a link's ends; got {columns['id_key']}.")
    if not columns["scores"] and not columns["answers"]:
        columns |= {kind: columns[kind] or _usual(table, kind) for kind in ("scores", "answers", "labels")}
        columns["time"] = columns["time"] or ["time"] * (table.has("time") and table.has("answer"))
        if columns["scores"] and len(columns["answers"]) != (len(columns["scores"]) if _is_wide(adapter) else 1):
            columns["answers"] = []  # those of an ensemble's members
    if not columns["scores"] and not columns["answers"]:
        raise ValueError(
            f"{table.name} has the columns {listed(list(map(repr, table.columns)))}. Name those with the model's "
            "scores as `scores`, or that with its decisions as `answers`."
        )
    return columns | {"held": _usual(table, "held"), "query": _as_list(adapter.query)}


def _by_name(columns: dict[str, list[str]], layout: Layout, adapter: ModelAdapter) -> ModelAdapter:
    """Columns that were found by their usual names stand in the file's order, which the next file need not share."""
    found = [
        kind for kind in ("scores", "answers", "labels", "held") if len(columns[kind]) > 1 and not layout.names(kind)
    ]
    if not found or (found[0] != "scores" and layout.names("scores")):
        return adapter
    endings = {
        kind: {re.sub("^(held_for|[^_]*)_", "", head, flags=re.I): head for head in columns[kind]} for kind in found
    }
    own = list(endings[found[0]])
    are_numbers = set(own) == set(map(str, range(len(own))))
    is_named = adapter.class_names is not None and set(adapter.class_names) == set(own)
    names = list(adapter.class_names or ()) if is_named else sorted(own, key=int) if are_numbers else own
    columns |= {kind: [each[name] for name in names] for kind, each in endings.items() if set(each) == set(names)}
    return adapter if are_numbers or is_named else replace(adapter, class_names=names)


def _is_wide(adapter: ModelAdapter) -> bool:
    """Whether each column is a label or target of its own."""
    return bool(adapter.multilabel) or not task_of(adapter).has_classes


def record_of(table: Table, layout: Layout, adapter: ModelAdapter | None) -> RecordedPredictions:
    given = or_default(adapter)
    names = given.class_names if given.output_index is None else None
    adapter = replace(given, output="logits", output_index=None, class_names=names, target=None, mask=None)
    columns, task = _columns(table, layout, adapter), task_of(adapter)
    adapter = _by_name(columns, layout, adapter)
    as_numbers = ("scores", "time", *(() if task.has_classes else ("answers", "labels")))
    texts, numbers = (
        {name: kind for kind, own in columns.items() if (kind in as_numbers) == are_numbers for name in own}
        for are_numbers in (False, True)
    )
    table.load(texts, numbers)
    ids = [table.ids(name) for name in columns["id_key"]]
    times = _times(table, columns["time"][0]) if columns["time"] else None
    is_repeated = repeated_rows(ids)
    advice = "Give each item one row; if it has several times, name their column as `time`."
    table.refuse(
        is_repeated if times is None else repeated_rows([*ids, times]), columns["id_key"][0], "repeats an id", advice
    )
    queries = _queries(table, columns["query"], ids) if task.has_queries else None
    if task.has_classes:
        read = classes_in(table, columns, adapter, _scores(table, columns["scores"], adapter, layout.output))
        output = layout.output if columns["scores"] else "probs"
        adapter = replace(adapter, output=output, class_names=read.names, multilabel=read.is_multilabel or None)
    else:
        read, adapter = _values(table, columns, adapter, queries)
    fields = adapter_as_fields(adapter)
    fields["level"] = "edge" if len(ids) == 2 else adapter.level
    record = RecordedPredictions(
        read.outputs[None],
        ids,
        **fields,
        target=read.target,
        id_key=dict(layout.id_key) if isinstance(layout.id_key, Mapping) else columns["id_key"][0],
        task_was_given=given.task is not None,
        queries=queries,
        times=times,
        time_is_id=times is not None and bool(is_repeated.any()),
        groups={name: table.groups(name) for name in columns["groups"]},
        has_scores=bool(columns["scores"]),
        names_are_guessed=read.names_are_guessed,
        held_for=_held_for(table, columns["held"], read.outputs.size(1) if _is_wide(adapter) else 1),
        made_at=datetime.now(UTC),
        made_from={"table": table.name},
    )
    if columns["scores"] and read.answers is not None:
        advice = "Give the `threshold` or `top_k` that made them in `adapter`, or name only one of the two."
        differs = ~record._decided(record._values())[0].to(read.answers).isclose(read.answers).all(1)
        table.refuse(differs, columns["answers"][0], "does not follow from the scores", advice)
    return record


def _matrix(table: Table, names: list[str]) -> Tensor:
    return torch.from_numpy(np.stack([table.numbers(name) for name in names], 1))


def _complete(table: Table, names: list[str], *, finite: bool = True) -> Tensor:
    values = _matrix(table, names)
    for name, own in zip(names, values.t(), strict=True):
        table.refuse(~own.isfinite() if finite else own.isnan(), name, "has no number", "Fill in or drop those rows.")
    return values


def _times(table: Table, column: str) -> Tensor:
    times = _complete(table, [column])[:, 0]
    return times if bool((times % 1).any()) else times.long()


def _scores(table: Table, names: list[str], adapter: ModelAdapter, output: str) -> Tensor | None:
    if not names:
        return None
    scores = _complete(table, names)
    if output == "probs":
        advice = (
            "If these are logits, pass `output='logits'`; if values or a ranking's scores, the `task` in `adapter`."
        )
        for name, own in zip(names, scores.t(), strict=True):
            table.refuse((own < 0) | (own > 1), name, "has no probability", advice)
        if len(names) > 1 and not adapter.multilabel:
            advice = "If each column is a label of its own, pass `ModelAdapter(multilabel=True)`."
            table.refuse(
                (scores.sum(1) - 1).abs() > _SUM_TOLERANCE, names[0], "and the others do not add up to 1", advice
            )
    return scores


def _queries(table: Table, named: list[str], ids: list[Column]) -> Tensor:
    if named:
        return numbered(table.ids(named[0]))
    return numbered(ids[0]) if len(ids) == 2 else torch.zeros(len(ids[0]), dtype=torch.long)


def _values(
    table: Table, columns: dict[str, list[str]], adapter: ModelAdapter, queries: Tensor | None
) -> tuple[Classes, ModelAdapter]:
    """Of a regression or a ranking."""
    names = columns["scores"] or columns["answers"]
    if queries is not None and len(names) > 1:
        raise ValueError(f"A ranking has one row for each query and candidate, and one score; got the columns {names}.")
    if columns["labels"] and len(columns["labels"]) != len(names):
        raise ValueError(f"`labels` names {len(columns['labels'])} column(s) for the {len(names)} of {names}.")
    values = _complete(table, names, finite=queries is None)
    target = _matrix(table, columns["labels"]) if columns["labels"] else None
    if target is not None and adapter.ignore_index not in (None, ModelAdapter.ignore_index):
        target = target.masked_fill(target == adapter.ignore_index, torch.nan)
    answers = _complete(table, columns["answers"]) if columns["answers"] else None
    if queries is not None and answers is not None:
        answers = (answers > 0).double()
        if not columns["scores"]:
            values, adapter = answers, _with_length_of_lists(table, names[0], answers[:, 0], queries, adapter)
    return Classes(values, target, answers), adapter


def _with_length_of_lists(
    table: Table, column: str, flags: Tensor, queries: Tensor, adapter: ModelAdapter
) -> ModelAdapter:
    lengths = queries.bincount(flags).long()
    top_k = adapter.top_k or max(int(lengths.mode().values), 1)
    advice = "Without scores, all lists must be that long. Give `scores`, or drop those queries."
    table.refuse((lengths != top_k)[queries], column, f"lists other than {top_k} items for the query", advice)
    return replace(adapter, top_k=top_k)


def _held_for(table: Table, names: list[str], width: int) -> Tensor | None:
    """A mere flag counts as one release."""
    if len(names) != width:
        return None
    counts = []
    for name in names:
        codes, texts = table.distinct(name)
        words = [{"true": "1", "false": "0"}.get(text.casefold(), text) for text in texts]
        found = [int(float(word)) if re.fullmatch(r"[0-9]{1,9}(\.0*)?", word) else -1 for word in words]
        counts.append(torch.tensor([*found, 0])[codes])
        table.refuse(
            counts[-1] < 0, name, "does not say for how many releases the answer was held", "Rename the column."
        )
    return torch.stack(counts, 1)


def with_tables_read(givens: Sequence[Any], layout: Layout, adapters: Sequence[ModelAdapter | None]) -> list[Any]:
    """The arguments, with a record in place of each table in them. Each named column must be in some table."""
    parts = [list(given) if isinstance(given, list | tuple) else [given] for given in givens]
    tables = {id(each): layout.open(each, or_usual=True) for own in parts for each in own if is_table(each)}
    for field in ("scores", "answers", "labels") if tables else ():
        for name in (name for name in layout.names(field) if not any(own.has(name) for own in tables.values())):
            next(iter(tables.values())).load({name: field}, {})  # it names the columns that there are

    def read(entry: Any, adapter: ModelAdapter | None) -> Any:
        table = tables.get(id(entry))
        if table is None:
            return entry
        record = record_of(table, layout.as_far_as_in(table), adapter)
        table.unload()
        return record

    found = [[read(each, adapter) for each in own] for own, adapter in zip(parts, adapters, strict=True)]
    return [own if isinstance(given, list | tuple) else own[0] for given, own in zip(givens, found, strict=True)]
