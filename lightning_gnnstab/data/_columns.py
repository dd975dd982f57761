"""A user's value for each item, such as its id: read from a batch, kept as it was given, and found again."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ._texts import Texts

if TYPE_CHECKING:
    import pandas as pd

Column = Tensor | list[Any] | Texts
"""A tensor of numbers; or a list of strings, bytes, dates, or integers that no int64 holds."""
_BATCHES = 8
_KINDS = {str: "strings", bytes: "bytes", date: "dates", int: "integers"}


def _flat(values: Any) -> list[Any]:
    """Python's own values. A batch holds a list or an array for each of its graphs."""
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind == "M":  # `tolist` may give nanoseconds
        import pandas as pd

        return pd.DatetimeIndex(np.ravel(values)).tolist()
    if isinstance(values, np.ndarray | np.generic | Tensor):
        values = values.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    parts = list(values)
    return parts if set(map(type, parts)) <= {str, int, float} else [value for part in parts for value in _flat(part)]


def read_column(store: Any, key: str, option: str) -> Column:
    """An attribute as one flat column. ``option`` is the argument that named it."""
    if key not in store:
        raise ValueError(f"`{option}` names {key!r}, but these items have only {sorted(store.keys())}.")
    values = store[key]
    if isinstance(values, Tensor):
        if ("index" in key or "batch" in key) and "ptr" in store:
            raise ValueError(f"PyG adds offsets to {key!r} in a batch, because of its name. Rename it.")
        if values.dtype not in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot index those
            return values.detach().cpu().flatten()
    if isinstance(values, np.ndarray) and values.dtype.kind in "ifb":
        return torch.tensor(values.flatten())
    values = _flat(values)
    types = set(map(type, values))
    if types <= {int, bool}:
        fits = all(-(2**63) <= end < 2**63 for end in (min(values, default=0), max(values, default=0)))
        return torch.tensor(values, dtype=torch.bool if types == {bool} else torch.long) if fits else values
    if types <= {int, bool, float}:
        return torch.tensor(values, dtype=torch.float64)
    if not any(all(issubclass(each, kind) for each in types) for kind in _KINDS):
        raise TypeError(
            f"`{option}` names {key!r}, which must hold only numbers, only strings or only dates; got "
            f"{sorted(each.__name__ for each in types)}."
        )
    return values


def _kind_of(column: Column) -> str:
    return "integers" if isinstance(column, Tensor) else next(n for t, n in _KINDS.items() if isinstance(column[0], t))


def take(column: Column, rows: Tensor) -> Column:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column[rows] if isinstance(column, Tensor) else column.take(rows)


def concatenated(parts: Sequence[Column]) -> Column:
    parts = [part for part in parts if len(part)] or parts[:1]
    if all(isinstance(part, Tensor) for part in parts):
        return torch.cat(parts)  # type: ignore[arg-type]
    if len(parts) > 1 and len(kinds := sorted(set(map(_kind_of, parts)))) > 1:
        raise TypeError(f"An attribute holds {kinds[0]} in some batches and {kinds[1]} in others. Use one kind.")
    return [value for part in parts for value in (part.tolist() if isinstance(part, Tensor) else part)]


def as_array(column: Column) -> np.ndarray:
    if isinstance(column, Tensor):
        return column.numpy(force=True)
    if isinstance(column, Texts):
        return column.array.to_numpy(zero_copy_only=False)
    is_unsigned = bool(column) and isinstance(column[0], int) and min(column) >= 0 and max(column) < 2**64
    return np.array(column, dtype=np.uint64 if is_unsigned else object)


def numbered(column: Column) -> Tensor:
    """The same number for equal values, from 0 up."""
    codes = column.numbered()[0] if isinstance(column, Texts) else _as_index([column]).factorize()[0]
    return torch.tensor(codes, dtype=torch.long)


def numbered_in_order(column: Column) -> tuple[Tensor, list[Any]]:
    """The same with the lowest value first, and the different values."""
    import pandas as pd

    codes, values = column.numbered() if isinstance(column, Texts) else (slice(None), column)
    places, keys = pd.factorize(as_array(values), sort=True)
    return torch.from_numpy(places[codes]), keys.tolist()


def _kinds(ids: Sequence[Column]) -> str:
    return _kind_of(ids[0]) if len(ids) == 1 else f"links from {_kind_of(ids[0])} to {_kind_of(ids[1])}"


