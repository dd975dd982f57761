"""Keeping the keywords of public functions truthful: each option is described, and works or draws a warning."""

import inspect
import re
from collections.abc import Callable, Container, Mapping
from functools import wraps
from typing import Any, TypeVar

from ..._checks import warn_ignored
from ._options import ScoreOptions

F = TypeVar("F", bound=Callable[..., Any])
OPTION_DEFAULTS = vars(ScoreOptions())
_DESCRIPTIONS = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(ScoreOptions) or "", re.MULTILINE))


def options_in(arguments: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
    """The options among a function's ``locals()``, so that none of its keywords can be forgotten."""
    return {name: value for name, value in arguments.items() if name in OPTION_DEFAULTS} | changes


def warn_unused(options: Mapping[str, Any], used: Container[str], why: str) -> None:
    for name, value in options.items():
        if name not in used and (
            value is not None if OPTION_DEFAULTS[name] is None else value != OPTION_DEFAULTS[name]
        ):
            warn_ignored(name, why)


def takes_options(tolerates: Callable[[str, dict[str, Any]], bool] = lambda name, given: False) -> Callable[[F], F]:
    """For a function, or a class, whose keywords include options.

    Their descriptions join its ``Args``. Any other option, and a keyword that it ``tolerates``, is taken with a
    warning, since programs that pass them must keep working.
    """

    def decorate(public: Any) -> Any:
        function = vars(public)["__init__"] if isinstance(public, type) else public
        parameters = inspect.signature(function).parameters
        doc = inspect.getdoc(public) or ""
        missing = [name for name in parameters if name in _DESCRIPTIONS and f"\n    {name}: " not in doc]
        described = "".join(f"\n    {name}: {_DESCRIPTIONS[name]}" for name in missing)
        public.__doc__ = re.sub(r"\nArgs:(\n .*)*", lambda section: section[0] + described, doc)

        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            for name in sorted(kwargs.keys() - parameters.keys()):
                if name in OPTION_DEFAULTS or tolerates(name, kwargs):
                    warn_ignored(name, f"{public.__name__} has no use for it")
                    del kwargs[name]
            return function(*args, **kwargs)

        if function is public:
            return checked
        public.__init__ = checked
        return public

    return decorate
