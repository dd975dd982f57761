import gc
import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
import torch
from lightning.fabric.utilities import registry

from lightning_gnnstab.cli import _parser

collect_ignore = ["support", "sitecustomize.py"]

# Each Trainer would read the metadata of every installed package again, to look for their callbacks.
registry.entry_points = cache(registry.entry_points)
# A user's process builds the command's parser once, and so does this one.
_parser.build_parser = cache(_parser.build_parser)
gc.set_threshold(20_000)


def pytest_collection_finish():
    gc.freeze()  # the imported libraries live to the end, so the collector need not search them


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Pytest's own lists the folders of all earlier tests, to number the next."""
    return Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    # For each kind of device that is not in use, `manual_seed` formats the whole stack, and keeps it.
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if "GNNSTAB_DATA" not in os.environ:
        pytest.skip("GNNSTAB_DATA does not name a folder with the real data sets")
    return Path(os.environ["GNNSTAB_DATA"])


@pytest.fixture
def no_figures(monkeypatch):
    """Pages keep their text, and their figures are composed but stay empty: laying those out is most of the cost."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
