"""Building a user's classes from a class path and arguments, checked against their signature."""

import copy
import inspect
import os
import pkgutil
import sys
from argparse import ArgumentError
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any, get_args

from jsonargparse import ArgumentParser, set_parsing_settings

from ._options import ClassSpec


def split_spec(spec: ClassSpec, option: str) -> tuple[str, dict[str, Any]]:
    if isinstance(spec, str):
        return spec, {}
    for key in spec.keys() - {"class_path", "init_args"}:
        raise ValueError(f"`{option}` has the unknown key {key!r}; it takes `class_path` and `init_args`.")
    if not isinstance(spec.get("class_path"), str) or not isinstance(spec.get("init_args") or {}, Mapping):
        raise ValueError(f"`{option}` needs a `class_path`, and `init_args` as a mapping if it has any.")
    return spec["class_path"], dict(spec.get("init_args") or {})


def import_class(path: str, base: type, option: str, built_in: tuple[str, ...]) -> type:
    """``base`` counts by its name, since ``pytorch_lightning`` has classes of its own."""
    if "" not in sys.path:
        sys.path.append("")  # the working directory, as under `python -m`
    if "." not in path:
        raise ValueError(f"`{option}` must be one of {', '.join(built_in)}, or a class path; got {path!r}.")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import `{option}` {path!r}: {error}.") from error
    if not isinstance(found, type) or base.__name__ not in [cls.__name__ for cls in found.__mro__]:
        raise ValueError(f"`{option}` must name a subclass of {base.__name__}; {path!r} is none.")
    return found


def _with_home(value: Any) -> Any:
    """``~/data`` is a path wherever it stands, and few classes expand it themselves."""
    if isinstance(value, dict):
        return {key: _with_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_home(item) for item in value]
    return os.path.expanduser(value) if isinstance(value, str) and value.startswith(("~/", f"~{os.sep}")) else value


@lru_cache(maxsize=8)  # each member of each sweep point asks for it
def _parser_for(cls: type) -> ArgumentParser:
    """Required arguments that are untyped or may be None are added apart: jsonargparse would make them optional."""
    set_parsing_settings(instantiate_subclass_spec_in_any=True)  # an untyped argument may be a class path too
    apart = {
        name: Any if parameter.annotation is parameter.empty else parameter.annotation
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and (parameter.annotation is parameter.empty or NoneType in get_args(parameter.annotation))
    }
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(cls, "init_args", fail_untyped=False, instantiate=False, skip=set(apart))
    for name, annotation in apart.items():
        parser.add_argument(f"--init_args.{name}", type=annotation)
    return parser


@dataclass(frozen=True)
class Builder:
    """Calling it gives a new instance, with new instances of any nested classes."""

    cls: type
    arguments: dict[str, Any]
    option: str

    def build_arguments(self, **overrides: Any) -> dict[str, Any]:
        """The given arguments, checked and with their nested classes built."""
        given, parser = _with_home(self.arguments | overrides), _parser_for(self.cls)
        try:
            parsed = parser.parse_object({"init_args": copy.deepcopy(given)})
        except ArgumentError as error:
            raise ValueError(f"`{self.option}` ({self.cls.__name__}): {error}") from error
        built = parser.instantiate(parsed)
        return {name: built["init_args"][name] for name in given}

    def __call__(self, **overrides: Any) -> Any:
        return self.cls(**self.build_arguments(**overrides))
