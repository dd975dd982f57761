"""Building a user's classes from a class path and arguments, checked against their signature."""

import copy
import pkgutil
import sys
from argparse import ArgumentError
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jsonargparse import ArgumentParser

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
    if "" not in sys.path:
        sys.path.append("")  # the working directory, as under `python -m`
    if "." not in path:
        raise ValueError(f"`{option}` must be one of {', '.join(built_in)}, or a class path; got {path!r}.")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import `{option}` {path!r}: {error}.") from error
    if not isinstance(found, type) or not issubclass(found, base):
        raise ValueError(f"`{option}` must name a subclass of lightning's {base.__name__}; {path!r} is none.")
    return found


@dataclass(frozen=True)
class Builder:
    """Calling it gives a new instance, with new instances of any nested classes."""

    cls: type
    arguments: dict[str, Any]
    option: str

    def build_arguments(self, **overrides: Any) -> dict[str, Any]:
        """The given arguments, checked and with their nested classes built."""
        given = self.arguments | overrides
        parser = ArgumentParser(exit_on_error=False)
        parser.add_class_arguments(self.cls, "init_args", fail_untyped=False, instantiate=False)
        try:
            parsed = parser.parse_object({"init_args": copy.deepcopy(given)})
        except ArgumentError as error:
            raise ValueError(f"`{self.option}` ({self.cls.__name__}): {error}") from error
        built = parser.instantiate_classes(parsed)
        return {name: built["init_args"][name] for name in given}

    def __call__(self, **overrides: Any) -> Any:
        return self.cls(**self.build_arguments(**overrides))
