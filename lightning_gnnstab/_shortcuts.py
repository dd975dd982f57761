"""The one switch for every fast path, and when one is checked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_VARIABLE = "GNNSTAB_NO_SHORTCUTS"
_OPEN: list[None] = []
"""An entry for each ``no_shortcuts`` that is open, in any thread."""
_SHORTEST_GAP, _LONGEST_GAP = 24, 128


def shortcuts_allowed() -> bool:
    value = os.environ.get(_VARIABLE, "").strip().lower()
    if value not in ("", "0", "false", "1", "true"):
        raise ValueError(f"The environment variable {_VARIABLE} must be 1 or 0; got {value!r}.")
    return not _OPEN and value not in ("1", "true")


@contextmanager
def no_shortcuts() -> Iterator[None]:
    """Do everything the plain, slow way, in order to check a number. It holds for the whole process.

    Members train and predict in turn, every model is called on plain tensors, and no answer, pass or sample is kept
    for later. The environment variable ``GNNSTAB_NO_SHORTCUTS=1`` does the same for a whole program.

    Returns:
        A context manager.

    Example:
        >>> with no_shortcuts():
        ...     pass  # fit, compare or score here
    """
    _OPEN.append(None)
    try:
        yield
    finally:
        _OPEN.pop()


@contextmanager
def shortcuts_set(allowed: bool) -> Iterator[None]:
    """A worker takes its caller's choice in this way. Its own environment is that of the time when it was started."""
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = "0" if allowed else "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_VARIABLE, None)
        else:
            os.environ[_VARIABLE] = before


class SpotChecks:
    """Which uses of a shortcut are compared with the plain way: the ``first``, and then ever fewer."""

    def __init__(self, first: int = 1) -> None:
        self._uses, self._next = 0, first

    def is_due(self) -> bool:
        """Counts one use."""
        self._uses += 1
        if self._uses < self._next:
            return False
        self._next += min(max(4 * self._uses, _SHORTEST_GAP), _LONGEST_GAP)
        return True
