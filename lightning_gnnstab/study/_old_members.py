"""What can still be checked of kept members of version 1, whose hashes of the model and the data rest on bytecode."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from .. import __version__


def agrees_with_version_1(manifest: Mapping[str, Any], settings: Any, trainer_options: Any) -> bool:
    """Whether the release, the options and the plain global variables are those that the manifest has hashes of."""
    saved = manifest.get("fingerprint") or {}
    try:
        now = {"release": _hash(__version__), "settings": _hash(settings), "trainer": _hash(trainer_options)}
    except TypeError:  # members of another setting would pass for these
        return False
    for key in saved:
        module, is_global, name = key.partition(":")
        with suppress(TypeError, ImportError):
            if is_global:
                variables: Any = vars(import_module(module))
                now[key] = _hash(variables.get(name)) if name else _digest(Path(variables.get("__file__")).read_bytes())
    return now.items() <= saved.items()


def _hash(value: Any) -> str:
    """As version 1 hashed plain values, and the libraries' classes and functions by their names."""
    if value is None or type(value) in (bool, int, float, complex, str):
        return repr(value)
    if value is tuple:  # a class's names stood in a tuple, whose class is this one again
        return _joined(_joined("cycle", "'builtins'", "'tuple'"))
    if isinstance(value, type | FunctionType):
        return _joined(_hash((value.__module__, value.__qualname__, *([] if isinstance(value, type) else [None]))))
    if type(value) in (dict, list, tuple):
        return _joined(*map(_hash, [type(value), *(value.items() if type(value) is dict else value)]))
    if isinstance(value, int | float):  # such as the parser's PositiveInt
        return _joined(*map(_hash, [type(value), None, *value.__reduce_ex__(4)]))
    raise TypeError(f"A {type(value).__name__} was hashed with its code.")


def _joined(*parts: str) -> str:
    return _digest("".join(f"{part}," for part in parts).encode())


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=12).hexdigest()
