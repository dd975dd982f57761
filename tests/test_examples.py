import os
import runpy
import sys
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from unittest.mock import patch

import pandas as pd
import pytest
import torch
from support.processes import run_script
from support.vgae import short_vgae
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch_geometric.data import Batch

from lightning_gnnstab import study

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Run an example in this process, and give its variables and what it ``printed``."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with patch.dict(os.environ):  # `seed_everything` writes to it
            variables = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return SimpleNamespace(**variables, printed=capsys.readouterr().out)

    return run


def curve(key):
    return [event.value for event in EventAccumulator("lightning_logs/version_0").Reload().Scalars(key)]


@pytest.mark.sweep
def test_citeseer(real_data, run):
    assert "Another seed changes" in run("citeseer_ensemble.py", "--epochs", 5).printed
    for key in ("val/churn", "val/disagreement"):
        assert len(curve(key)) == 5 and 0 < curve(key)[-1] < curve(key)[0]


@short_vgae()
@pytest.mark.sweep
def test_mutagenicity(real_data, run):
    assert "oar lift" in run("mutagenicity_oar.py", "--epochs", 2).printed
    assert len(curve("val/oar/saliency")) == 2 and curve("val/oar/saliency") != curve("val/oar/random")


def test_esol(real_data, run):
    found = run("esol_regression.py", "--members", 2, "--epochs", 3, "--molecules", 150)
    batch = Batch.from_data_list(found.test)
    first, second = found.ensemble.eval()(batch.x, batch.edge_index, batch.edge_attr, batch.batch).detach()
    change, summary = (first - second).abs(), found.result.summary
    assert summary["mae"].mean == pytest.approx(float(change.mean()), abs=1e-5)
    assert 0 < summary["disagreement"].mean == pytest.approx(float((change > 0.5).float().mean()))
    assert found.test[int(change.argmax())].smiles.strip() in found.printed
    assert curve("val_loss")[-1] < curve("val_loss")[0] and len(curve("val/disagreement_mae")) == 3


def test_tox21(real_data, run):
    found = run("tox21_hit_lists.py", "--members", 2, "--epochs", 2, "--molecules", 400)
    batch = Batch.from_data_list(found.test)
    probs = found.ensemble.eval()(batch.x, batch.edge_index, batch.batch).sigmoid()
    first, second = (probs >= torch.tensor(found.thresholds))[:, ~batch.y.isnan()]
    summary = found.result.summary
    assert summary.num_items == len(first) < batch.y.numel()
    assert summary["disagreement"].mean == pytest.approx(float((first != second).float().mean()))
    assert 0 < summary["positive_overlap"].mean == pytest.approx(float((first & second).sum() / (first | second).sum()))


def test_lastfm(real_data, run):
    found = run("lastfm_top_ten.py", "--members", 2, "--epochs", 2, "--artists", 60)
    every_pair = found.graph(found.train, found.test, torch.ones_like(found.train))
    scores = found.ensemble.eval()(every_pair).view(2, -1, 60).masked_fill(found.train | found.val, -torch.inf)
    shared = [len({*first} & {*second}) / 10 for first, second in zip(*scores.topk(10).indices.tolist(), strict=True)]
    assert 1 > found.result.summary["top_k_overlap"].mean == pytest.approx(mean(shared), abs=1e-3)
    assert found.recall.min() > 0.3  # ten artists drawn from about fifty would find a fifth


@pytest.mark.sweep
def test_existing_checkpoints(run):
    run("existing_checkpoints.py")
    assert study.load_result("runs/study").stability.probs.shape == (3, 30, 3)


@pytest.mark.sweep
def test_ddp():
    run_script("-m", "support.ranks", 2, EXAMPLES / "ddp.py")
    shares = [value for key in ("disagreement", "negative_flips", "positive_flips") for value in curve(f"val/{key}")]

    def are_counts_among(graphs):  # means over three members, or over their three pairs
        return all(abs(3 * graphs * share - round(3 * graphs * share)) < 1e-3 for share in shares)

    assert are_counts_among(31) and not are_counts_among(32)


