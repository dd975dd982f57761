"""Comparing what a case gives with what a release gave. The records are never regenerated."""

import dataclasses
import fnmatch
import json
import math
from functools import cache, partial
from pathlib import Path

import pandas as pd
import pytest
import torch

RECORDED = Path(__file__).parent / "recorded"
STORED = Path(__file__).parents[1] / "stored"
ROUNDING = 1e-5
TRAINED = 1e-4  # an optimiser amplifies rounding


@cache
def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text(encoding="utf-8"))


def plain(value):
    """The value in JSON's types, with NaN and infinities as strings."""
    if isinstance(value, torch.Tensor):
        return plain(value.tolist())
    if isinstance(value, pd.DataFrame):
        return plain({"index": value.index.tolist(), "columns": value.to_dict("list")})
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def differences(found, expected, tolerance, path=""):
    """One line for each departure. Dicts may have gained keys; above 1 the tolerance is relative."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, item in expected.items():
            if key in found:
                yield from differences(found[key], item, tolerance, f"{path}[{key!r}]")
            else:
                yield f"{path}[{key!r}] is missing among {list(found)}"
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for place, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, tolerance, f"{path}[{place}]")
    elif isinstance(expected, float) and isinstance(found, int | float):
        if not math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance):
            yield f"{path} is {found}, and was {expected}"
    elif found != expected:
        yield f"{path} is {found!r}, and was {expected!r}"


class Pins:
    """The cases of one file in ``recorded/``: functions without arguments, by name."""

    def __init__(self, file):
        self.file, self.cases = file, {}

    def add(self, name, function, /, *args, tolerance=ROUNDING, **kwargs):
        assert name not in self.cases
        self.cases[name] = partial(function, *args, **kwargs), tolerance

    def case(self, function):
        self.add(function.__name__, function)
        return function

    def trained_case(self, function):
        self.add(function.__name__, function, tolerance=TRAINED)
        return function

    def names(self, swept=()):
        """For ``parametrize``. The cases that match a pattern in ``swept`` run only with ``pytest -m sweep``."""
        marked = {name for pattern in swept for name in fnmatch.filter(self.cases, pattern)}
        return [pytest.param(name, marks=[pytest.mark.sweep] * (name in marked)) for name in self.cases]

    def check(self, name):
        function, tolerance = self.cases[name]
        record = recorded(self.file)
        assert record.keys() == self.cases.keys()
        found = list(differences(plain(function()), record[name], tolerance, name))
        assert not found, "\n".join(found[:20])
