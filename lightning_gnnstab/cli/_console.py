"""Printing that never fails a run, whether it is ours, a progress bar's or a user's model's."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO


class _ForgivingStream:
    """Escapes what the stream cannot encode, and drops what nobody reads any more."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream  # `None` if the process was started without it

    def write(self, text: str) -> int:
        if self._stream is not None:
            encoding = getattr(self._stream, "encoding", None) or "utf-8"
            with self._dropping_failures():
                self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        if self._stream is not None:
            with self._dropping_failures():
                self._stream.flush()

    def isatty(self) -> bool:
        return self._stream is not None and not self._stream.closed and self._stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _dropping_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError):
            # Python flushes once more as it exits, and a failure there would change the exit status.
            with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())


@contextmanager
def forgiving_console() -> Iterator[None]:
    out: Any = _ForgivingStream(sys.stdout)
    err: Any = _ForgivingStream(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
            err.flush()
