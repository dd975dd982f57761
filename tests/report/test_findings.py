import pytest
import torch
from support.studies import joined, voted

from lightning_gnnstab import explanation, report, study
from lightning_gnnstab.core import Estimate


def test_findings_claim_only_what_the_intervals_support():
    values = {"good": {"simoar": torch.tensor([0.2, 0.21, 0.22])}, "noisy": {"simoar": torch.tensor([0.9, -0.5, 0.8])}}
    found = report.findings(
        study.StudyResult(explainers=explanation.ExplainerTable(values, values, torch.arange(3), "graph", {}))
    )
    assert found[0].startswith("Explanations by good beat random ones by 0.210")
    assert found[1] == "Not shown to beat random explanations in SimOAR: noisy."


def said(result):
    return " ".join(report.findings(result))


def test_a_class_or_a_statistic_is_named_only_beyond_the_intervals():
    steady, split, one_stray = [0] * 8, [0, 1] * 4, [0] * 7 + [1]
    target, degree = [0] * 5 + [1] * 5, {"degree": torch.tensor([9.0] * 5 + [1.0] * 5)}
    clear = said(voted([steady] * 5 + [split] * 5, target, degree))  # 16 of 28 pairs differ
    assert "Class “1” is the least stable, at 57.1%, and “0” the most, at 0.0%" in clear
    assert "57.1% among the nodes of lowest degree, and 0.0% among the highest" in clear
    unclear = said(voted([steady] * 5 + [one_stray] * 5, target, degree))
    assert "least stable" not in unclear and "degree" not in unclear


@pytest.mark.parametrize(("half", "expected"), [(0.06, "wide is the steadiest: 10.0%"), (0.08, "no clear difference")])
def test_a_sweep_has_a_winner_only_beyond_the_interval_of_the_difference(half, expected):
    means = {"narrow": 0.2, "wide": 0.1}
    points = [study.SweepPoint(k, {"disagreement": Estimate(m, 0, m - half, m + half)}, {}) for k, m in means.items()]
    assert expected in said(study.SweepResult("width", points))


@pytest.mark.parametrize(
    ("lifts", "how"),
    [
        ([1] * 6 + [0] * 6, "explained worse"),
        ([0] * 6 + [1] * 6, "explained better"),
        ([0, 1] * 6, "not clearly explained worse"),
    ],
)
def test_the_sign_of_the_correlation(lifts, how):
    assert f"Unstable predictions are {how} than" in said(joined([[0, 0]] * 6 + [[0, 1]] * 6, [lifts] * 2))


def test_an_agreement_alone_has_one_verdict_over_all_its_models():
    steady, noisy = [0.2, 0.21, 0.22, 0.2], [0.9, -0.5, 0.8, -0.4]
    assert "Not shown to beat random explanations in OAR over 2 models" in said(joined([[0, 0]] * 4, [steady, noisy]))
    assert "beat random ones by 0.207 in OAR" in said(joined([[0, 0]] * 4, [steady, steady[::-1]]))


def table(**lifts):
    values = {name: {"simoar": torch.tensor(lift)} for name, lift in lifts.items()}
    return explanation.ExplainerTable(values, values, torch.arange(3), "graph", {})


def test_an_explainer_that_is_worse_than_random():
    (only,) = report.findings(table(bad=[-0.2, -0.21, -0.22]))
    assert only.startswith("Explanations by bad are worse than random ones: their lift in SimOAR is −0.210")


def test_scores_that_show_nothing_are_no_merit():
    assert "is 0 for every explanation" in said(flat := table(flat=[3e-8, 3e-8, 3e-8]))
    assert "beat random ones" not in said(flat)
    assert said(table(broken=[float("nan")] * 3)).startswith("SimOAR could not be measured")


def test_small_values_do_not_read_as_zero():
    small = table(slight=[0.00020, 0.00021, 0.00022])  # Student's t is 4.303, so the half-width is 0.0000248
    assert "by 0.00021 in SimOAR (95% interval 0.00019 to 0.00023)" in said(small)
    assert "0.00021 ± 0.000025" in str(small)
    rare = said(voted([[0, 1]] + [[0, 0], [1, 1]] * 5000))
    assert "changes 0.010% of" in rare and "agree on 99.99%" in rare


def test_a_sweep_of_two_models_is_not_judged():
    points = [study.SweepPoint(str(mean), {"disagreement": Estimate(mean)}, {}) for mean in (0.01, 0.5)]
    assert "cannot be judged" in said(study.SweepResult("width", points))