@short_vgae()
@pytest.mark.sweep
def test_lightning_cli(run):
    run("lightning_cli/main.py", "fit", "--config", EXAMPLES / "lightning_cli" / "config.yaml")
    assert max(curve("val/disagreement")) > 0
    assert len(curve("val/oar/gnnexplainer")) == len(curve("val/simoar/saliency")) == 5


@pytest.mark.sweep
def test_the_table_of_remedies(real_data, run, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "reduce_churn")
    printed = run("reduce_churn/table.py", "--data", "Cora", "--runs", 2, "--epochs", 6).printed
    plain, student, ratio = (float(cell.split()[0]) for cell in printed.splitlines()[-1].split("|")[3:6])
    assert student < plain and ratio == pytest.approx(student / plain, abs=0.01)


@pytest.mark.sweep
def test_the_tables_of_holding_back_and_of_risk(real_data, run, monkeypatch):
    def rows(name, *more):
        printed = run(f"reduce_churn/{name}.py", "--data", "Cora", "--epochs", 2, *more).printed
        return [line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("| Cora")]

    monkeypatch.syspath_prepend(EXAMPLES / "reduce_churn")
    found = rows("holding", "--runs", 3, "--repeats", 2, "--students", "Cora")
    assert [row[4] for row in found[:3]] == ["one model", "one model", "student"]
    churn = {tuple(row[1:3]): float(row[3].split()[0]) for row in found[4:]}
    assert churn["0.25", "None"] == pytest.approx(churn["None", "None"] / 4, rel=0.05)
    assert churn["0.25", "None"] < churn["0.25", "1"]
    for row in found[:2]:
        assert [float(cell.split()[-1]) for cell in row[5:]] == pytest.approx([0.05, 0.1, 0.25, 0.5, 1], abs=0.01)
    ((_, seeds, auroc, *_),) = rows("risk", "--runs", 5)
    assert seeds == "3" and float(auroc) > 0.5


@pytest.fixture
def explanations(real_data, run, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "explanations")
    return lambda name, *more: run(f"explanations/{name}.py", "--members", 2, "--epochs", 1, "--items", 2, *more)


@pytest.mark.sweep
def test_atoms(explanations):
    found = explanations("atoms", "--data", "Mutagenicity")
    assert found.printed.count("of 5 steps rise") == 5 and found.printed.count("orders the explainers") == 4
    elements = {element for each in found.molecules for element in each.x[each.node_truth].argmax(1).tolist()}
    assert {4} < elements <= {1, 3, 4}  # N, with O or H


@pytest.mark.sweep
def test_explaining_esol(explanations):
    found = explanations("esol")
    assert found.printed.count("integrated_gradients consensus") >= 3 and found.table.num_members == 2


@pytest.mark.sweep
def test_explaining_lastfm(explanations):
    found = explanations("lastfm", "--artists", 30)
    assert found.printed.count(f"Artist {found.artist} for user {found.user}") == 3
    listens = found.data[found.LISTENS].edge_index[:, found.importance[found.LISTENS][0] > 0]
    assert (listens[1] == found.artist).any()


def test_from_two_tables_to_a_release_that_passes(run):
    found = run("hold_back_tables.py")
    march, april, served = (pd.read_csv(f"{name}.csv", index_col=0) for name in ("march", "april", "served"))
    then, now, held = march["score"] >= 0.2, april["score"][march.index] >= 0.2, served["answer"][march.index] == 1
    assert not all(found.verdicts) and found.verdicts[-2].value == pytest.approx(
        (then & now).sum() / (then | now).sum()
    )
    assert all(found.second_verdicts) and 0.8 <= (then & held).sum() / (then | held).sum() < 0.801
    assert found.failed.hotspots().iloc[0]["group"] == "west" and served["held"].sum() == (now != held).sum()
