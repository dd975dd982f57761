"""The page of a candidate against a release."""

import re
from dataclasses import replace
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

pytestmark = pytest.mark.usefixtures("no_figures")
LIMITS = {
    "binary": ("max_churn", 0.05),
    "threshold": ("min_positive_overlap", 0.9),
    "classes": ("max_churn", 0.05),
    "labels": ("min_positive_overlap", 0.9),
    "values": ("max_mae", 0.5),
    "lists": ("min_top_k_overlap", 0.9),
}
CHANGED = "Which answers changed?"


def compared(task="binary", **options):
    return gs.compare_release(read(task, month(task, 1), **options), read(task, month(task, 0)))


def steps(html):
    return re.findall(r"<li><b>(.*?)\.</b>", html)


def table(scores, **columns):
    return pd.DataFrame({"id": range(len(scores)), "score": scores, **columns})


@pytest.mark.parametrize("task", sample_of(list(OPTIONS), ["classes", "values", "lists"]))
def test_a_failed_gate_has_its_value_its_items_and_a_budget_that_passes(task):
    (name, limit), change = LIMITS[task], compared(task)
    html = render_report(change, verdicts=gs.check_release(change, **{name: limit}))
    old, new = shared(month(task, 0), month(task, 1))
    then, now, text = decisions(task, old), decisions(task, new), Page(html).text
    value, is_changed = measure(name[4:], then, now), abs(then - now) > 0.5
    assert "failed 1 of 5 checks" in text and not re.search(r"\bnan\b", text)
    assert f": {value:.3f}, where at most 0.500" in text if task == "values" else f": {value:.1%}, where at" in text
    assert f"{is_changed.sum()} answers changed" in text
    ids = old["user"].astype(str) + " → " + old["film"] if task == "lists" else old["account"]
    rows = rows_under(html, CHANGED)
    assert len(rows) == min(is_changed.sum(), 50)
    for item, before, after, _ in rows:
        item, _, label = item.partition("|")
        place = ids.tolist().index(item), int(label[-1:] or 0)
        words = {"classes": CLASSES, "lists": ["not listed", "listed"]}.get(task, ["no", "yes"])
        for cell, expected in ((before, then[place]), (after, now[place])):
            if task == "values":
                assert float(cell.replace("−", "-")) == pytest.approx(expected, abs=1e-3)
            else:
                assert cell.split("|")[0] == words[expected]
    sides = {"candidate": read(task, new), "release": read(task, old), "gs": gs}
    exec(re.search(r"served = .*\)", text)[0], sides)
    assert all(gs.check_release(gs.compare_release(sides["served"], sides["release"]), **{name: limit}))
    assert f"it would hold {int(sides['served'].held_for.count_nonzero())} answers" in text


def test_the_verdict_is_the_given_or_the_saved_one():
    change = compared()
    passed, failed = (gs.check_release(change, max_churn=limit) for limit in (0.9, 0.01))
    assert findings(change)[0].startswith("No limit was checked") and steps(render_report(change))[-1] == "Set a limit"
    saved = replace(change, verdicts=failed)
    assert findings(saved)[0].startswith("The candidate failed 1 of 5")
    assert findings(saved, verdicts=passed)[0] == "The candidate passed all 5 checks."
    assert steps(render_report(saved, verdicts=passed)) == ["Ship the candidate"]
    with pytest.raises(TypeError, match="what `check_release` returns"):
        findings(change, verdicts=[True])
    with pytest.warns(UserWarning, match="verdicts"):
        findings(gs.study.StudyResult(), verdicts=passed)
    with pytest.raises(TypeError, match="one release's answers"):
        render_report(read("binary", month("binary", 0)))


def test_a_value_that_just_fails_reads_otherwise_than_its_limit():
    change = gs.compare_release(table([0.9] * 4 + [0.1] * 36), table([0.1] * 40))
    assert (
        "Churn: 0.1, where at most 0.09999 "
        in findings(change, verdicts=gs.check_release(change, max_churn=0.09999))[0]
    )


