"""From the text in a sheet's label columns to classes, yes-or-no labels or values. Where it is ambiguous, it asks."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .._checks import warn
from ._sheet import folded, listed_rows

LabelTask = Literal["classification", "regression"]
DecimalMark = Literal[".", ","]
Cells = dict[int, str]
"""A column's labels by row, without the missing ones."""

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_NO_AND_YES = (("no", "yes"), ("n", "y"), ("false", "true"), ("negative", "positive"), ("-", "+"))
_NEGATION = r"(non|not|no|in|im|un)[-_ ]?"
_MOST_CLASSES_NAMED = 10


@dataclass(frozen=True)
class Labels:
    """``values`` is ``[rows, columns]``, with NaN where a label is missing. A regression has no ``classes``."""

    values: Tensor
    classes: list[str]


def is_missing(cell: str) -> bool:
    return folded(cell) in _MISSING


def _number(cell: str, mark: str) -> float | None:
    """With ``mark`` before the decimals. The other mark, a space or an apostrophe may group thousands."""
    text, grouping = cell.replace("\N{MINUS SIGN}", "-"), "[,\\s'’]" if mark == "." else "[.\\s'’]"
    whole, decimals = rf"([0-9]+|[1-9][0-9]{{0,2}}({grouping}[0-9]{{3}})+)", rf"[{mark}][0-9]"
    if not re.fullmatch(rf"[-+]?({whole}({decimals}*)?|{decimals}+)([eE][-+]?[0-9]+)?", text):
        return None
    return float(re.sub(grouping, "", text).replace(mark, "."))


def _is_number(cell: str) -> bool:
    return any(_number(cell, mark) is not None for mark in ".,")


def numbers_in(column: str, cells: Cells, decimal: DecimalMark | None, delimiter: str, advice: str) -> dict[int, float]:
    """One decimal mark holds for the whole column, so ``0,5`` settles what ``1,234`` means."""
    if words := [row for row, cell in cells.items() if not _is_number(cell)]:
        raise ValueError(
            f"Column {column!r} should hold numbers, but has text in {listed_rows(words)}, such as "
            f"{cells[words[0]]!r}. {advice}"
        )
    is_plain = delimiter == "," and not any("," in cell for cell in cells.values())
    marks = decimal or ("." if is_plain else ".,")
    readings = [{row: value for row, c in cells.items() if (value := _number(c, m)) is not None} for m in marks]
    complete = [reading for reading in readings if len(reading) == len(cells)]
    if not complete:
        odd = [row for row in cells if row not in max(readings, key=len)]
        raise ValueError(
            f"Column {column!r} has another decimal mark than {f'`decimal={decimal!r}`' if decimal else 'the rest'} "
            f"in {listed_rows(odd)}, such as {cells[odd[0]]!r}. Write all its numbers in one way."
        )
    for row in (row for row in cells if complete[0][row] != complete[-1][row]):
        raise ValueError(
            f"{cells[row]!r} in row {row} of column {column!r} could be {complete[0][row]:g} or {complete[-1][row]:g}. "
            "Say which mark stands before the decimals: `decimal='.'` or `decimal=','`."
        )
    return complete[0]


def negative_first(words: list[str]) -> list[str] | None:
    """Two words as no and yes, if they show which is which."""
    for no, yes in (words, words[::-1]) if len(words) == 2 else ():
        if (folded(no), folded(yes)) in _NO_AND_YES or re.fullmatch(_NEGATION + re.escape(folded(yes)), folded(no)):
            return [no, yes]
    return None


def _word_classes(columns: dict[str, Cells]) -> list[str]:
    """Each in its commonest spelling: ``Active`` and ``active`` are one class."""
    spellings: dict[str, str] = {}
    for word, _ in Counter(cell for cells in columns.values() for cell in cells.values()).most_common():
        spellings.setdefault(folded(word), word)
    words = [spellings[key] for key in sorted(spellings)]
    if ordered := negative_first(words):
        return ordered
    if len(words) == 2 and len(columns) == 1:
        warn(f"{words[1]!r} counts as the positive class. `classes` sets the order.")
    elif len(words) == 2:
        raise ValueError(f"Which of {words[0]!r} and {words[1]!r} means yes? List them in `classes`, with no first.")
    return words


