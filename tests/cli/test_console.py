import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.own_project import STUDY
from support.studies import voted

from lightning_gnnstab import explanation, study
from lightning_gnnstab.cli import _commands, main


def console(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    return lambda: stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_narrow_encoding_fails_no_command(encoding, monkeypatch):
    lifts = {"图": {"simoar": torch.tensor([-0.2, -0.21, -0.22])}}
    result = study.StudyResult(explainers=explanation.ExplainerTable(lifts, lifts, torch.arange(3), "graph", {}))
    monkeypatch.setattr(_commands, "run_demo", lambda *_: [result])
    printed = console(monkeypatch, encoding)
    assert main(["demo", "--out", "结果"]) == main(["report", "结果"]) == 0
    assert [main(["check", folder, "--min_lift=0"]) for folder in ("结果", "无")] == [1, 2]
    assert "is -0.210" in printed() and "FAIL simoar lift of \\u56fe" in printed() and "\\u65e0 holds no" in printed()
    assert "图" in Path("结果/report.html").read_text("utf-8")


def test_a_failing_value_is_told_from_its_limit(capsys):
    study.save_result(voted([[0, 1]] + [[0, 0], [1, 1]] * 20_000), "o")
    assert main(["check", "o", "--max_disagreement=0"]) == 1
    study.save_result(voted([[0, 1], [0, 0], [1, 1]]), "o")
    assert main(["check", "o", "--max_disagreement=0.3333"]) == 1
    assert [line.split()[2] for line in capsys.readouterr().out.splitlines()] == ["0.000025", "0.33333"]


@pytest.mark.sweep
def test_a_study_ends_well_on_closed_pipes_and_the_next_process_resumes_it(project, no_pages):
    reading, writing = os.pipe()
    os.close(reading)
    tests = Path(__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tests), str(tests.parent)])}
    command = [sys.executable, "-m", "lightning_gnnstab", *STUDY, "--progress=true"]
    done = subprocess.run(command, stdout=writing, stderr=writing, env=environment, timeout=400)
    os.close(writing)
    assert done.returncode == 0 and Path("o/report.html").is_file()
    assert project.study() == 0


def test_a_process_without_a_console(project, no_pages, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert project.study("--progress=true") == 2