def _as_index(ids: Sequence[Column]) -> "pd.Index":
    """Dates are compared as moments, whatever their class and zone."""
    import pandas as pd

    def level(column: Column) -> "pd.Index":
        if isinstance(column, Texts) and len(ids) > 1:
            return pd.CategoricalIndex(pd.Categorical.from_codes(*column.numbered()))
        own = as_array(column)
        is_of_dates = len(column) and _kind_of(column) == "dates"
        return pd.to_datetime(own, utc=True) if is_of_dates else pd.Index(own, dtype=own.dtype)

    levels = list(map(level, ids))
    return levels[0] if len(ids) == 1 else pd.MultiIndex.from_arrays(levels)


def repeats_in(ids: "Sequence[Column] | pd.Index") -> str:
    """Words on the ids that occur more than once; empty if none does."""
    index = _as_index(ids) if isinstance(ids, Sequence) else ids
    if index.is_unique:
        return ""
    repeated = index[index.duplicated()].unique()
    return f"{len(repeated):,} id(s) occur more than once, such as {repeated[:1].tolist()[0]!r}"


def repeated_rows(ids: Sequence[Column]) -> np.ndarray:
    """Flags for all rows of the ids that occur more than once."""
    is_unique = len(ids) == 1 and isinstance(ids[0], Texts) and ids[0].is_unique()
    return np.zeros(len(ids[0]), bool) if is_unique else _as_index(ids).duplicated(keep=False)


def as_written(column: Column) -> list[str]:
    return list(map(str, column.tolist() if isinstance(column, Tensor) else column))


def in_one_kind(first: Sequence[Column], second: Sequence[Column]) -> tuple[list[Column], list[Column]]:
    """A file's ids have no type, so where the other side's are no strings, both are taken as they are written."""
    pairs = []
    for pair in zip(first, second, strict=False):
        kinds = {_kind_of(column) for column in pair if len(column)}
        if len(kinds) > 1 and "strings" in kinds:
            pair = as_written(pair[0]), as_written(pair[1])
            _check_no_zeros_lost(*pair)
        pairs.append(pair)
    is_paired = len(first) == len(second)
    return ([own for own, _ in pairs], [own for _, own in pairs]) if is_paired else (list(first), list(second))


def _check_no_zeros_lost(first: Any, second: Any) -> None:
    for ours, theirs in ((first, second), (second, first)):
        padded = {text.lstrip("0") or "0": text for text in ours if text[:1] == "0" and text != "0" and text.isdigit()}
        if padded and (lost := padded.keys() & set(theirs) - set(ours)):
            raise ValueError(
                f"One side has the id {padded[min(lost)]!r} and the other the number {min(lost)}, so that one has lost "
                "its leading zeros, as in a spreadsheet. Export it again with the ids as text."
            )


class IdIndex:
    """Finds items by their ids, and with ``times`` by those too, through a hash table. Duplicates are refused."""

    def __init__(self, ids: Sequence[Column], times: Tensor | None = None) -> None:
        self._kinds, self._texts = _kinds(ids), None
        if len(ids) == 1 and times is None and isinstance(ids[0], Texts):  # a table's, which has no duplicates
            self._texts = ids[0]
            return
        self._index = _as_index(ids if times is None else [*ids, times])
        if repeats := repeats_in(self._index):
            raise ValueError(
                f"{repeats}, so those items cannot be told apart. Give each item an id of its own, and evaluate "
                "it once."
            )

    def find(self, ids: Sequence[Column], times: Tensor | None = None) -> Tensor:
        """The place of each of these ids, or -1."""
        if not len(ids[0]):
            return torch.zeros(0, dtype=torch.long)
        if _kinds(ids) != self._kinds:
            raise ValueError(f"The recorded ids are {self._kinds}, and these are {_kinds(ids)}. Use the same kind.")
        if self._texts is not None and len(ids[0]) * _BATCHES > len(self._texts):  # Arrow keeps no table between calls
            return self._texts.places_of(ids[0] if isinstance(ids[0], Texts) else Texts(ids[0]))
        if self._texts is not None:
            self._index, self._texts = _as_index([self._texts]), None
        wanted = _as_index(ids if times is None else [*ids, times])
        return torch.tensor(self._index.get_indexer(wanted), dtype=torch.long)
