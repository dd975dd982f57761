"""A table of any size from a DataFrame, a CSV file or Parquet, read column by column. Bad cells are named by row."""

import csv
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from typing import TYPE_CHECKING, Any
from uuid import UUID

import numpy as np
import torch

from .._files import expanded
from ..data import Column, Texts, as_written, read_column, take
from ._labels import DecimalMark, is_missing, numbers_in
from ._sheet import HEADER_WITHIN, Sheet, find_header, folded, listed_rows

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet would run such a text, so it is written with an apostrophe before it."""
_PARQUET = r".*\.(parquet|pq)"
_FILES = rf"{_PARQUET}|.*\.(csv|tsv)(\.(gz|bz2|xz|zip|zst))?"
_ROWS_AT_ONCE, _CELLS_THAT_SETTLE = 2**20, 1000
_MANY_TEXTS = 100_000
_TOTALS = ("total", "totals", "grand total", "sum")
_WHOLE_NUMBER = r"0|-?[1-9][0-9]{0,17}"
_ROUNDED_BY_A_SPREADSHEET = r"[0-9][.,][0-9]+E\+[0-9]+|[0-9]E\+[0-9]+"


def _is_frame(given: Any) -> bool:
    return any(cls.__name__ == "DataFrame" and cls.__module__.startswith("pandas") for cls in type(given).__mro__)


def is_table(given: Any) -> bool:
    """A DataFrame, or a path that is named like a table's file."""
    is_path = isinstance(given, str | PathLike)
    return re.fullmatch(_FILES, expanded(given).name, re.I) is not None if is_path else _is_frame(given)


