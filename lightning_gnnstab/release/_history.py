"""A row of releases: each one's change from the one before, and the items that keep changing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from .._checks import warn_ignored
from .._frames import Tabular, frame_of_rows
from ..data import as_array, take
from ..measures import differ
from ..model import ModelAdapter
from ..numerics import Estimate
from ..predictions import Layout, Matching, Predictor, RecordedPredictions, id_columns, opened
from ..sheets import DecimalMark, is_table
from ..tasks import Decision, task_for
from ._change import quality_of
from ._comparison import ReleaseComparison
from ._lists import as_links
from ._order import Order, by_name, name_of, releases_in
from ._release import compare_release
from ._sides import tables_read

if TYPE_CHECKING:
    import pandas as pd

_OF_A_CHANGE = ["release", "before", "after"]


@dataclass(frozen=True, repr=False, eq=False)
class ReleaseHistory(Tabular):
    """What ``release_history`` found. ``write_report`` makes a page of it.

    Attributes:
        releases: By name, the oldest first: each one's row of ``to_frame``.
        ordered_by: ``"time"`` of recording, ``"name"``, or ``"given"``.
        decision: The last release's task, with its threshold, tolerance or length of lists.
        level: What a row is: ``"node"``, ``"edge"``, ``"graph"``, or ``"item"`` where tables do not tell.
        main_measure: As in a ``ReleaseComparison``.
        steps: For each release but the first, its rows of ``changes`` without ``back``. Empty in a regression without
            a tolerance.
    """

    releases: dict[str, dict[str, Any]]
    ordered_by: str
    decision: Decision
    level: str
    main_measure: str
    steps: list["pd.DataFrame"]

    def to_frame(self) -> "pd.DataFrame":
        """The releases as a table.

        Returns:
            A row for each release: when a record was ``made_at``, and its number of ``items``. Against the release
            before: how many are ``new``, have ``vanished`` and have ``changed``, and the measures of
            ``compare_release``, with the ``low`` and ``high`` of the ``main_measure``; those that need no labels count
            the unlabelled items too. Then any ``sampling_noise`` in that measure, its quality on its own labels, how
            many answers are ``held``, and for how many releases the ``longest_held`` one has been.
        """
        rows = list(self.releases.values())
        columns = dict.fromkeys(key for row in (*rows[:0:-1], rows[0]) for key in row)
        return frame_of_rows(self.releases).loc[list(self.releases), list(columns)].rename_axis("release")

    @cached_property
    def _changes(self) -> "pd.DataFrame":
        """Indexed by a number for each item."""
        import pandas as pd

        if not self.steps:
            raise ValueError("Nearly every value differs a little. Give the `tolerance` beyond which one has changed.")
        steps = [step for step in self.steps if len(step)] or self.steps[-1:]
        keys = [name for name in steps[0] if name not in _OF_A_CHANGE]
        mixed = [key for key in keys if len({type(value) for step in steps for value in step[key][:1]}) > 1]
        table = pd.concat([step.astype(dict.fromkeys(mixed, str)) for step in steps])  # a file's ids have no type
        table.index = table.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
        table = table.sort_index(kind="stable")
        answers, item = pd.concat([table["before"], table["after"]]), torch.tensor(table.index.to_numpy())
        numbers = answers.factorize()[0] if self.decision.tolerance is None else answers.to_numpy()
        (before, after), back = torch.tensor(numbers).view(2, len(table)), torch.zeros(len(table), dtype=torch.bool)
        for lag in range(1, len(steps)):
            back[lag:] |= (item[lag:] == item[:-lag]) & ~differ(after[lag:], before[:-lag], self.decision.tolerance)
        return table.assign(back=back.numpy())

    def changes(self) -> "pd.DataFrame":
        """Every change of an answer between two releases in a row that both have the item.

        Returns:
            A row for each, item by item: the ``id``, or a link's ``source`` and ``destination``, with any ``time`` and
            ``label``; the ``release`` that changed it; the answers ``before`` and ``after``, with classes by name; and
            whether it went ``back`` to an answer that it had left earlier.
        """
        return self._changes.reset_index(drop=True)

    @cached_property
    def _flipping(self) -> "pd.DataFrame":
        of_items = self._changes.groupby(level=0)["back"]
        last = self._changes[~self._changes.index.duplicated(keep="last")]
        table = last.drop(columns=[*_OF_A_CHANGE, "back"]).assign(
            changes=of_items.size(), returns=of_items.sum(), last_change=last["release"], answer=last["after"]
        )
        return table.sort_values(["changes", "returns"], ascending=False, kind="stable")

    def flipping(self) -> "pd.DataFrame":
        """The items whose answer has changed, those with the most changes first.

        Returns:
            A row for each, named as in ``changes``: its number of ``changes``, how many of them were ``returns`` to an
            earlier answer, the release of its ``last_change``, and the ``answer`` that this gave it.
        """
        return self._flipping.reset_index(drop=True)

    def _caption(self) -> str:
        order = {"time": "the order of their recording", "name": "the order of their names", "given": "the given order"}
        return f"{len(self.releases)} releases in {order[self.ordered_by]}"

    def _overview(self) -> "pd.DataFrame":
        table = self.to_frame()
        shown = ["items", self.main_measure, "average_precision", "accuracy", "error"]
        return table[[name for name in shown if name in table] + ["held"] * bool(table["held"].any())]


def _named(numbers: torch.Tensor, names: Sequence[str]) -> np.ndarray:
    known = [*names, *map(str, range(len(names), int(numbers.max()) + 1 if len(numbers) else 0))]
    return np.array(known, dtype=object)[numbers.long().numpy()] if names else numbers.long().numpy()


def _changed(change: ReleaseComparison, release: str, names: Sequence[str], by_time: bool) -> "pd.DataFrame":
    import pandas as pd

    task, before, after = change._change.task, change._change.old.decided[0], change._change.new.decided[0]
    items = (change._is_changed & (before + after).isfinite()).nonzero().flatten()
    rows, names = change.rows[items], change.class_names or names
    times = change.times[rows] if by_time and change.times is not None else None
    ids = id_columns([take(column, rows) for column in change.ids], times)
    columns: dict[str, Any] = {name: as_array(column) for name, column in ids.items()}
    if change.labels is not None:
        columns["label"] = _named(change.labels[items], names)
    names = names if task.has_classes and change.labels is None else ()
    old, new = (own[items].numpy() if task.is_continuous else _named(own[items], names) for own in (before, after))
    return pd.DataFrame(columns | {"release": release, "before": old, "after": new})


def _quality(record: RecordedPredictions) -> dict[str, float]:
    if record.target is None:
        return {}
    (source,) = Predictor.of(record, "releases").sources
    lineup = Matching([[source]], source).line_up(torch.arange(len(record.ids[0]))).averaged(0)
    task, answers = lineup.task(0), lineup.answers(0)
    names = (name for name in task.qualities(answers) if record.has_scores or name != "average_precision")
    return {name: quality_of(task, name, answers, 0) for name in names}


def _row(
    record: RecordedPredictions, measure: str, counts: dict[str, int], found: dict[str, Estimate]
) -> dict[str, Any]:
    links, is_read = as_links(record)[0], record.is_from_table and "held back" not in record.made_from
    row: dict[str, Any] = {"made_at": None if is_read else record.made_at, "items": len(links.ids[0]), **counts}
    row |= {name: estimate.mean for name, estimate in found.items()}
    row |= {"low": found[measure].low, "high": found[measure].high} if measure in found else {}
    noise = None if record.second_draw is None else compare_release(record, record).on_all_items.sampling_noise
    row |= {"sampling_noise": noise[measure].mean} if noise is not None and measure in noise else {}
    held = torch.zeros(1, dtype=torch.long) if record.held_for is None else record.held_for
    return row | _quality(links) | {"held": int(held.count_nonzero()), "longest_held": int(held.max())}


def _given(releases: Any, order: Order) -> tuple[dict[str, Any], str]:
    if isinstance(releases, str | PathLike):
        return releases_in(releases, order)
    if not isinstance(releases, Mapping | list | tuple):
        raise TypeError(f"`releases` must be a folder, a list or a dict; got {type(releases).__name__}.")
    if order is not None:
        warn_ignored("order", "a list or a dict is taken in its own order")
    if isinstance(releases, Mapping):
        pairs = [(str(name), own) for name, own in releases.items()]
    else:
        pairs = [(name_of(r) if isinstance(r, str | PathLike) else str(n), r) for n, r in enumerate(releases, 1)]
    found = {name: [own] if is_table(own) else opened(own, "releases") for name, own in by_name(pairs).items()}
    for name, own in found.items():
        if len(own) != 1 or not (is_table(own[0]) or isinstance(own[0], RecordedPredictions)):
            raise TypeError(f"The release {name!r} is no record or table. Make one with `record_predictions`.")
    return {name: own for name, (own,) in found.items()}, "given"


def release_history(
    releases: Any,
    *,
    order: str | Sequence[str] | None = None,
    id_key: str | Sequence[str] | None = None,
    scores: str | Sequence[str] | None = None,
    answers: str | Sequence[str] | None = None,
    labels: str | Sequence[str] | None = None,
    time: str | None = None,
    adapter: ModelAdapter | None = None,
    output: Literal["probs", "logits"] = "probs",
    decimal: DecimalMark | None = None,
) -> ReleaseHistory:
    """Compare each release with the one before, and find the items whose answer keeps changing.

    Args:
        releases: A folder of recorded folders and tables; or those, records or DataFrames as a list or as a dict by
            name, the oldest first. A recorded ensemble counts as its average.
        order: Of a folder: the names of the releases to take, the oldest first, or ``"name"`` or ``"time"``. By default
            the time of recording if all have one, or else the numbers or dates in their names.
        id_key: Of tables, as in ``read_predictions``.
        scores: Likewise.
        answers: Likewise.
        labels: Likewise. A release without any has no quality.
        time: Likewise.
        adapter: Likewise. What it leaves open is as in the first record.
        output: Likewise.
        decimal: Likewise.

    Returns:
        The change, the quality and the held items of each release, and every change of an item.

    Raises:
        ValueError: There are fewer than two releases, or nothing tells the order of a folder's.

    Example:
        >>> import pandas as pd
        >>> months = [pd.DataFrame({"id": ["ann", "bo"], "score": [p, 0.9]}) for p in (0.4, 0.6, 0.3)]
        >>> release_history(months).flipping()[["id", "changes", "returns"]].values.tolist()
        [['ann', 2, 1]]
    """
    given, ordered_by = _given(releases, order)
    if len(given) < 2:
        raise ValueError(f"A history needs at least two recorded releases or tables; found {len(given)}.")
    layout = Layout(id_key, scores, answers, labels, None, time, output, decimal)
    if not any(map(is_table, given.values())):
        unused = [name for name, value in vars(layout).items() if value != getattr(Layout, name)]
        for name in unused + ["adapter"] * (adapter is not None):
            warn_ignored(name, "no release is a table")
    read = tables_read({"releases": list(given.values())}, layout, adapter, None)["releases"]
    records = dict(zip(given, read, strict=True))
    names = next((own.class_names for own in read if own.class_names and own.output_index is None), ())
    by_time, measured, steps = any(record.time_is_id for record in read), dict[str, Any](), []
    for old, new in pairwise(records):
        try:
            change = compare_release(records[new], records[old])
        except ValueError as error:
            raise ValueError(f"With {old!r} as the reference and {new!r} as the candidate: {error}") from error
        every = change.on_all_items
        counts = {"new": change.num_new, "vanished": change.num_vanished, "changed": int(every._is_changed.sum())}
        measured[new] = counts, change._change.estimates() | ({} if every is change else every._change.estimates())
        if not task_for(change.decision).is_continuous or change.decision.tolerance is not None:
            steps.append(_changed(every, new, names, by_time))
    rows = {name: _row(own, change.main_measure, *measured.get(name, ({}, {}))) for name, own in records.items()}
    return ReleaseHistory(rows, ordered_by, change.decision, change.level, change.main_measure, steps)
