"""A row of releases against plain pandas."""

import warnings
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support.pages import Page, rows_under
from support.samplers import KINDS, graph
from support.studies import HOSTILE
from support.sweeps import sample_of
from support.tables import CLASSES, OPTIONS, decisions, measure, month, read, shared

import lightning_gnnstab as gs
from lightning_gnnstab.cli import main
from lightning_gnnstab.report import findings, render_report
from lightning_gnnstab.study import release_history

FLIPPING = "Which answers keep flipping?"


def scored(*scores):
    return pd.DataFrame({"id": range(len(scores)), "score": scores})


def folder_of(*names):
    Path("releases").mkdir()
    for name in names:
        scored(0.1, 0.9).to_csv(f"releases/{name}.csv", index=False)
    return "releases"


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("task", sample_of(list(OPTIONS), ["classes", "labels", "values"]))
def test_every_number_is_that_of_a_plain_loop(task):
    months = [month(task, number) for number in range(5)]
    months[2] = months[2][~months[2]["account"].between("00100", "00129")]
    history = release_history(months, **{"id_key": "account"} | OPTIONS[task])
    table, left, returns = history.to_frame(), {}, {}
    for name, (before, after) in enumerate(pairwise(months), 2):
        old, new = shared(before, after)
        then, now, row = decisions(task, old), decisions(task, new), table.loc[str(name)]
        assert row[history.main_measure] == pytest.approx(measure(history.main_measure, then, now))
        assert row["low"] < row[history.main_measure] < row["high"]
        expected = len(after), len(after) - len(new), len(before) - len(old), (abs(then - now) > 0.5).sum()
        assert tuple(row[["items", "new", "vanished", "changed"]]) == expected
        for at, label in np.argwhere(abs(then - now) > 0.5):
            key = (old["user"][at], old["film"][at]) if task == "lists" else (old["account"][at],)
            key += (label,) * (task == "labels")
            returns[key] = returns.get(key, 0) + any(abs(now[at, label] - own) <= 0.5 for own in left.get(key, []))
            left.setdefault(key, []).append(then[at, label])
    flipping = history.flipping()
    found = {tuple(row[:-4]): tuple(row[-4:-2]) for row in flipping.itertuples(index=False)}
    assert found == {key: (len(own), returns[key]) for key, own in left.items()} and sum(returns.values()) > 0
    assert flipping["changes"].is_monotonic_decreasing and len(history.changes()) == table["changed"].sum()
    for own, (_, row) in zip(months, table.iterrows(), strict=True) if task != "lists" else ():
        truth = own[np.atleast_1d(OPTIONS[task]["labels"])].to_numpy()
        said = np.array(CLASSES)[decisions(task, own)] if task == "classes" else decisions(task, own)
        name, value = ("error", abs(said - truth).mean()) if task == "values" else ("accuracy", (said == truth).mean())
        assert row[name] == pytest.approx(value)
    own = gs.compare_release(read(task, months[2]), read(task, months[2])).summary.candidate_quality
    assert table.loc["3", list(own)].to_dict() == pytest.approx(own)
    shown = rows_under(render_report(history), FLIPPING)
    assert [(int(row[1]), int(row[2])) for row in shown] == sorted(found.values(), reverse=True)[: len(shown)]
    assert len(shown) == min(sum(changes > 1 for changes, _ in found.values()), 50)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.filterwarnings("ignore:.*counts as the positive class")
def test_classes_are_aligned_by_name_and_ids_by_their_text():
    answers = [["b", "c", "b"], [HOSTILE, "c", "b"], ["b", "d", "c"], ["b", "a", "c"]]
    ids = [[1, 2, 3], [1, 2, 3], ["1", "2", "x"], ["1", "2", "x"]]
    history = release_history([pd.DataFrame({"id": i, "answer": a}) for i, a in zip(ids, answers, strict=True)])
    assert history.flipping().values.tolist() == [["1", 2, 1, "3", "b"], ["2", 2, 0, "4", "a"]]
    html = render_report(history)
    assert [row[3] for row in rows_under(html, FLIPPING)] == [f"b → {HOSTILE} → b", "c → d → a"]
    assert "script" not in Page(html).tags


