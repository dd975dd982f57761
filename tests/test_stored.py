"""Files that earlier releases wrote, with the values that they had then."""

import datetime
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from support.graphs import batch_of, loaders
from support.models import GraphNet, make_trainer

import lightning_gnnstab as gs
from lightning_gnnstab import report, study, zoo

STORED = Path(__file__).parent / "stored"


def test_a_result_of_version_1():
    result = study.load_result(STORED / "v1" / "study")
    found = [
        result.stability.summary["mae"].mean,
        result.explainers.lift("saliency", "oar").mean,
        float(result.agreement.overlap.mean()),
        result.flips["churn"],
        result.sweeps[0].points[0].estimates["mae"].mean,
    ]
    assert found == pytest.approx([0.2286766, 0.00021858, 0.4027777, 0.75, 0.2366577], abs=1e-6)
    page = report.render_report(result)
    assert "worst and best explanations" in page and "on the first model alone" in page and "rest on one seed" in page


@pytest.mark.parametrize("runner", ["sequential", "stacked"])
def test_a_checkpoint_of_version_1_resumes(runner):
    oar, ensemble = gs.OARCallback(), gs.EnsembleModule(GraphNet, 3, patience=5, runner=runner)
    trainer = make_trainer(gs.ChurnCallback(), oar, max_epochs=3)
    trainer.fit(ensemble, *loaders(train=8), ckpt_path=STORED / "v1" / "ensemble.ckpt", weights_only=True)
    assert trainer.global_step == 7
    assert float(oar.ood(batch_of(3)).sum()) == pytest.approx(3.116626, abs=1e-4)


def test_a_seed_folder_of_version_1_is_not_trained_again(tmp_path):
    folder = shutil.copytree(STORED / "v1" / "seeds", tmp_path / "seeds")
    factory, data = partial(zoo.GIN, 1, 3, 4), zoo.GraphDataModule(zoo.tr3(20))
    ensemble = gs.fit_seeds(factory, datamodule=data, seeds=3, dirpath=folder, max_epochs=1, progress=False)
    sums = [float(member.head.weight.detach().sum()) for member in ensemble.members]
    assert sums[:2] == pytest.approx([0.1593668, -0.2905185], abs=1e-6) and len(sums) == 3
    assert all(path.read_bytes() == (folder / path.name).read_bytes() for path in (STORED / "v1" / "seeds").iterdir())


def test_results_of_version_2():
    folders = (STORED / "v2" / name for name in ("study", "release", "comparison"))
    ranked, release, change = map(study.load_result, folders)
    assert ranked.stability.summary["top_k_overlap"].mean == 0.75 and ranked.stability.ends[2].tolist() == [0, 3]
    listed = release.to_frame().query("answer == 1")[["source", "destination"]].values.tolist()
    assert listed == [["ann", "bo"], ["ann", "=cy"], ["bo", "=cy"], ["bo", "dé"]]
    assert {team: own["top_k_overlap"].mean for team, own in change.by_group("team").items()} == {"x": 0.5, "y": 1}
    assert change.seed_noise["top_k_overlap"].mean == 0.875


def test_a_students_checkpoint_and_folder_of_version_3(tmp_path):
    def distil():
        teacher = GraphNet()
        torch.nn.utils.vector_to_parameters(torch.arange(10_000) % 7 / 64, teacher.parameters())
        return gs.DistillationCallback(teacher, unlabelled=loaders(train=20)[0])

    callback, stored = distil(), STORED / "v3"
    trainer = make_trainer(callback, max_epochs=1)
    trainer.fit(GraphNet(), *loaders(train=8), ckpt_path=stored / "student.ckpt", weights_only=True)
    assert callback.state_dict()["unlabelled"] == {"lap": 0, "position": 1}
    folder = shutil.copytree(stored / "students", tmp_path / "students")
    options = {"seeds": 2, "dirpath": folder, "max_epochs": 1, "progress": False}
    gs.fit_seeds(GraphNet, *loaders(train=8), callbacks=[distil()], **options)
    assert all(path.read_bytes() == (folder / path.name).read_bytes() for path in (stored / "students").iterdir())


def test_remedies_of_version_3():
    tried = study.load_result(STORED / "v3" / "stabilization")
    assert (tried.chosen.name, tried.chosen.test_change.mean, tried.release_quality.mean) == ("0.5 blend", 0.05, 0.78)


def test_explainers_on_all_members_of_version_3():
    table = study.load_result(STORED / "v3" / "explainers")
    assert table.num_members == 3 and table.consensus == {"saliency consensus": "saliency"}
    lift = table.lift("saliency", "simoar")
    assert [lift.mean, lift.low] == pytest.approx([-0.0023346, -0.0549957], abs=1e-6)


def test_results_of_version_4():
    record, change, members = (gs.load_result(STORED / "v4" / name) for name in ("record", "comparison", "members"))
    days = [datetime.date(2026, 3, day) for day in (3, 1, 2, 4)]
    assert record.to_frame()["id"].tolist() == days and record.to_frame()["answer"].tolist() == [0, 1, 1, 0]
    assert (record.target_key, record.mask, record.ignore_index, record.class_names) == ("kind", "held", -1, ["a", "b"])
    assert change.class_names == ["c", "b", "a"] and change.changed()["id"].tolist() == [days[2]]
    assert change.summary["negative_flips"].mean == 0.25
    assert [item.id for item in members.worst()] == [days[2]]


def test_a_held_release_and_its_gate_of_version_4():
    served, change = (gs.load_result(STORED / "v4" / name) for name in ("served", "gate"))
    table = served.to_frame()
    assert table["id"].tolist() == ["01", "01", "02", "03"] and table["time"].tolist() == [1, 2, 1, 1]
    assert table["held_for"].tolist() == [0, 1, 0, 0] and table["zone"].tolist() == ["n", "n", "s", "s"]
    assert served.made_at.year == 2026 and served.made_from["held back"] == "max_churn=0.25"
    assert change.on_all_items.summary["churn"].mean == 0.5 and change.causes["weights"].mean == 0.5
    assert change.sampling_noise["churn"].mean == 0.5 and not change.verdicts[-1]
