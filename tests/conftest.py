import os
from pathlib import Path

import pytest
import torch

collect_ignore = ["support"]


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if "GNNSTAB_DATA" not in os.environ:
        pytest.skip("GNNSTAB_DATA does not name a folder with the real data sets")
    return Path(os.environ["GNNSTAB_DATA"])
