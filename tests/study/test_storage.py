import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
import torch
from support.studies import voted

from lightning_gnnstab import report, study


def same(first, second):
    if is_dataclass(first):
        return type(first) is type(second) and all(
            same(getattr(first, f.name), getattr(second, f.name)) for f in fields(first)
        )
    if isinstance(first, dict | list):
        return len(first) == len(second) and all(
            same(first[k], second[k]) for k in (first if isinstance(first, dict) else range(len(first)))
        )
    if isinstance(first, torch.Tensor | float):
        return torch.as_tensor(first).isclose(torch.as_tensor(second), 0, 0, equal_nan=True).all()
    return first == second


def test_results_survive_saving(result, tmp_path):
    for part in (result.stability, result.explainers, result.sweeps[0], result.stability.summary, result):
        study.save_result(part, tmp_path / "a folder")
        assert same(part, study.load_result(tmp_path / "a folder"))
    assert sorted(file.suffix for file in (tmp_path / "a folder").glob("result*")) == [".json", ".safetensors"]
    json.loads((tmp_path / "a folder" / "result.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_truncated_file_is_named(result, pattern, tmp_path):
    study.save_result(result, tmp_path)
    (file,) = tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{file.name} is truncated"):
        study.load_result(tmp_path)


def test_a_newer_version_is_named(result, tmp_path):
    study.save_result(result, tmp_path)
    index = tmp_path / "result.json"
    index.write_text(index.read_text().replace('"version": 4', '"version": 5'))
    with pytest.raises(ValueError, match="format version 5.*Upgrade"):
        study.load_result(tmp_path)


def small(value):
    return voted([[value, 0], [1, 1]])


def test_saves_and_loads_at_once_each_see_one_whole_result():
    study.save_result(small(0), "o")

    def work(worker):
        for _ in range(25):
            study.save_result(small(worker), "o")
            found = study.load_result("o")
            assert any(same(found, small(value)) for value in range(3))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert len(list(Path("o").glob("*.safetensors"))) == 1


def test_a_save_in_the_middle_of_a_load_from_a_folder_without_a_lock(monkeypatch):
    study.save_result(small(0), "o")
    Path("o/.result.lock").unlink(missing_ok=True)
    before, read = sorted(Path("o").iterdir()), Path.read_bytes
    assert same(study.load_result("o"), small(0)) and sorted(Path("o").iterdir()) == before

    def read_after_a_save(path):
        if path.suffix == ".safetensors":
            monkeypatch.setattr(Path, "read_bytes", read)
            study.save_result(small(2), "o")
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", read_after_a_save)
    assert same(study.load_result("o"), small(2))
    next(Path("o").glob("*.safetensors")).unlink()
    with pytest.raises(FileNotFoundError, match="safetensors"):
        study.load_result("o")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    study.save_result(study.StudyResult("mine"), "~/o")
    page = report.write_report(study.load_result(Path("~/o")), "~/o/page.html")
    assert page == tmp_path / "home/o/page.html" and "mine" in page.read_text() and not Path("~").exists()
