"""Argument checks and warnings, worded the same way everywhere."""

import inspect
import os
import re
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile
from numbers import Integral, Real
from typing import Any

_LIBRARY_FILE = re.compile(
    "^"
    + re.escape(os.path.dirname(__file__) + os.sep)
    + r"|-packages[/\\](lightning|pytorch_lightning|torch|torchmetrics)[/\\]|[/\\]contextlib\.py$"
)


class GNNStabWarning(UserWarning):
    """The class of this package's warnings: ``warnings.simplefilter("error", GNNStabWarning)`` makes each an error."""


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


def warn(message: str) -> None:
    """The warning points at the nearest line of the user's, which is the one to change."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    not_theirs = list(takewhile(_LIBRARY_FILE.search, files))
    warnings.warn(message, GNNStabWarning, stacklevel=len(not_theirs) + 1)


def warn_ignored(name: str, why: str) -> None:
    warn(f"`{name}` is ignored: {why}.")


def check_tensor(source: str, value: Any, shape: tuple[int, ...], meaning: str, dtype: Any = None) -> None:
    """For what a user's code returned. ``dtype`` is checked if it is given."""
    if getattr(value, "shape", None) != shape or dtype not in (None, value.dtype):
        came = f"{value.dtype} of shape {list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
        raise ValueError(f"{source} must return {dtype or 'a tensor'} of shape {list(shape)}, {meaning}; got {came}.")


def check_thresholds(threshold: Any) -> tuple[float, ...]:
    """One probability, or a list or array of them, as a tuple."""
    values = threshold.tolist() if hasattr(threshold, "tolist") else threshold
    values = tuple(values) if isinstance(values, list | tuple) else (values,)
    if not values or not all(isinstance(v, Real) and not isinstance(v, bool) and 0 <= float(v) <= 1 for v in values):
        raise ValueError(f"`threshold` must be a probability from 0 to 1, or one for each label; got {threshold!r}.")
    return tuple(map(float, values))


def check_tolerance(tolerance: Any) -> None:
    if tolerance is not None and (isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not tolerance >= 0):  # type: ignore[operator]
        raise ValueError(f"`tolerance` must be a number of at least 0, in the target's unit; got {tolerance!r}.")
