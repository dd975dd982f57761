"""What all stored data shares: a format version, and writes that leave the old file or the new one, never half."""

import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

AnyPath = str | PathLike[str]


def expanded(path: AnyPath) -> Path:
    """A user's path, with ``~`` read as a shell reads it."""
    return Path(os.path.expanduser(path))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_version(state: Mapping[str, Any], known: int, what: str) -> None:
    version = state.get("version")
    if not isinstance(version, int):
        raise ValueError(f"{what} has no format version, so lightning_gnnstab did not write it.")
    if version > known:
        raise ValueError(
            f"{what} has format version {version}, but this release reads up to {known}. Upgrade lightning_gnnstab."
        )


def read_versioned(path: Path, known: int) -> dict[str, Any]:
    content = dict(json.loads(path.read_bytes()))
    check_version(content, known, str(path))
    return content


def write_versioned(path: Path, version: int, **content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"version": version, **content}, indent=1))


def keep_pickles_opening(package: str, **moved: str) -> None:
    """A pickle names the module that its class was in. Let each such module of ``package`` lead to the new one."""
    for old, new in moved.items():
        sys.modules[f"{package}.{old}"] = import_module(new, package)
