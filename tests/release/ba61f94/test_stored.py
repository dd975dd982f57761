"""Results and folders that release ba61f94 saved still open, whole. Neither they nor the record is ever regenerated."""

import shutil
from pathlib import Path

import pytest

from lightning_gnnstab import report, study
from release.ba61f94 import shown
from release.ba61f94.tasks import TASKS
from release.ba61f94.test_training import stabilize_a_release
from release.pins import STORED, Pins, plain

pins = Pins("ba61f94/stored")
FOLDERS = [f"{task}-{ids}" for task in ("classes", "threshold", "regression", "ranking") for ids in ("name", "number")]
FOLDERS += ["nodes-number", "multilabel-name", "column-number", "tolerance-name", "links-number", "candidates-name"]


def opened(*folder):
    result = study.load_result(STORED.joinpath("v3", *folder))
    study.save_result(result, "again")
    assert plain(study.load_result("again")) == plain(result)
    return result


def a_record(folder):
    record, task = opened("records", folder), TASKS[folder.split("-")[0]]
    change = study.compare_release(task.model(1), record, task.data(1), adapter=task.adapter)
    return [record, change.summary]


def a_comparison(folder):
    change = opened("comparisons", folder)
    return [change, change.summary, change.seed_noise, list(change.by_group("region")), len(change.changed())]


for folder in FOLDERS:
    pins.add(f"record/{folder}", a_record, folder)
    pins.add(f"comparison/{folder}", a_comparison, folder)


@pins.case
def a_study_with_names_and_masks_of_nodes():
    result = opened("study")
    assert report.findings(result)
    return result


@pins.trained_case
def a_folder_of_stabilize_is_not_trained_again():
    stored = STORED / "v3" / "stabilize"
    result = stabilize_a_release(shutil.copytree(stored, "runs"))
    kept = [path.relative_to(stored) for path in stored.rglob("seed_*")]
    assert len(kept) == 8 and all((stored / path).read_bytes() == Path("runs", path).read_bytes() for path in kept)
    return [shown.remedies(result), [remedy.seconds for remedy in result.remedies]]


@pytest.mark.parametrize("name", pins.cases)
def test_what_was_saved_opens(name):
    pins.check(name)
