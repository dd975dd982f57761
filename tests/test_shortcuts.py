import pytest

import lightning_gnnstab as gs
from lightning_gnnstab._shortcuts import SpotChecks, shortcuts_allowed


def test_switches_that_overlap_as_those_of_two_threads_do():
    first, second = gs.no_shortcuts(), gs.no_shortcuts()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert not shortcuts_allowed()
    second.__exit__(None, None, None)
    assert shortcuts_allowed()


def test_the_environment_variable(monkeypatch):
    for value, allowed in (("1", False), (" True", False), ("0", True), ("", True)):
        monkeypatch.setenv("GNNSTAB_NO_SHORTCUTS", value)
        assert shortcuts_allowed() is allowed
    monkeypatch.setenv("GNNSTAB_NO_SHORTCUTS", "off")
    with pytest.raises(ValueError, match="must be 1 or 0; got 'off'"):
        shortcuts_allowed()


@pytest.mark.parametrize(("first", "due"), [(1, [1, 25, 125, 253]), (8, [8, 40, 168, 296])])
def test_the_uses_that_the_manual_says_are_checked(first, due):
    checks = SpotChecks(first)
    assert [use for use in range(1, 300) if checks.is_due()] == due
