"""The tables on the page of a comparison, as text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..study import ReleaseComparison
from ._change import CAUSES, CHANGE_MEASURES, ChangeWords, amount, points
from ._words import MISSING, number, percent

MOST_GROUPS, MOST_ITEMS, UNFOLDED_ITEMS = 5, 50, 10
_MOST_COLUMNS = 3
_IDS = ("id", "source", "destination", "time", "label")


def cause_rows(said: ChangeWords) -> list[tuple[str, str, Any, float]]:
    """Each one's name, meaning, estimate, and the length of its bar. The whole change comes last."""
    key = said.change.main_measure
    rows = [(*CAUSES[name], own) for name, own in said.causes.items()]
    rows.append(("The whole change", "The candidate against the release", said.change.summary[key]))
    largest = max(amount(key, own.mean) for *_, own in rows) or 1
    return [(name, meaning, own, amount(key, own.mean) / largest) for name, meaning, own in rows]


def quality_rows(change: ReleaseComparison) -> list[tuple[Any, list[tuple[str, str]]]]:
    """For each measure, the value and the interval of the release, the candidate and their difference."""
    rows = []
    for name in change.summary.reference_quality:
        measure = CHANGE_MEASURES[name]
        *sides, gap = (change.summary.quality[f"{side}_{name}"] for side in ("reference", "candidate", "difference"))
        ends = "" if math.isnan(gap.low) else f"{points(measure, gap.low)} to {points(measure, gap.high)}"
        cells = [(measure.write(own.mean), measure.interval(own)) for own in sides]
        rows.append((measure, [*cells, (points(measure, gap.mean), ends)]))
    return rows


def item_name(row: Mapping[str, Any]) -> str:
    name = row["id"] if "id" in row else f"{row['source']} → {row['destination']}"
    return f"{name} at {row['time']}" if "time" in row else str(name)


@dataclass(frozen=True)
class ChangedItem:
    name: str
    label: str
    answers: list[tuple[str, str]]
    """The release's and the candidate's, each with its score."""
    truth: str
    causes: list[str]
    """Those that flip it alone."""
    has_other_neighbours: bool
    groups: list[str]


@dataclass(frozen=True)
class ChangedItems:
    count: int
    groups: list[str]
    rows: list[ChangedItem]


def changed_items(said: ChangeWords) -> ChangedItems:
    """With the unlabelled ones, whose answers are served too."""
    change, every = said.change, said.change.on_all_items
    table = every.changed()
    count, width = len(table), len(table.columns) - len(change.groups)
    table, groups = table.iloc[:MOST_ITEMS, :width], table.iloc[:MOST_ITEMS, width : width + _MOST_COLUMNS]
    if every is not change:
        keys = [name for name in _IDS if name in table]
        table = table.merge(change.changed()[[*keys, "target"]].drop_duplicates(keys), "left", keys)
    values = groups.astype(object).to_numpy().tolist()
    rows = [_item(said, row, own) for row, own in zip(table.to_dict("records"), values, strict=True)]
    return ChangedItems(count, list(change.groups)[:_MOST_COLUMNS], rows)


def _item(said: ChangeWords, row: dict[str, Any], groups: list[Any]) -> ChangedItem:
    def answer(*sides: str) -> tuple[str, str]:
        """Of an ensemble in pairs, its members' distinct answers."""
        score = row.get(f"{sides[0]}_score") if said.change.has_scores and len(sides) == 1 else None
        return " or ".join(dict.fromkeys(said.answer(row[side]) for side in sides)), "" if score is None else number(
            score
        )

    members = ["reference"] if "reference" in row else [f"reference_{m}" for m in range(len(said.change.reference))]
    truth = row.get("target", math.nan)
    causes = [CAUSES[name][0].lower() for name in said.causes if row.get(f"flipped_by_{name}")]
    return ChangedItem(
        item_name(row),
        f"{said.task.column} {said.name(row['label'])}" if "label" in row else "",
        [answer(*members), answer("candidate")],
        f"{truth:g}" if said.task.has_queries and not math.isnan(truth) else said.answer(truth),
        causes,
        bool(row.get("neighbourhood_changed")),
        [number(value) if isinstance(value, float) else str(value) for value in groups],
    )


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def origin(change: ReleaseComparison, side: str) -> tuple[str, str]:
    """When it was made, and from what."""
    made = change.made.get(side, {})
    parts = [f"{key} {value[:12] if key == 'weights' else value}" for key, value in made.items() if key != "at"]
    verb = "held back" if "held back" in made else "read" if "table" in made else "recorded"
    when = f"{verb} {moment(datetime.fromisoformat(made['at']))}" if "at" in made else MISSING
    text = ", ".join(parts).replace("table The table", "a DataFrame")
    return when, text or "a model that ran for this comparison, or a record that does not tell"


def share_or_amount(said: ChangeWords, value: float) -> str:
    return number(value) if said.is_amount else percent(value)
