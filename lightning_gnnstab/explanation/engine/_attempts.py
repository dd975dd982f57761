"""Trying a model on graphs that it may not be able to take."""

from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


def attempt(call: Callable[[], T], *, needed: bool = True) -> T | Exception:
    """The result, or what the model raised. Running out of memory says nothing about the model, and is raised
    if a call of that size is ``needed`` in any case.
    """
    try:
        return call()
    except Exception as error:
        if needed and isinstance(error, torch.OutOfMemoryError):
            raise
        return error


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