def test_groups_quality_and_unlabelled_items_with_names_that_stay_text():
    place = np.arange(300)
    truth, zone = place % 2, np.where(place % 3, "north", f"`a` {HOSTILE}")
    flips = (place % 3 == 0) & (place % 5 > 0) | (place % 50 == 1)
    ids, known = [f"{HOSTILE}{n}" for n in place], place < 240
    old = table(0.2 + 0.6 * truth, id=ids)
    new = table(np.where(flips, 0.9 - 0.8 * truth, old["score"]), id=ids, zone=zone, label=np.where(known, truth, None))
    html = render_report(gs.compare_release(new, old, groups="zone"))
    page, inside = Page(html), known & (place % 3 == 0)
    assert "script" not in page.tags and all(source.startswith("data:") for source in page.sources)
    shares = 1 / 3, flips[inside].sum() / flips[known].sum(), flips[inside].mean(), flips[known & ~inside].mean()
    assert rows_under(html, "Where does it change?") == [[f"zone “{zone[0]}”|80 items", *(f"{s:.1%}" for s in shares)]]
    assert f"gathers in the items with zone “{zone[0]}”" in page.text and "clearly worse" in page.text
    _, *accuracy = rows_under(html, "Is it better?")[1]
    lost = flips[known].mean()
    assert [cell.split("|")[0] for cell in accuracy] == ["100.0%", f"{1 - lost:.1%}", f"−{100 * lost:.1f}"]
    assert all(" to " in cell for cell in accuracy[1:]) and "quality" in steps(html)[0]
    assert f"With the unlabelled items too, it changes {flips.mean():.1%}" in page.text
    for item, _, _, label, group in rows_under(html, CHANGED):
        at = ids.index(item)
        assert flips[at] and (label, group) == (["no", "yes"][truth[at]] if known[at] else "n/a", zone[at])


@pytest.mark.parametrize("cause", ["data", "weights"])
def test_the_causes_and_the_advice_that_follows_from_them(cause):
    march, april, net = graph(), graph(), KINDS["neighbours"].net
    april.x = april.x + torch.randn_like(april.x) * (cause == "data")
    old, new = net(0), net(cause == "weights")
    record = gs.record_predictions(old, march, id_key="account")
    html = render_report(gs.compare_release(new, record, april, reference_model=old))
    churn = (old(march).argmax(1) != new(april).argmax(1))[april.test_mask].double().mean()
    (first, value, _), (_, nothing, _), (_, whole, _) = rows_under(html, "Why does it change?")
    assert first.startswith(f"The {cause}") and value == whole and value.startswith(f"{churn:.1%}|")
    assert nothing.startswith("0.0%") and "do not add up" in html
    assert ("Check what is new in the data" in steps(html)) == (cause == "data")
    assert ("Train the candidate to agree with the release" in steps(html)) == (cause == "weights")
    assert {row[-1] for row in rows_under(html, CHANGED)} == {f"the {cause}"}
    made = [f"model Net, weights {record.made_from['weights'][:12]}, data Data", f"{record.made_at:%Y-%m-%d %H:%M}"]
    assert rows_under(html, "What was compared?")[0] == ["Release", made[0], f"recorded {made[1]} UTC"]


@pytest.mark.parametrize("same_batches", [False, True])
def test_sampling_is_advised_on_only_where_it_is_in_the_change(same_batches):
    change = compared()
    other = torch.cat([change.candidate[:22].flip(1), change.candidate[22:]])
    draws = {"two_draws": torch.stack([change.candidate, other]), "drawn_twice": "candidate"}
    html = render_report(replace(change, **draws, same_batches=same_batches))
    assert "sampling changes 10.0% of the answers" in Page(html).text
    assert ("Take the sampling noise out" in steps(html)) != same_batches == ("the same batches" in html)


@pytest.mark.parametrize("by_data", [24, 120])
def test_the_data_is_not_blamed_for_what_sampling_explains(by_data):
    change = compared()

    def flipped(count):
        return torch.cat([change.reference[0, :count].flip(1), change.reference[0, count:]])

    draws = {"two_draws": torch.stack([flipped(0), flipped(22)]), "drawn_twice": "reference"}
    html = render_report(replace(change, candidate=flipped(by_data), released=flipped(by_data), **draws))
    assert ("Check what is new in the data" in steps(html)) == (by_data > 24) != ("may be nothing more" in html)


