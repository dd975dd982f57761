"""Findings and pages for decisions other than the likeliest class."""

import html
import math
import re
from dataclasses import replace

import pytest
import torch
from support.decided import alerts, ranked, regressed
from support.studies import HOSTILE

from lightning_gnnstab import report, study
from lightning_gnnstab.core import Estimate
from lightning_gnnstab.stability import Decision


def text_of(result, **parts):
    page = report.render_report(study.StudyResult(stability=result, **parts))
    assert "<script" not in page
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", page.partition("<body>")[2])).split())
    assert not re.search(r"\bnan\b", text)
    return text


def rare_alerts():
    """Each of three members flags item 0 and one of its own, of 100."""
    probs = torch.full((3, 100), 0.01)
    probs[:, 0], probs[:, 1:4] = 0.9, 0.01 + 0.3 * torch.eye(3)
    return probs, (torch.arange(100) == 0).long()


def test_rare_positives_lead_with_their_overlap():
    result = study.StudyResult(stability=alerts(*rare_alerts(), thresholds=(0.2,)))
    first, second, third, *_ = report.findings(result)
    assert first.startswith("Two seeds' positives overlap by 33.3%") and "changes 2.0%" in second
    assert third == "A model finds 100.0% of the 1 true positive, and 50.0% of its positives are true."
    flipped = report.findings(replace(result, flips={"churn": 0.02, "churn_positive_overlap": 0.25}))[-1]
    assert flipped.startswith("Against the reference model, the positives overlap by 25.0%, and 2.0%")
    assert report.findings(alerts(torch.rand(3, 100)))[0].startswith("Another seed changes")


def test_positives_that_are_no_better_than_chance():
    probs, target = rare_alerts()
    assert "no better than a random choice" in report.findings(alerts(probs, target.flip(0), thresholds=(0.2,)))[0]


def test_each_label_has_a_row_even_without_true_answers():
    probs = rare_alerts()[0]
    result = alerts(torch.stack([probs, probs], -1), thresholds=(0.2, 0.8))
    text = text_of(result, class_names=[HOSTILE, "b"])
    assert f"{HOSTILE} 100 2.0% to 2.0% 2.0% 33.3%" in text and "b 100 1.0% to 1.0% 0.0% 100.0%" in text
    assert f"Label “{HOSTILE}” is the least stable, with positives that overlap by 33.3%" in text
    assert "positive from a probability of 0.2 and 0.8" in text and "task='regression'" in text


def test_a_regression_is_told_in_its_unit():
    truth = torch.arange(20.0)
    text = text_of(regressed(truth + torch.tensor([[-1.0], [1.5]]), truth, tolerance=2), output_index=2)
    assert "moves a prediction by 2.500 on average" in text and "mean absolute error is 1.250" in text
    assert "It moves 100.0% of the predictions by more than the tolerance of 2" in text
    assert "Measured as regression, where values within 2 agree, on column 2 of the output" in text
    assert "class" not in text and "probabilities" not in text


def test_each_target_of_a_regression_is_shown_and_doubted_alone():
    truth = torch.arange(20.0).unsqueeze(1) * torch.tensor([100, 0.01])
    text = text_of(regressed(torch.stack([truth + 1, truth - torch.tensor([3, 1])]), truth), class_names=["a", HOSTILE])
    assert f"On “{HOSTILE}”, the models are no more accurate than always giving the median" in text
    assert f"4.000 for “a” and 2.000 for “{HOSTILE}”" in text


def test_a_missing_target_does_not_make_a_group_look_steady():
    values, size = torch.randn(6, 40, 2) * torch.tensor([1, 100]), (torch.arange(80) >= 40).double()
    whole = regressed(values, statistics={"nodes": size})
    kept = (size == 1) | (whole.labels == 0)
    parts = {"probs": whole.probs[:, kept], "ids": whole.ids[kept], "labels": whole.labels[kept]}
    assert "graph size" not in " ".join(report.findings(replace(whole, **parts, statistics={"nodes": size[kept]})))
    assert "graph size" in " ".join(report.findings(replace(whole, probs=whole.probs * (1 + 9 * size).view(-1, 1))))


def test_ranked_links_show_their_ends():
    ends = torch.tensor([[7, 20], [7, 21], [7, 22], [7, 23]])
    result = ranked(
        [[4.0, 3.0, 2.0, 1.0], [4.0, 2.0, 3.0, 1.0]], ends[:, 0], 2, [1.0, 0, 1, 0], level="edge", ends=ends
    )
    text = text_of(result)
    assert "Two seeds share 50.0% of their top 2. Random lists would share 50.0%" in text
    assert "The least stable links" in text and "7 → 22 1 1 of 2" in text


@pytest.mark.filterwarnings("ignore:.* is NaN")
@pytest.mark.parametrize(
    ("result", "opening"),
    [
        (regressed([[2.0, 2.0], [2.0, 2.0]]), "All 2 models have collapsed: each predicts the same value for every"),
        (regressed([[2.0, 3.0], [2.0, math.inf]]), "Stability cannot be measured: member(s) [1]"),
        (regressed([[2.0, 3.0], [2.0, 3.0]]), "Members 0 and 1 give identical outputs"),
        (regressed([[2.0, 3.0], [2.1, 3.0]], [20.0, 21.0]), "The models are no more accurate than always giving"),
        (ranked([[2.0, 2.0], [3.0, 3.0]], [0, 0], 1), "All 2 models have collapsed: each predicts one score"),
        (ranked([[2.0, 3.0], [3.0, 2.0]], [0, 0], 2), "No query has more than 2 candidates"),
        (ranked([[2.0, 3, 4], [3, 2, 4]], [0, 0, 1], 1), "1 of the 2 queries have no more than 1 candidate"),
        (ranked([[2.0, 3, 1], [3, 2, 1]], [0, 0, 0], 1, [0.0, 0, 1]), "The models' lists are no better than random"),
        (ranked([[1.0, 1, 0.2], [1, 1, 0.3]], [0, 0, 0], 1), "Equal scores leave 100.0% of the lists"),
        (
            alerts([[0.6, 0.3], [0.7, 0.4]], thresholds=(0.9,)),
            "All 2 models have collapsed: each predicts one class, “0”",
        ),
    ],
)
def test_what_would_look_steady_is_said_first(result, opening):
    assert report.findings(result)[0].startswith(opening)


def test_the_steadiest_point_has_the_highest_overlap_and_must_stand_out_from_many():
    def point(label, mean):
        estimates, variances = {"top_k_overlap": Estimate(mean)}, {"top_k_overlap": 0.02**2}
        return study.SweepPoint(label, estimates, {}, Decision("ranking", top_k=5), "top_k_overlap", variances, 10)

    ends = [point("low", 0.5), point("high", 0.57)]  # t = 2.47 on 18 degrees of freedom, so p = 0.024
    assert "high is the steadiest: 57.0%" in report.findings(study.SweepResult("width", ends))[0]
    assert "no clear difference" in report.findings(study.SweepResult("width", [*ends, point("mid", 0.53)]))[0]
