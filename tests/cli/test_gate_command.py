import csv
import json
from pathlib import Path

import pytest
import torch
from support.models import make_trainer
from support.releases import Customers, Reads, Scorer, customers

import lightning_gnnstab as gs
from lightning_gnnstab import study
from lightning_gnnstab.cli import main
from lightning_gnnstab.cli._summaries import as_markdown


def month(number):
    data = f"--data={{class_path: support.releases.Customers, init_args: {{month: {number}}}}}"
    return ["--model=support.releases.Scorer", data]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A recorded release, and the checkpoints of its successors."""
    folder = tmp_path_factory.mktemp("releases")
    for name, number, size in (("old", 0, 300), ("good", 1, 340)):
        torch.manual_seed(number)
        trainer, model = make_trainer(max_epochs=15), Scorer(size)
        trainer.fit(model, Customers(number))
        trainer.save_checkpoint(folder / f"{name}.ckpt")
    for name, shift in (("drifted", 4.0), ("dead", 1e3), ("diverged", torch.nan)):
        saved = torch.load(folder / "good.ckpt")
        saved["state_dict"]["conv.lin_l.bias"][0] += shift
        torch.save(saved, folder / f"{name}.ckpt")
    recording = [f"--checkpoints={folder}/old.ckpt", "--id_key=customer", f"--out={folder}/release"]
    assert main(["record", *month(0), *recording]) == 0
    return folder


def gate(folder, candidate, *flags):
    return main(["gate", f"{folder}/release", *month(1), f"--checkpoints={folder}/{candidate}.ckpt", *flags])


def failures():
    return {v["what"]: v["reason"] for v in json.loads(Path("gate.json").read_text())["verdicts"] if not v["passed"]}


def test_a_good_a_drifted_and_a_dead_candidate_on_a_grown_and_shuffled_graph(folder):
    limits = ["--max_churn=0.1", "--max_quality_drop=0.05", "--json=gate.json"]
    assert gate(folder, "good", *limits) == 0
    found, answers = json.loads(Path("gate.json").read_text()), []
    for name, graph in (("old", customers(0)), ("good", customers(1))):
        classes = Scorer.load_from_checkpoint(folder / f"{name}.ckpt")(graph.x, graph.edge_index).argmax(1)
        answers.append(
            {id: int(c) for id, c, test in zip(graph.customer, classes, graph.test_mask, strict=True) if test}
        )
    old, new = answers
    differ = [old[id] != new[id] for id in old if id in new]
    assert found["passed"] and found["measures"]["churn"]["mean"] == pytest.approx(sum(differ) / len(differ))
    assert found["items"] == {"matched": 187, "new": 40, "vanished": 13, "unlabelled": 0} and any(differ)

    assert gate(folder, "drifted", *limits) == 1 and list(failures()) == ["churn"]
    assert gate(folder, "dead", "--max_churn=1", "--json=gate.json") == 1
    assert failures() == {"collapsed candidate": "it gives every item the same answer"}


def test_nan_and_too_few_matches_fail_with_the_reason(folder, capsys):
    with pytest.warns(UserWarning, match="NaN"):
        assert gate(folder, "diverged", "--max_churn=1", "--json=gate.json", "--markdown=gate.md") == 1
    assert (
        failures()["churn"] == "the candidate returned NaN or infinity" and "NaN," not in Path("gate.json").read_text()
    )
    with pytest.warns(UserWarning, match="No id occurs on both sides"):
        assert gate(folder, "good", "--max_churn=1", "--stage=train", "--group_limits={max_churn: 1}") == 1
    assert "FAIL share of the release's items matched: 0.0000 (limit 0.8); 0 of 200" in capsys.readouterr().out


def test_text_stays_text_in_the_files(folder):
    files = ["--markdown=gate.md", "--changed=changed.csv", "--out=change"]
    assert gate(folder, "drifted", "--groups=region", "--group_limits={max_churn: 0}", *files) == 1
    rows, change = list(csv.DictReader(Path("changed.csv").read_text().splitlines())), study.load_result("change")
    assert [row["id"] for row in rows] == [f"'{id}" for id in change.changed()["id"]] and rows
    assert {row["region"] for row in rows} == {"north", "'=SUM(A1)", "<b>|*south*"}

    graph = customers(1)
    graph.old = graph.x[:, :2]
    graph.new = graph.old.where(torch.tensor(["south" not in r for r in graph.region])[:, None], -graph.old)

    change = study.compare_release(Reads("new"), Reads("old"), graph, groups="region")
    line, hotspot = [
        n
        for n in as_markdown(study.check_release(change, group_limits={"max_churn": 0}), change).splitlines()
        if "south" in n
    ]
    assert all(own.count("|") == 6 and "region &#60;b&#62;&#124;&#42;south&#42;" in own for own in (line, hotspot))


def test_errors_exit_with_2_and_lose_nothing(folder, capsys):
    release, before = f"{folder}/release", (folder / "release" / "result.json").read_bytes()
    for arguments, message in (
        (["record", *month(1), f"--checkpoints={folder}/good.ckpt", f"--out={release}"], "holds a result already"),
        (["gate", release, f"--candidate={release}", "--max_churn=1", f"--out={release}"], "would lose it"),
        (["gate", release, f"--candidate={release}"], "No limit"),
        (["gate", release, f"--candidate={release}", "--max_mae=1"], "needs a regression"),
        (["gate", release, f"--candidate={release}", "--within_seed_noise=true"], "no `retrainings`"),
        (["gate", release, "--max_churn=1"], "Give the candidate"),
    ):
        assert main(arguments) == 2 and message in capsys.readouterr().err
    assert (folder / "release" / "result.json").read_bytes() == before
    assert main(["gate", release, f"--candidate={release}", "--max_churn=0"]) == 0


def test_check_writes_the_same_files_for_a_regression():
    graph = customers(0)
    graph.y, graph.a, graph.b = graph.x[:, 0], graph.x[:, 0] + 0.25, graph.x[:, 0] - 0.25
    study.save_result(gs.analyze_stability([Reads("a"), Reads("b")], graph, statistics=False), "study")
    assert main(["check", "study", "--max_mae=0.51", "--max_error=0.26"]) == 0
    assert main(["check", "study", "--max_mae=0.49", "--json=gate.json", "--markdown=gate.md"]) == 1
    assert list(failures()) == ["mean absolute difference"] and "failed 1 of 1" in Path("gate.md").read_text()