def test_unlabelled_items_count_in_the_change_and_not_in_the_quality():
    new = scored(0.9, 0.9, 0.9, 0.1).assign(label=[1, 0, None, None])
    table = release_history({"old": scored(0.9, 0.1, 0.1, 0.9), "new": new}).to_frame()
    assert table.loc["new", ["churn", "negative_flips", "accuracy"]].tolist() == [0.75, 0.5, 0.5]
    assert table.loc["old", ["churn", "accuracy", "made_at"]].isna().all()


def test_held_answers_are_counted_in_records_and_in_their_tables():
    served = [read("binary", month("binary", 0))]
    for number in (1, 2, 3):
        served.append(gs.hold_back(read("binary", month("binary", number)), served[-1], max_churn=0.1))
    held = [own.to_frame()["held_for"] for own in served[1:]]
    for given in (served, [own.to_frame(wide=True) for own in served]):
        history = release_history(given)
        expected = [[0, 0], *([(own > 0).sum(), own.max()] for own in held)]
        assert history.to_frame()[["held", "longest_held"]].values.tolist() == expected
    assert f"holds {expected[-1][0]} answers back, the oldest for {expected[-1][1]} releases" in findings(history)[-1]


@pytest.mark.usefixtures("no_figures")
@pytest.mark.filterwarnings("ignore:No id occurs", "ignore:The candidate returned")
def test_what_cannot_be_counted_is_named():
    values = release_history([scored(1.0, 2.0), scored(2.0, 2.5)], adapter=gs.ModelAdapter(task="regression"))
    assert values.to_frame()["mae"].iloc[1] == 0.75 and "give the tolerance" in Page(render_report(values)).text
    with pytest.raises(ValueError, match="Give the `tolerance`"):
        values.flipping()
    sound = gs.read_predictions(scored(0.1, 0.9))
    diverged = replace(sound, outputs=sound.outputs * torch.nan)
    history = release_history([sound, sound, diverged, scored(0.1, 0.9).assign(id=[7, 8])])
    assert history.flipping().empty and "“3” and “4” cannot be measured" in render_report(history)


def test_a_records_sampling_noise_stands_beside_its_change():
    plain = gs.read_predictions(scored(0.1, 0.9, 0.2, 0.3))
    history = release_history([plain, replace(plain, second_draw=plain.outputs[:, [1, 1, 2, 3]])])
    assert (
        history.to_frame()["sampling_noise"].iloc[1] == 0.25 and "a second draw changes 25.0%" in findings(history)[1]
    )


@pytest.mark.parametrize(
    "names",
    [
        "v2 v9 v10",
        "v1 v1.9 v1.10 v2",
        "2025-12-31 2026-01-02 2026-10-01",
        "scores_20251231 scores_20260102",
        "2025-12-dec 2026-01-jan",
        "2025q4 2026q1",
        "9-baseline 10-wider",
    ],
)
def test_names_that_tell_the_order(names):
    history = release_history(folder_of(*names.split()))
    assert list(history.releases) == names.split() and history.ordered_by == "name"


@pytest.mark.parametrize(
    "names",
    [
        "march april",
        "march_2026 april_2026",
        "31.12.2025 02.01.2026",
        "12-2025 01-2026",
        "q4_2025 q1_2026",
        "31122025 02012026",
        "31-12-25 02-01-26",
        "28feb 3mar",
        "28-feb 3-mar",
        "9fa3 2bc7",
        "gcn16_2026-03 gcn8_2026-04",
        "v1-rc1 v1",
        "v1 v01",
        "v2 latest",
    ],
)
def test_names_that_could_mislead_need_an_order(names):
    folder = folder_of(*names.split())
    with pytest.raises(ValueError, match=r"is unknown.*`order`"):
        release_history(folder)
    assert list(release_history(folder, order=names.split()).releases) == names.split()


