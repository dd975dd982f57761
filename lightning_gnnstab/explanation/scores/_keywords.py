"""The scoring keywords of public functions, and ``options=`` beside them. Each works or draws a warning."""

import inspect
from collections.abc import Callable, Container
from functools import wraps
from typing import Any, TypeVar, cast

from ..._checks import warn_ignored
from ._options import ScoreOptions

F = TypeVar("F", bound=Callable[..., Any])
OPTION_DEFAULTS = vars(ScoreOptions())


def _set_in(options: ScoreOptions | None) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    if options is not None and not isinstance(options, ScoreOptions):
        raise TypeError(f"`options` must be a ScoreOptions; got {type(options).__name__}.")
    return {
        name: value
        for name, value in (vars(options) if options else {}).items()
        if (value is not None if OPTION_DEFAULTS[name] is None else value != OPTION_DEFAULTS[name])
    }


def warn_unused(options: ScoreOptions, used: Container[str], why: str) -> None:
    for name in _set_in(options):
        if name not in used:
            warn_ignored(name, why)


def takes_options(
    own: Container[str] = (), tolerates: Callable[[str, dict[str, Any]], bool] = lambda name, given: False
) -> Callable[[F], F]:
    """For a function that has scoring keywords and ``options``. However it is called, it finds the two in agreement.

    A field that is set in ``options`` counts as that keyword, and the function's ``options`` are made of its keywords,
    but for its ``own``, which take further values. An option that it has no keyword for, and a keyword that it
    ``tolerates``, is taken with a warning, since programs that pass them must keep working.
    """

    def decorate(function: F) -> F:
        parameters, public = inspect.signature(function).parameters, function.__qualname__.split(".")[0]
        defaults = {name: each.default for name, each in parameters.items() if name in OPTION_DEFAULTS}

        @wraps(function)
        def with_options(*args: Any, options: ScoreOptions | None = None, **keywords: Any) -> Any:
            positional = dict(zip(parameters, args, strict=False))
            for name, value in _set_in(options).items():
                if name in positional or name in keywords:
                    warn_ignored(f"options.{name}", f"the argument `{name}` is given too, and takes its place")
                else:
                    keywords[name] = value
            for name in sorted(keywords.keys() - parameters.keys()):
                if name in OPTION_DEFAULTS or tolerates(name, keywords):
                    warn_ignored(name, f"{public} has no use for it")
                    del keywords[name]
            given = defaults | positional | keywords
            merged = ScoreOptions(**{name: given[name] for name in defaults if name not in own})
            return function(*args, **keywords, options=merged)

        return cast(F, with_options)

    return decorate
