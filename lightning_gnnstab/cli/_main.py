"""Parsing, dispatch and exit status: 0 for success, 1 for a broken limit, 2 for an error."""

import sys
from argparse import ArgumentError
from collections.abc import Sequence

from ._console import forgiving_console
from ._parser import parse


def _fail(error: BaseException) -> int:
    known = isinstance(error, ArgumentError | ValueError | OSError | NotImplementedError)
    message = str(error) if known else f"{type(error).__name__}: {error}"
    print("gnnstab: error:", *message.split(), *getattr(error, "__notes__", ()), file=sys.stderr)  # on one line
    return 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``gnnstab`` command. ``--help`` and ``--version`` raise ``SystemExit``, as in argparse.

    Args:
        argv: The arguments after the command's name, such as ``["check", "runs/a", "--max_disagreement", "0.05"]``.
            By default the command line's.

    Returns:
        The exit status: 0 for success, 1 for a broken limit, and 2 for an error, which is printed as one line.
    """
    with forgiving_console():
        return _run(argv)


def _run(argv: Sequence[str] | None) -> int:
    try:
        command, options = parse(argv)
    except (ArgumentError, ValueError, OSError) as error:
        return _fail(error)
    from . import _commands  # only now, since it loads torch

    try:
        return getattr(_commands, command)(options)
    except Exception as error:
        if options.traceback:
            raise
        return _fail(error)
