"""A study keeps its members, and takes them up again only if nothing has changed."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support.graphs import batch_of
from support.own_project import STUDY
from support.processes import run_script
from support.vgae import short_vgae

import lightning_gnnstab as gs
from lightning_gnnstab import study, zoo

pytestmark = pytest.mark.usefixtures("no_pages")
STORED = Path(__file__).parents[1] / "stored" / "members-v1"


def predictions(folder="o"):
    return study.load_result(folder).stability.probs


@short_vgae()
def test_a_failed_explanation_stage_keeps_the_members_and_the_stability(project, capsys):
    project.edit("project.py", "graphs(6, start=50)", "[g.update({'edge_truth': None}) for g in graphs(6, start=50)]")
    explaining = ["--explainers=[saliency]", "--max_explanations=1"]
    assert project.study(*explaining, "--top_k=truth", status=2) == 2
    assert "is kept in o" in capsys.readouterr().err
    kept = predictions()
    assert project.study(*explaining) == 0 and study.load_result("o").explainers is not None
    assert project.study("--out=fresh") == 2
    assert torch.equal(predictions(), kept) and torch.equal(kept, predictions("fresh"))


def test_mending_the_test_loader_or_a_comment_costs_no_training(project):
    project.edit("project.py", "graphs(6, start=50)", "grahps(6, start=50)")
    assert project.study(status=2) == 2
    project.edit("project.py", "grahps", "graphs")
    project.edit("project.py", "class Net", "# A comment.\nclass Net")
    assert project.study() == 0


def test_the_finished_points_of_a_failed_sweep_are_kept(project):
    assert project.study("--sweeps={lr: [0.1, -1]}", status=2) == 4
    assert project.study("--sweeps={lr: [0.1, 0.2]}") == 2
    assert project.study("--sweeps={lr: [0.1, 0.2]}", "--out=fresh") == 6
    resumed, fresh = (study.load_result(out).sweeps[0].points for out in ("o", "fresh"))
    assert [point.estimates["mae"].mean for point in resumed] == [point.estimates["mae"].mean for point in fresh]


def test_any_change_trains_again(project):
    assert project.study() == 2
    for edit in [
        ("project.py", "0.2, self.training", "0.3, self.training"),
        ("project.py", ".relu()", ".tanh()"),
        ("project.py", "optim.Adam", "optim.SGD"),
        ("project.py", "DataLoader(self.train, 6,", "DataLoader(self.train, 7,"),
        ("losses.py", "2.0]", "3.0]"),
        ("shift.txt", "0", "1e-3"),
    ]:
        project.edit(*edit)
        assert project.study() == 2, edit
        project.edit(edit[0], edit[2], edit[1])
    for flags in [
        ["--seed=1"],
        ["--vary=[init]"],
        ["--trainer={logger: false, gradient_clip_val: 0.1}"],
        ["--patience=1", "--monitor=val_accuracy"],
        ["--model={class_path: project.Net, init_args: {lr: 0.1}}"],
    ]:
        assert project.study(*flags) == 2, flags
    assert project.study("--title=Another", "--class_names=[a, b, c]") == 0


def test_a_global_that_training_writes_to_is_no_setting(project):
    project.edit("project.py", "self.temperature += 0.5", "STEPS.append(1)")
    assert (project.study(), project.study()) == (2, 0)
    project.edit("project.py", "STEPS = []", "STEPS = [5]")
    assert project.study() == 2


def test_a_global_that_is_set_between_two_runs_trains_again(project):
    assert project.study() == 2
    sys.modules["losses"].WEIGHTS[2] = 3.0
    assert project.study() == 2
    sys.modules["project"].STEPS.append(5)
    assert project.study() == 2


def test_a_file_that_is_edited_while_its_first_form_runs_is_recorded_as_that(project):
    assert project.study() == 2
    Path("project.py").write_text(Path("project.py").read_text().replace(".relu()", ".tanh()"))
    assert project.study("--seed=1") == 2
    importlib.reload(sys.modules["project"])
    assert project.study("--seed=1") == 2


@pytest.mark.sweep
def test_members_resume_in_another_process(project):
    run_script("-m", "lightning_gnnstab", *STUDY, PYTHONHASHSEED="1")
    assert project.study() == 0


def test_a_model_without_hyperparameters_resumes(project):
    project.edit("project.py", "self.save_hyperparameters()", "self.lr = lr")
    project.edit("project.py", "self.hparams.lr", "self.lr")
    assert (project.study(), project.study()) == (2, 0)


def test_members_that_cannot_be_restored_are_trained_again(project):
    assert project.study() == 2
    Path("o/members/version_0/seed_1.ckpt").write_bytes(b"cut")
    with pytest.warns(UserWarning, match="version_0 cannot be used"):
        assert project.study() == 2
    shutil.rmtree("o")
    project.edit("project.py", "self.temperature += 0.5", "self.seen = data")
    with pytest.warns(UserWarning, match="will train again: training changes the object `seen`"):
        assert (project.study(), project.study()) == (2, 2)
    assert Path("o/members/version_0/seed_1.ckpt").is_file()


def test_a_second_run_into_a_folder_is_refused(project, capsys):
    project.edit("project.py", "self.temperature += 0.5", "assert main(STUDY) == 2")
    project.edit("project.py", "STEPS = []", "from support.own_project import STUDY, main")
    assert project.study() == 2 and "Another run is writing into o" in capsys.readouterr().err


def test_checkpoints_are_measured_with_their_own_hyperparameters(project):
    project.edit("project.py", "lr=0.05)", "lr=0.05, sign=1.0)")
    project.edit("project.py", "/ self.temperature", "* self.hparams.sign")
    project.edit("project.py", "    def setup(self, stage):\n        self.head", "        self.head")
    saved, batch, expected = importlib.import_module("project"), batch_of(6, start=50), []
    for name, sign in (("a", 1.0), ("b", -1.0)):
        model = saved.Net(sign=sign).eval()
        expected.append(model(batch).softmax(1))
        torch.save({"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}, f"{name}.ckpt")
    with pytest.warns(UserWarning, match="nothing is trained"):
        project.study("--checkpoints=[a.ckpt, b.ckpt]", "--reference=b.ckpt")
    torch.testing.assert_close(predictions(), torch.stack(expected))
    differ = float((expected[0].argmax(1) != expected[1].argmax(1)).float().mean())
    assert study.load_result("o").flips["churn"] == pytest.approx(differ / 2)


def test_members_of_version_1_open(project):
    ensemble = gs.EnsembleModule.from_checkpoints(lambda: zoo.GIN(1, 3, 4), sorted(STORED.glob("*/*.ckpt")))
    batch = batch_of(2)
    batch.x = batch.x[:, :1]
    assert gs.analyze_stability(ensemble, batch).summary["mae"].mean > 0
    shutil.copytree(STORED, "o/members")
    assert project.study() == 2  # they are another model's
    manifest = Path("o/members/version_0/members.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.warns(UserWarning, match="format version 3"):
        assert project.study() == 0


def test_members_of_version_1_resume_with_a_warning_and_are_checked_from_then_on(project):
    shutil.copytree(STORED.with_name("members-v1-sweep"), "o/members")
    with pytest.warns(UserWarning, match="version 1. .* a change of your code or data .* cannot be seen"):
        assert project.study("--sweeps={lr: [0.1, 0.2]}") == 0
    assert project.study("--sweeps={lr: [0.1, 0.2]}", "--out=fresh") == 6
    torch.testing.assert_close(predictions(), predictions("fresh"))
    resumed, fresh = (study.load_result(out).sweeps[0].points for out in ("o", "fresh"))
    assert [p.estimates["mae"].mean for p in resumed] == pytest.approx([p.estimates["mae"].mean for p in fresh], 1e-3)
    project.edit("project.py", ".relu()", ".tanh()")
    assert project.study() == 2


def test_members_of_version_1_with_other_options_or_globals_are_not_used(project):
    shutil.copytree(STORED.with_name("members-v1-sweep"), "o/members")
    assert (project.study("--seed=1"), project.study("--seeds=3"), project.study("--max_epochs=2")) == (2, 3, 4)
    project.edit("losses.py", "2.0]", "3.0]")
    assert project.study() == 2


@pytest.mark.filterwarnings("error:The members in")
def test_members_of_version_2_open(project):
    shutil.copytree(STORED.with_name("members-v2"), "o/members")
    project.edit("project.py", ".relu()", ".tanh()")
    assert project.study() == 2
    files = sorted(Path("o/members/version_0").glob("*.ckpt"))
    assert [torch.load(file)["attributes"]["temperature"] for file in files] == [1.5, 1.5]
