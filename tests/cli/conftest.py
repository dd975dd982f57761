import pytest
from support.own_project import Project

from lightning_gnnstab.cli import _commands


@pytest.fixture
def project(monkeypatch):
    project = Project(monkeypatch)
    yield project
    project.forget()


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing takes longer than these studies do."""
    monkeypatch.setattr(_commands, "write_report", lambda result, path, **options: path)
