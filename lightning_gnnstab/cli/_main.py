"""Parsing, dispatch and exit status: 0 for success, 1 for a broken limit, 2 for an error."""

import sys
from argparse import ArgumentError
from collections.abc import Sequence

from ._parser import build_parser


def _fail(error: BaseException) -> int:
    known = isinstance(error, ArgumentError | ValueError | OSError | NotImplementedError)
    message = " ".join(str(error).split()) if known else f"{type(error).__name__}: {' '.join(str(error).split())}"
    print(f"gnnstab: error: {message}", file=sys.stderr)
    return 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``gnnstab`` with these arguments, by default the command line's."""
    try:
        parsed = build_parser().parse_args(argv)
    except (ArgumentError, ValueError, OSError) as error:
        return _fail(error)
    from . import _commands  # only now, since it loads torch

    options = parsed[parsed.command]
    try:
        return getattr(_commands, parsed.command)(options)
    except Exception as error:
        if options.traceback:
            raise
        return _fail(error)
