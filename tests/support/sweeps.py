"""Full sweeps, of which plain ``pytest`` runs a sample."""

import pytest


def swept(*values):
    """One case of ``parametrize`` that only ``pytest -m sweep`` runs."""
    return pytest.param(*values, marks=pytest.mark.sweep)


def sample_of(cases, sample):
    """All the cases for ``parametrize``, of which those in ``sample`` always run."""
    assert all(case in cases for case in sample)
    return [pytest.param(case) if case in sample else swept(case) for case in cases]
