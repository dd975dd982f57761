import json
from dataclasses import fields, is_dataclass

import pytest
import torch

from lightning_gnnstab import study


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
    index.write_text(index.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match="format version 2.*Upgrade"):
        study.load_result(tmp_path)