def test_records_go_by_their_time_and_doubt_is_said():
    record = gs.record_predictions(KINDS["neighbours"].net(0), graph(), id_key="account")

    def saved(folder, record, *names):
        for day, name in enumerate(names, 1):
            gs.save_result(replace(record, made_at=datetime(2026, 3, day, tzinfo=UTC)), f"{folder}/{name}")
        return folder

    with warnings.catch_warnings(action="error"):
        table = release_history(saved("months", record, "march", "april", "may")).to_frame()
    assert table["made_at"].dt.day.to_dict() == {"march": 1, "april": 2, "may": 3}
    with pytest.warns(UserWarning, match="v2 and v1. Their names suggest another"):
        release_history(saved("backfilled", record, "v2", "v1"))
    for order, first in (("name", "v1"), ("time", "v2")):
        with warnings.catch_warnings(action="error"):
            assert release_history("backfilled", order=order).to_frame().index[0] == first
    with pytest.warns(UserWarning, match="only the time of reading"):
        release_history(saved("read", gs.read_predictions(scored(0.1, 0.9)), "march", "april"))
    with pytest.warns(UserWarning, match="scores.*no release is a table"):
        release_history("months", scores="p")
    record.to_frame(wide=True).to_csv("months/june.csv", index=False)
    for order, cause in ((None, "is unknown"), ("time", "do not tell when")):
        with pytest.raises(ValueError, match=cause):
            release_history("months", order=order)
    assert release_history("months", order=["may", "june.csv"]).to_frame()["churn"].iloc[1] == 0


@pytest.mark.filterwarnings("ignore:.*counts as the positive class")
def test_bad_input_is_named():
    folder, one = folder_of("v1", "v2"), scored(0.1, 0.9)
    for releases, options, error, cause in (
        ("nowhere", {}, FileNotFoundError, "no folder"),
        ("releases/v1.csv", {}, ValueError, "is one result or table"),
        ([one], {}, ValueError, "at least two"),
        (one, {}, TypeError, "a folder, a list or a dict"),
        ([one, KINDS["neighbours"].net(0)], {}, TypeError, "'2' is no record"),
        (folder, {"order": ["v1", "v3"]}, ValueError, "names 'v3', and the folder has v1 and v2"),
        (folder, {"order": ["v1", "v1.csv"]}, ValueError, "Two releases are called 'v1'"),
        ([one, pd.DataFrame({"id": [0, 1], "answer": ["a", "b"]})], {}, ValueError, "'1' as the reference and '2'"),
    ):
        with pytest.raises(error, match=cause):
            release_history(releases, **options)
    with pytest.warns(UserWarning, match="order"):
        release_history([one, one], order="name")
    gs.save_result(gs.compare_release(one, one), "releases/gate")
    with pytest.raises(ValueError, match=r"gate holds a ReleaseComparison.*Move it away"):
        release_history(folder)


def test_the_command_prints_and_writes_the_page(capsys):
    Path("releases").mkdir()
    for name, risk in (("010", 0.1), ("no", 0.3), ("2026-01", 0.1)):
        pd.DataFrame({"user": ["007", "bo"], "risk": [risk, 0.9]}).to_csv(f"releases/{name}.csv", index=False)
    command = ["history", "releases", "--id_key=user", "--scores=risk", "--adapter={threshold: 0.2}"]
    assert main(command) == 2 and "`order`" in capsys.readouterr().err
    command += ["--order", "[010, no, 2026-01]"]
    assert main([*command, "--changed=releases/flips.csv"]) == 2 and "count as a release" in capsys.readouterr().err
    assert main([*command, "--changed=flips.csv"]) == 0
    assert Path("flips.csv").read_text().splitlines()[1:] == ["007,2,1,2026-01,0"]
    assert "Of all 2 changes, 50.0% went back" in " ".join(capsys.readouterr().out.split())
    html = Path("releases/history.html").read_text("utf-8")
    assert rows_under(html, FLIPPING) == [["007", "2", "1", "no → yes → no", "2026-01"]]
    assert [source[:18] for source in Page(html).sources] == ["data:image/svg+xml"]
