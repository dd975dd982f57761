"""Full sweeps, of which plain ``pytest`` runs a sample."""

from itertools import product
from operator import getitem

import pytest


def swept(*values):
    """One case of ``parametrize`` that only ``pytest -m sweep`` runs."""
    return pytest.param(*values, marks=pytest.mark.sweep)


def sample_of(cases, sample):
    """All the cases for ``parametrize``, of which those in ``sample`` always run."""
    assert all(case in cases for case in sample)
    return [pytest.param(case) if case in sample else swept(case) for case in cases]


def crossed(*axes):
    """Every combination for ``parametrize``. Those that always run hold each value of each axis, in step."""
    axes = [list(axis) for axis in axes]
    sample = {tuple(step % len(axis) for axis in axes) for step in range(max(map(len, axes)))}
    return [
        (pytest.param if places in sample else swept)(*map(getitem, axes, places))
        for places in product(*(range(len(axis)) for axis in axes))
    ]
