import gc
import os
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from lightning.fabric.utilities import registry

from lightning_gnnstab.cli import _parser

pytest.register_assert_rewrite("support.stock_checks")
collect_ignore = ["support", "sitecustomize.py"]

# Each Trainer would read the metadata of every installed package again, to look for their callbacks.
registry.entry_points = cache(registry.entry_points)
# A user's process builds the command's parser once, and so does this one.
_parser.build_parser = cache(_parser.build_parser)
gc.set_threshold(20_000)


EXTRAS = "pyg_lib", "torch_sparse", "torch_scatter", "torch_cluster"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail every test and file that would be skipped")


def pytest_collection_modifyitems(items):
    if missing := [name for name in EXTRAS if find_spec(name) is None]:
        for item in items:
            if item.get_closest_marker("extras"):
                item.add_marker(pytest.mark.skip(reason=f"needs PyG's compiled extras: {', '.join(missing)}"))


def _failed_if_skipped(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]} (an error under --no-skips)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped((yield), collector.config)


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
