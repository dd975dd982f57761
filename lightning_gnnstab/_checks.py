"""Argument checks, worded the same way everywhere."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    options = list(choices)
    if value not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer of at least {minimum}; got {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise ValueError(f"`{name}` is limited to {maximum:,}; got {int(value):,}.")


def check_share(name: str, value: Any, *, allow_zero: bool = False) -> None:
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not number or not 0 <= value <= 1 or (value == 0 and not allow_zero):
        lowest = "from 0" if allow_zero else "above 0 and up"
        raise ValueError(f"`{name}` must be a share {lowest} to 1, such as 0.1; got {value!r}.")
