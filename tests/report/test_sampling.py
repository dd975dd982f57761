"""A study's page where a loader samples, and where the members are tables."""

import re
from dataclasses import replace

import pytest
import torch
from support.pages import Page
from support.sweeps import sample_of
from support.tables import OPTIONS, decisions, month, read

import lightning_gnnstab as gs
from lightning_gnnstab.report import findings, render_report

pytestmark = pytest.mark.usefixtures("no_figures")


def members(task):
    return gs.analyze_stability([read(task, month(task, number)) for number in (1, 2, 3)])


@pytest.mark.parametrize("same_batches", [False, True])
def test_the_noise_of_sampling_and_whether_the_figures_hold_it(same_batches):
    result = members("binary")
    assert "sampl" not in Page(render_report(result)).text.lower()
    draws = torch.stack([result.probs[0], torch.cat([result.probs[0, :24].flip(1), result.probs[0, 24:]])])
    text = Page(render_report(replace(result, two_draws=draws, same_batches=same_batches))).text
    assert "its disagreement with itself is 10.0%" in text and "Sampling alone" in text
    assert ("saw the same batches" in text) == same_batches != ("saw different batches" in text)


@pytest.mark.parametrize(
    ("key", "words"),
    [("churn", "changes 2.0%"), ("churn_mae", "by 0.020"), ("churn_top_k_overlap", "keeps 2.0% of the top lists")],
)
def test_flips_against_a_record_name_the_sampling_in_them(key, words):
    (sentence,) = findings(gs.study.StudyResult(flips={key: 0.05, f"sampling_{key}": 0.02}))
    assert words in sentence.split("the loader's sampling")[1]


@pytest.mark.parametrize("task", sample_of(list(OPTIONS), ["classes"]))
def test_members_that_are_tables_are_shown_by_their_ids(task):
    html, tables = render_report(members(task)), [month(task, number).sort_values("account") for number in (1, 2, 3)]
    first, *others = (decisions(task, own) for own in tables)
    unstable = tables[0][sum(first != other for other in others).any(1)]
    ids = unstable["user"].astype(str) + " → " + unstable["film"] if task == "lists" else unstable["account"]
    heading, *shown = re.findall(r"<tr><th>([^<]*)", html.split("The least stable")[1])
    assert heading == ("Link" if task == "lists" else "Id") and len(shown) == 10 and set(shown) <= set(ids)
