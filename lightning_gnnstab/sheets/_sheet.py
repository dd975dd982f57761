"""A table of text cells from a CSV file, with its rows numbered as a spreadsheet numbers them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._files import AnyPath, expanded

_DELIMITERS = (",", ";", "\t", "|")
HEADER_WITHIN = 50
_MOST_LISTED = 10


@dataclass(frozen=True)
class Sheet:
    """``rows`` has the cells below the header by the row's number, without the rows that are empty."""

    file: str
    delimiter: str
    header: list[str]
    rows: dict[int, list[str]]

    def places(self, name: str) -> list[int]:
        """Case and spaces count only where they tell two columns apart."""
        exact = [place for place, head in enumerate(self.header) if head == name]
        return exact or [place for place, head in enumerate(self.header) if head and folded(head) == folded(name)]

    def position(self, name: str, argument: str) -> int:
        """Of the column that ``argument`` names."""
        found = self.places(name)
        if not found:
            raise ValueError(f"{self.file} has no column {name!r} for `{argument}`. It has {self.listed_columns()}.")
        if len(found) > 1:
            raise ValueError(f"{self.file} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0]

    def listed_columns(self) -> str:
        return ", ".join(repr(head) for head in self.header if head)


def folded(text: str) -> str:
    return " ".join(text.split()).casefold()


def listed_rows(rows: Sequence[int]) -> str:
    """Such as ``2 rows (7, 31)``."""
    more = f" and {len(rows) - _MOST_LISTED:,} more" if len(rows) > _MOST_LISTED else ""
    return f"{len(rows):,} row{'s' * (len(rows) != 1)} ({', '.join(map(str, rows[:_MOST_LISTED]))}{more})"


def _records(text: str, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    for cells in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in cells]


def find_header(text: str, column: str) -> tuple[int, str, list[str]] | None:
    """The first row that has ``column`` beside another, the delimiter that shows it, and its cells."""
    found = [
        (number, delimiter, cells)
        for delimiter in _DELIMITERS
        for number, cells in zip(range(1, HEADER_WITHIN + 1), _records(text, delimiter), strict=False)
        if folded(column) in map(folded, cells) and sum(map(bool, cells)) > 1
    ]
    return min(found, key=lambda header: header[0], default=None)


def read_sheet(path: AnyPath, column: str, argument: str) -> Sheet:
    """``column``, which ``argument`` named, is one that the header must have."""
    file = expanded(path)
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file.name} is not UTF-8 text. Save it as “CSV UTF-8”. ({error})") from error
    text = re.sub(r"\Asep=.\n", "", text)  # a spreadsheet obeys this line, and does not show it
    records: list[list[str]] = []
    try:
        if (found := find_header(text, column)) is None:
            raise ValueError(
                f"{file.name} has no header with a column {column!r} beside others; it begins {text[:200]!r}. "
                f"Name the column with `{argument}`, and save the file as “CSV UTF-8”."
            )
        header_row, delimiter, _ = found
        records.extend(_records(text, delimiter, strict=True))
    except csv.Error as error:
        raise ValueError(f"{file.name} has a stray quotation mark from row {len(records) + 1} on: {error}.") from error

    header = [" ".join(head.split()) for head in records[header_row - 1]]
    width = 1 + max(place for place, head in enumerate(header) if head)
    rows = {number: cells for number, cells in enumerate(records, 1) if number > header_row and any(cells)}
    if overlong := [number for number, cells in rows.items() if any(cells[width:])]:
        raise ValueError(
            f"{file.name} has more cells than its header in {listed_rows(overlong)}, so values may stand in the "
            f"wrong column. Put a cell that holds {delimiter!r} in quotes, and give every column a name."
        )
    padded = {number: (cells + [""] * width)[:width] for number, cells in rows.items()}
    return Sheet(file.name, delimiter, header[:width], padded)
