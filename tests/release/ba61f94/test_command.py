"""The flags, defaults, exit statuses and files of ``gnnstab`` in release ba61f94. No record is ever regenerated."""

import json
import re
from pathlib import Path

import pytest
import yaml

from lightning_gnnstab import study
from release.ba61f94 import shown
from release.ba61f94.tasks import TASKS, checkpoint
from release.pins import ROUNDING, STORED, Pins, differences
from release.test_command import run

pins = Pins("ba61f94/command")
MODEL_AND_DATA = ["--out=o", "--model=GIN", "--data=BA3"]
REQUIRED = {
    "study": MODEL_AND_DATA,
    "check": ["d"],
    "record": [*MODEL_AND_DATA, "--checkpoints=a.ckpt"],
    "gate": ["d"],
    "stabilize": MODEL_AND_DATA,
    "molecules": ["f.csv"],
}
RELEASE = STORED / "v3" / "records" / "classes-name"
MODEL = "--model=release.ba61f94.tasks.Net"


def interface(command):
    (helped, usage), (printed, config) = run(command, "--help"), run(command, *REQUIRED[command], "--print_config")
    flags = dict.fromkeys(re.findall(r"^  (?:-h, )?(--\w+)", usage, re.MULTILINE), True)
    return {"statuses": [helped, printed], "flags": flags, "defaults": yaml.safe_load(config)}


for command in REQUIRED:
    pins.add(command, interface, command)


def shop(month, *seeds):
    paths = [checkpoint(TASKS["classes"].model(seed), f"{seed}.ckpt") for seed in seeds]
    data = f"--data={{class_path: release.ba61f94.tasks.Shop, init_args: {{month: {month}}}}}"
    return [MODEL, data, f"--checkpoints=[{', '.join(paths)}]"]


def gate(*flags):
    assert run("record", *shop(0, 2, 3, 4), "--id_key=name", "--out=seeds")[0] == 0
    limits = ["--max_churn=0.01", "--min_accuracy=0.11", "--min_items=5", "--retrainings=[seeds]"]
    return run("gate", str(RELEASE), *shop(1, 1), *limits, "--groups=[region]", *flags)[0]


def check(*flags):
    return run("check", str(STORED / "v3" / "study"), "--max_disagreement=0.91", "--min_lift=-0.9", *flags)[0]


@pins.case
def files_of_the_gate():
    status = gate("--changed=changed.csv", "--out=change", "--markdown=gate.md")
    assert "churn" in Path("gate.md").read_text(encoding="utf-8")
    rows = Path("changed.csv").read_text(encoding="utf-8").splitlines()
    return [status, rows, shown.change(study.load_result("change"))]


@pytest.mark.parametrize("name", pins.cases)
def test_flags_defaults_and_files(name):
    pins.check(name)


def verdicts_in(path):
    """By what they judge. The words of a reason are free to change."""
    found = json.loads(Path(path).read_text(encoding="utf-8"))
    return found | {"verdicts": {each["what"]: each | {"reason": type(each["reason"])} for each in found["verdicts"]}}


@pytest.mark.parametrize(("command", "status"), [(gate, 1), (check, 0)])
def test_the_json_of_version_1(command, status):
    assert command("--json=found.json") == status
    released = verdicts_in(STORED / "verdicts-v1" / f"{command.__name__}.json")
    assert list(differences(verdicts_in("found.json"), released, ROUNDING)) == []


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--max_churn 0 --min_items 5", 0),
        ("--max_churn 0", 1),
        ("--min_accuracy 0.99 --min_items 5", 1),
        ("--min_top_k_overlap 0.5", 2),
        ("", 2),
    ],
)
def test_an_exit_status_of_the_gate(flags, status):
    assert run("gate", str(RELEASE), f"--candidate={RELEASE}", *flags.split())[0] == status