@pytest.mark.parametrize(("flipped", "advice"), [(5, "Average several seeds"), (40, "Find what else has changed")])
def test_seed_noise(flipped, advice):
    old, new, *seeds = (table([0.9] * count + [0.1] * (100 - count)) for count in (0, flipped, 4, 5, 6))
    html = render_report(gs.compare_release(new, old, retrainings=seeds))
    assert advice in steps(html) and "a new seed typically changes 5.0%" in html


@pytest.mark.filterwarnings("ignore:No id occurs", "ignore:The candidate returned")
@pytest.mark.parametrize("task", sample_of(list(OPTIONS), ["threshold"]))
def test_what_cannot_be_measured_gets_its_cause_and_no_remedy(task):
    (name, limit), old, new = LIMITS[task], read(task, month(task, 0)), month(task, 1)
    strangers = read(task, new.assign(account="x" + new["account"], user=new.get("user", 0) + 1000))
    diverged = replace(old, outputs=old.outputs.index_fill(1, torch.arange(9), torch.nan))
    for candidate, release, advice in (
        (strangers, old, "Check the ids"),
        (diverged, old, "Find why the candidate returns NaN or infinity"),
        (old, diverged, "Find why the release returns NaN or infinity"),
    ):
        change = gs.compare_release(candidate, release)
        html = render_report(change, verdicts=gs.check_release(change, **{name: limit}))
        assert steps(html) == [advice] and CHANGED not in html and not re.search(r"\bnan\b", Page(html).text)


@pytest.mark.filterwarnings("ignore:.*counts as the positive class")
def test_decisions_alone_have_no_scores_and_no_curve():
    old, new = (pd.DataFrame({"id": range(40), "answer": ["ok"] * n + ["fraud"] * (40 - n)}) for n in (30, 29))
    html = render_report(gs.compare_release(new, old))
    assert rows_under(html, CHANGED) == [["29", "ok", "fraud"]]
    assert "<img" not in html and "export those beside the decisions" in html and "Quality is unknown" in html


def test_a_held_back_candidate_and_an_unchanged_one():
    old, new = (read("binary", month("binary", number)) for number in (0, 1))
    served = gs.hold_back(new, old, max_churn=0.1)
    html = render_report(gs.compare_release(served, old))
    assert f"with {served.to_frame()['held'].sum()} answers held back" in html and "held back max_churn=0.1" in html
    assert steps(html) == ["Hold more back", "Set a limit"]
    html = render_report(gs.compare_release(old, old))
    assert "the same answers as the release" in html and steps(html) == ["Set a limit"]


@pytest.mark.parametrize(("version", "item"), [("v2", " → "), ("v4", "2026-03-02")])
def test_comparisons_of_earlier_releases(version, item):
    assert main(["report", str(Path(__file__).parents[1] / "stored" / version / "comparison"), "--out=page.html"]) == 0
    html = Path("page.html").read_text("utf-8")
    assert "No limit was checked" in html and item in rows_under(html, CHANGED)[0][0]


def test_the_gate_writes_the_page_and_report_writes_it_again(capsys):
    for number, name in enumerate(("march.csv", "april.csv")):
        month("binary", number).to_csv(name, index=False)
    gate, page = "gate march.csv --candidate april.csv --id_key account --scores p --out out", Path("out/report.html")
    assert main(f"{gate} --max_churn 0.01".split()) == 1
    first = page.read_text("utf-8")
    assert "failed 1 of 5" in first and "april.csv" in rows_under(first, "What was compared?")[1][1]
    assert main(["report", "out", "--out=again.html"]) == 0 and Path("again.html").read_text("utf-8") == first
    assert main(f"{gate} --max_mae 1".split()) == 2 and not page.exists()
    gs.save_result(read("binary", "march.csv"), "march")
    for release in ("march", "march.csv"):
        assert main(["report", release]) == 2 and "holds one release's answers" in capsys.readouterr().err