class Table:
    """The header is read at once, and the cells by :meth:`load`. Rows of a CSV file are numbered as in a spreadsheet.

    Args:
        source: A DataFrame or a path.
        known: Columns of which the header has at least one. It may stand below a title.
        decimal: The mark before the decimals, where the cells do not show it.
    """

    def __init__(self, source: Any, known: Sequence[str], decimal: DecimalMark | None = None) -> None:
        self._decimal, self._cells = decimal, dict[int, Any]()
        self._frame: pd.DataFrame | None = None
        if _is_frame(source):
            named = [name for name in source.index.names if name is not None and name not in source.columns]
            self._frame = source.reset_index(named) if named else source
            self._sheet = Sheet("The table", ",", list(map(str, self._frame.columns)), {})
            return
        if not isinstance(source, str | PathLike):
            raise TypeError(f"A table is a pandas DataFrame or a file's path; got {type(source).__name__}.")
        self._path = expanded(source)
        if not self._path.exists():
            raise FileNotFoundError(f"{source} does not exist.")
        self._is_parquet = re.fullmatch(_PARQUET, self._path.name, re.I) is not None
        with self._named_errors():
            self._sheet = self._parquet_header() if self._is_parquet else self._csv_header(known)

    @property
    def name(self) -> str:
        return self._sheet.file

    @property
    def columns(self) -> list[str]:
        return [head for head in self._sheet.header if head]

    def has(self, column: str) -> bool:
        return bool(self._sheet.places(column))

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        import pandas as pd
        from pyarrow import ArrowException

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                yield
        except UnicodeError as error:
            raise ValueError(f"{self._path.name} is not UTF-8 text. Save it as “CSV UTF-8”. ({error})") from error
        except pd.errors.EmptyDataError as error:
            raise ValueError(f"{self._path.name} is empty.") from error
        except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
            raise ValueError(
                f"{self._path.name} has a stray quotation mark, or a row with more cells than its header: {error}"
            ) from error
        except (ArrowException, EOFError) as error:
            raise ValueError(f"{self._path.name} is truncated or damaged: {error}") from error

    def _parquet_header(self) -> Sheet:
        from pyarrow.parquet import ParquetDataset

        return Sheet(self._path.name, ",", ParquetDataset(self._path).schema.names, {})

    def _csv_header(self, known: Sequence[str]) -> Sheet:
        import pandas as pd

        as_lines: dict[str, Any] = {"sep": "\x1f", "names": [0], "quoting": csv.QUOTE_NONE, "skip_blank_lines": False}
        lines = pd.read_csv(self._path, nrows=HEADER_WITHIN, dtype=str, na_filter=False, **as_lines)[0].tolist()
        text = "\n".join(lines)
        found = min(filter(None, (find_header(text, column) for column in known)), default=None)
        if found is None:
            raise ValueError(
                f"{self._path.name} has no header with a column {known[0]!r} beside others; it begins {text[:200]!r}. "
                "Name the column with the ids as `id_key`."
            )
        self._header_row, delimiter, header = found
        self._hidden_rows = int(bool(re.fullmatch("sep=.", lines[0])))  # a spreadsheet does not show this line
        return Sheet(self._path.name, delimiter, [" ".join(head.split()) for head in header], {})

    def load(self, texts: dict[str, str], numbers: dict[str, str]) -> None:
        """Both have the argument that named each column."""
        import pandas as pd

        places = {name: self._sheet.position(name, argument) for name, argument in (texts | numbers).items()}
        wanted, ids = list(dict.fromkeys(places.values())), {places[n] for n in texts if texts[n] == "id_key"}
        if self._frame is not None:
            is_numbered = pd.api.types.is_integer_dtype(self._frame.index) and self._frame.index.is_unique
            frame = self._frame.iloc[:, wanted].set_axis(wanted, axis=1)
            frame = frame if is_numbered else frame.reset_index(drop=True)
        elif self._is_parquet:
            from pyarrow.parquet import read_table

            with self._named_errors():
                read = read_table(self._path, columns=[self._sheet.header[place] for place in wanted])
            frame = read.to_pandas(ignore_metadata=True).set_axis(wanted, axis=1)
        else:
            with self._named_errors():
                frame = pd.concat(self._chunks(wanted, {places[name] for name in numbers if name not in texts}, ids))
        if not len(frame):
            raise ValueError(f"{self.name} has no rows.")
        self.rows, self._cells = frame.index, {place: frame[place] for place in wanted}

    def unload(self) -> None:
        from pyarrow import default_memory_pool

        self._cells, self.rows = {}, self.rows[:0]
        default_memory_pool().release_unused()

    def _chunks(self, wanted: list[int], numbers: set[int], ids: set[int]) -> Iterator["pd.DataFrame"]:
        import pandas as pd

        header, delimiter = self._sheet.header, self._sheet.delimiter
        width, every = 1 + max(place for place, head in enumerate(header) if head), range(len(header) + 1)
        inferred = numbers if delimiter == "," and self._decimal != "," else set()
        few = {*wanted, *every[width:]} - numbers - ids  # of different texts, so that each is made once
        options: dict[str, Any] = {"names": every, "index_col": False, "skiprows": self._header_row, "sep": delimiter}
        options |= {"dtype": {p: "category" if p in few else str for p in every if p not in inferred}}
        options |= {"keep_default_na": False, "na_values": [""], "skipinitialspace": True, "skip_blank_lines": False}
        with pd.read_csv(self._path, chunksize=_ROWS_AT_ONCE, low_memory=False, **options) as chunks:
            for chunk in chunks:
                chunk.index += self._header_row + 1 - self._hidden_rows
                if len(overlong := chunk.index[chunk.iloc[:, width:].notna().any(axis=1)]):
                    raise ValueError(
                        f"{self.name} has more cells than its header in {listed_rows(overlong)}, so values may stand "
                        f"in the wrong column. Put a cell that holds {delimiter!r} in quotes, and name every column."
                    )
                own = pd.DataFrame({place: _stripped(chunk[place]) for place in wanted}).dropna(how="all")
                yield pd.DataFrame({p: self._floats(own[p], header[p]) if p in numbers else own[p] for p in wanted})

    def _floats(self, cells: "pd.Series", column: str) -> "pd.Series":
        import pandas as pd

        if pd.api.types.is_numeric_dtype(cells):
            return cells.astype("float64")
        texts = cells.dropna().astype(str)
        is_percent = texts.str.endswith("%")
        texts = texts.str.rstrip("% \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}") if is_percent.any() else texts
        numbers = self._quickly(texts, column) if len(texts) > _CELLS_THAT_SETTLE else None
        numbers = self._one_by_one(texts, column) if numbers is None else numbers
        return numbers.where(~is_percent, numbers / 100).reindex(cells.index)

    def _one_by_one(self, texts: "pd.Series", column: str) -> "pd.Series":
        import pandas as pd

        cells = {row: cell for row, cell in texts.items() if not is_missing(cell)}
        try:
            found = numbers_in(column, cells, self._decimal, self._sheet.delimiter, "Correct those cells.")
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None
        return pd.Series(found, dtype="float64").reindex(texts.index)

    def _quickly(self, texts: "pd.Series", column: str) -> "pd.Series | None":
        """With the mark that the first cells show, if no cell has the other one."""
        with suppress(ValueError):
            first = self._one_by_one(texts[:_CELLS_THAT_SETTLE], column)
            if not (texts.str.contains(",", regex=False).any() and texts.str.contains(".", regex=False).any()):
                numbers = texts.str.replace(",", ".", regex=False).astype("float64")
                is_settled = (first % 1 > 0).any() and first.equals(numbers[:_CELLS_THAT_SETTLE])
                return numbers if is_settled else None
        return None

    def _of(self, column: str) -> "pd.Series":
        return self._cells[self._sheet.position(column, "")]

    def refuse(self, is_bad: Any, column: str, what: str, advice: str = "") -> None:
        """Raise if any row is flagged."""
        if len(places := np.flatnonzero(np.asarray(is_bad, bool))):
            cell = self._of(column).iloc[places[:1]].tolist()[0]
            example = "" if _is_blank(cell) else f", such as {cell!r}"
            rows = listed_rows(self.rows[places])
            raise ValueError(f"{self.name}: column {column!r} {what} in {rows}{example}. {advice}".strip())

    def numbers(self, column: str) -> np.ndarray:
        """NaN where a cell is empty."""
        return self._floats(self._of(column), column).to_numpy("float64", na_value=np.nan, copy=True)

    def ids(self, column: str) -> Column:
        """A CSV file's are integers if each is written as one, and else texts. Any other table's keep their type."""
        import pandas as pd

        cells = self._of(column)
        self.refuse(cells.isna(), column, "has no id")
        if pd.api.types.is_float_dtype(cells):
            self.refuse((cells % 1 != 0) | (cells.abs() >= 2**53), column, "has a fraction or a rounded number as id")
            return torch.tensor(cells.to_numpy("int64").copy())
        if self._is_text:
            is_total = (self.rows == self.rows[-1]) & (folded(cells.iloc[-1]) in _TOTALS)
            self.refuse(is_total, column, "has a total and no id", "Drop that row.")
            advice = "A spreadsheet has rounded it. Export the file again, with that column as text."
            self.refuse(cells.str.fullmatch(_ROUNDED_BY_A_SPREADSHEET), column, "has lost digits of an id", advice)
        return self._as_given(cells, column)

    @property
    def _is_text(self) -> bool:
        return self._frame is None and not self._is_parquet

    def _as_given(self, cells: "pd.Series", column: str) -> Column:
        import pandas as pd

        if self._is_text and all(own.str.fullmatch(_WHOLE_NUMBER).all() for own in (cells[:_CELLS_THAT_SETTLE], cells)):
            cells = cells.astype("string[pyarrow]").astype("int64[pyarrow]")
        elif self._is_text and (is_guarded := cells.str.startswith(tuple(f"'{each}" for each in FORMULA_STARTS))).any():
            cells = cells.where(~is_guarded, cells.str[1:])
        if pd.api.types.is_signed_integer_dtype(cells):
            return torch.tensor(cells.to_numpy("int64").copy())
        cells = cells.map(str) if isinstance(cells.iloc[0], UUID) else cells
        if len(cells) > _MANY_TEXTS and pd.api.types.infer_dtype(cells) == "string":
            return Texts(cells)
        return read_column({column: cells.tolist()}, column, "id_key")

    def groups(self, column: str) -> Column:
        """Floats where the cells are numbers and not all whole. Other empty cells form the group ``"unknown"``."""
        import pandas as pd

        cells = self._of(column)
        if pd.api.types.is_float_dtype(cells) or (pd.api.types.is_integer_dtype(cells) and cells.isna().any()):
            return torch.from_numpy(self.numbers(column))
        first = cells.dropna()[:_CELLS_THAT_SETTLE]
        if self._is_text and first.str.contains("[0-9][.,][0-9]").any():
            with suppress(ValueError):
                self._one_by_one(first, column)
                return torch.from_numpy(self.numbers(column))
        codes, names = pd.factorize(cells)
        distinct = self._as_given(pd.Series(names), column) if len(names) else []
        if (codes < 0).any():
            distinct = [*as_written(distinct), "unknown"]
        if len(codes) > _MANY_TEXTS and isinstance(distinct[0], str):
            return Texts.of_codes(codes % len(distinct), distinct)  # type: ignore[arg-type]
        return take(distinct, torch.from_numpy(codes % len(distinct)))

    def distinct(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Each cell's place among the different texts, or -1 if it is empty; and those."""
        import pandas as pd

        codes, values = pd.factorize(self._of(column))
        return codes, [str(value).strip() for value in values]


def _is_blank(cell: Any) -> bool:
    import pandas as pd

    return bool(pd.isna(cell))


def _stripped(cells: "pd.Series") -> "pd.Series":
    import pandas as pd

    if isinstance(cells.dtype, pd.CategoricalDtype):
        texts = _stripped(pd.Series(cells.cat.categories, dtype="string[pyarrow]")).array
        return pd.Series(texts.take(cells.cat.codes.to_numpy(), allow_fill=True), cells.index)
    if pd.api.types.infer_dtype(cells) != "string":
        return cells
    cells = cells.astype("string[pyarrow]").str.strip()
    return cells.mask((cells == "").fillna(False))
