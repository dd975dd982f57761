"""The flags, defaults and exit statuses of ``gnnstab`` in release 0.1.0. The record is never regenerated."""

import contextlib
import io
import re
from pathlib import Path

import pytest
import yaml

from lightning_gnnstab import stability, study
from lightning_gnnstab.cli import main
from release import inputs
from release.pins import Pins

pins = Pins("command")
REQUIRED = {"demo": [], "study": ["--out=o", "--model=GIN", "--data=BA3"], "report": ["d"], "check": ["d"]}


def run(*arguments):
    """The exit status, and what was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            status = main(list(arguments))
        except SystemExit as stop:
            status = stop.code or 0
    return status, printed.getvalue()


def interface(command):
    (helped, usage), (printed, config) = run(command, "--help"), run(command, *REQUIRED[command], "--print_config")
    flags = dict.fromkeys(re.findall(r"^  (?:-h, )?(--\w+)", usage, re.MULTILINE), True)
    return {"statuses": [helped, printed], "flags": flags, "defaults": yaml.safe_load(config)}


for command in REQUIRED:
    pins.add(command, interface, command)


@pytest.mark.parametrize("command", pins.cases)
def test_flags_and_defaults(command):
    pins.check(command)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--help", 0),
        ("--version", 0),
        ("check saved --max_disagreement 1 --max_negative_flips 1", 0),
        ("check saved --max_disagreement 0", 1),
        ("check saved --max_disagreement 1 --max_negative_flips 0", 1),
        ("check saved", 2),
        ("check saved --min_lift 0", 2),
        ("check saved --no_such_flag 1", 2),
        ("check missing --max_disagreement 1", 2),
        ("report missing", 2),
        ("study --out o", 2),
        ("study --out o --model GIN --data BA3 --ratio 2", 2),
        ("no_such_command", 2),
    ],
)
def test_an_exit_status(arguments, status):
    study.save_result(stability.analyze_stability(inputs.members(), inputs.graphs(12), layers=[]), "saved")
    assert run(*arguments.split())[0] == status


def test_a_study_writes_its_result_and_page():
    data = "--data={class_path: BA3, init_args: {num_graphs: 20}}"
    short = ["--seeds=2", "--max_epochs=1", "--explainers=[]", "--progress=false", "--trainer={logger: false}"]
    assert run("study", "--out=o", "--model=GIN", data, *short)[0] == 0
    assert Path("o/report.html").is_file() and len(study.load_result("o").stability.probs) == 2