def _class_numbers(column: str, cells: Cells, classes: Sequence[str]) -> dict[int, float]:
    def key(text: str) -> str | float:
        return folded(text) if (number := _number(text, ".")) is None else number  # 1.0 is the class 1

    numbers = {key(name): float(number) for number, name in enumerate(classes)}
    if len(numbers) < len(classes):
        raise ValueError(f"`classes` names a class twice: {list(classes)}.")
    if unknown := [row for row, cell in cells.items() if key(cell) not in numbers]:
        raise ValueError(
            f"Column {column!r} has labels that are not among the `classes` {list(classes)} in "
            f"{listed_rows(unknown)}, such as {cells[unknown[0]]!r}."
        )
    return {row: numbers[key(cell)] for row, cell in cells.items()}


def _numeric_classes(columns: dict[str, dict[int, float]], task: LabelTask | None) -> list[float]:
    """Empty for a regression."""
    values = sorted({value for own in columns.values() for value in own.values()})
    are_whole = all(value.is_integer() for value in values)
    if task == "classification" and not are_whole:
        raise ValueError("`task` is 'classification', but the labels have fractions. Make it 'regression'.")
    if task is not None or set(values) <= {0, 1}:
        return [] if task == "regression" else values
    if are_whole:
        raise ValueError(
            f"The labels are {len(values):,} whole numbers from {values[0]:g} to {values[-1]:g}, which could be "
            "classes or values. Set `task` to 'classification' or 'regression'."
        )
    for column in (column for column, own in columns.items() if set(own.values()) <= {0, 1}):
        raise ValueError(
            f"Column {column!r} holds only 0 and 1, and other label columns hold values. Study them apart, or set "
            "`task` to 'regression'."
        )
    return []


def _check_classes(columns: dict[str, dict[int, float]], classes: list[str]) -> None:
    named = ", ".join(map(repr, classes[:_MOST_CLASSES_NAMED])) + ", …" * (len(classes) > _MOST_CLASSES_NAMED)
    if len(classes) < 2:
        raise ValueError(f"Every label is {named}, so there is nothing to learn.")
    if len(columns) > 1 and len(classes) > 2:
        raise ValueError(f"Several label columns must all hold the same two answers, or all values; got {named}.")
    counts = Counter(number for own in columns.values() for number in own.values())
    if alone := [row for own in columns.values() for row, number in own.items() if counts[number] == 1]:
        warn(f"No other row has the class of {listed_rows(alone)}. The classes are {named}.")


def read_labels(
    columns: dict[str, Cells],
    rows: Sequence[int],
    task: LabelTask | None,
    classes: Sequence[str] | None,
    decimal: DecimalMark | None,
    delimiter: str,
) -> Labels:
    """The labels of ``rows``, in that order."""
    has_numbers = any(_is_number(cell) for cells in columns.values() for cell in cells.values())
    if classes is not None or not (has_numbers or task == "regression"):
        names = _word_classes(columns) if classes is None else [str(name) for name in classes]
        found = {column: _class_numbers(column, cells, names) for column, cells in columns.items()}
    else:
        advice = "Correct or empty those cells. If the labels are classes, list them in `classes`."
        found = {column: numbers_in(column, cells, decimal, delimiter, advice) for column, cells in columns.items()}
        numbers = {value: float(number) for number, value in enumerate(_numeric_classes(found, task))}
        names = [f"{value:.0f}" for value in numbers]
        if numbers:
            found = {column: {row: numbers[value] for row, value in own.items()} for column, own in found.items()}
    if names:
        _check_classes(found, names)
    return Labels(torch.tensor([[own.get(row, math.nan) for own in found.values()] for row in rows]), names)
