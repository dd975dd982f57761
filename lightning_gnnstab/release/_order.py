"""The releases in a folder, and their order. Where that could be guessed wrongly, it is asked for."""

import pathlib
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from os import PathLike
from typing import Any

from .._checks import warn
from .._files import expanded
from .._numbers import listed
from .._storage import holds_result
from ..predictions import opened
from ..sheets import is_table

Order = str | Sequence[str] | None
_YEAR_FIRST = r"(?<!\d)(19|20)\d\d[-._ ]?(0[1-9]|1[0-2])([-._ ]?[0-3]\d)?(?!\d)"
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_OTHER_DATE = (
    r"(?<!\d)(\d\d?\D+(19|20)\d\d|(\d\d){1,2}20\d\d|\d\d[-._]\d\d[-._]\d\d|\d\d?-\d\d?-\d\d)(?!\d)"
    rf"|(?<![a-z])({_MONTHS})(?![a-z])"
)
_ASK = "Give their names as `order`, the oldest first"


def name_of(path: str | PathLike[str]) -> str:
    name = expanded(path).absolute().name
    return re.sub(r"\.(csv|tsv|parquet|pq)(\.\w+)?$", "", name, flags=re.I) if is_table(path) else name


def by_name(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two releases are called {twice[0]!r}. Rename one, or pass a dict from names to releases.")
    return dict(pairs)


def _entries(folder: pathlib.Path) -> dict[str, pathlib.Path]:
    if is_table(folder) or holds_result(folder):
        raise ValueError(f"{folder} is one result or table. Give the folder that holds the releases, or a list.")
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    found = []
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if is_table(path) or holds_result(path):
            found.append((name_of(path), path))
        elif path.is_dir() or path.suffix.lower() in (".xlsx", ".xls", ".ckpt"):
            warn(f"{path} is neither recorded predictions nor a CSV or Parquet file, and is left out.")
    return by_name(found)


def _natural(name: str) -> list[Any]:
    """Words without their punctuation, in turn with numbers."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else re.sub(r"[\W_]", "", part) for place, part in enumerate(parts)]


def _follows(first: str, second: str) -> bool:
    """Whether a number puts two names in order. One inside a word, as in a commit's hash, says nothing."""
    ours, theirs = _natural(first), _natural(second)
    place = next((at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)
    if place is None:
        return 1 < len(ours) < len(theirs)
    rests = (re.split(r"([0-9]+)", name)[place + 1 : place + 2] for name in (first, second))
    return place % 2 == 1 and (ours[::2] == theirs[::2] or not any(rest[0][:1].isalpha() for rest in rests))


def _are_numbered(names: Sequence[str]) -> bool:
    """Of names in natural order. A date sorts only if its year comes first."""
    dates = [re.sub(r"\D", "", found[0]) for name in names if (found := re.search(_YEAR_FIRST, name))]
    if len(dates) == len(names):
        misleads = dates != sorted(dates)
    else:
        misleads = any(re.search(_OTHER_DATE, name, re.I) for name in names)
    return not misleads and all(_follows(*pair) for pair in pairwise(names))


def _chosen(order: Sequence[str], entries: Mapping[str, pathlib.Path]) -> list[str]:
    known = {path.name: name for name, path in entries.items()} | {name: name for name in entries}
    if unknown := [name for name in order if name not in known]:
        there = listed(list(entries)) if entries else "no release"
        raise ValueError(f"`order` names {unknown[0]!r}, and the folder has {there}. It takes 'name' or 'time' too.")
    return list(by_name([(known[name], None) for name in order]))


def _opened(path: pathlib.Path) -> Any:
    try:
        return path if is_table(path) else opened(path, "releases")[0]
    except ValueError as error:
        raise ValueError(f"{error} Move it away, or name the releases to take as `order`.") from error


def _by_time(releases: Mapping[str, Any]) -> list[str] | None:
    times = {name: getattr(own, "made_at", None) for name, own in releases.items()}
    known = {name: time for name, time in times.items() if time is not None}
    return sorted(known, key=known.__getitem__) if len(set(known.values())) == len(times) else None


def releases_in(folder: str | PathLike[str], order: Order) -> tuple[dict[str, Any], str]:
    """Records and tables' paths by name, the oldest first, and what told the order: time, name or given."""
    entries, is_given = _entries(expanded(folder)), order not in (None, "name", "time")
    if order is not None and is_given:
        names = _chosen([order] if isinstance(order, str) else list(map(str, order)), entries)
    else:
        names = sorted(entries, key=_natural)
    found = {name: _opened(entries[name]) for name in names}
    if is_given or order == "name" or len(found) < 2:
        return found, "given" if is_given else "name"
    timed, are_numbered = _by_time(found), _are_numbered(names)
    if timed is None:
        if order == "time":
            raise ValueError(f"Tables, and records of earlier releases, do not tell when they were made. {_ASK}.")
        if not are_numbered:
            raise ValueError(
                f"The order of {listed(names)} is unknown: not all are records with a time, and their names hold no "
                f"running number, or date with the year first. {_ASK}, or 'name' if the order above is right."
            )
        return found, "name"
    are_read = any(own.is_from_table and own.held_for is None for own in found.values())
    if order is None and (timed != names if are_numbered else are_read):
        doubt = "Their names suggest another" if are_numbered else "For a table that is only the time of reading"
        warn(f"The releases are in the order in which they were recorded: {listed(timed)}. {doubt}. Choose by `order`.")
    return {name: found[name] for name in timed}, "time"
