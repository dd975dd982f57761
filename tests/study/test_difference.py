import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import stats
from support.decided import alerts, ranked, regressed
from support.interval_coverage import simulate
from support.studies import voted

from lightning_gnnstab import study
from lightning_gnnstab.core import Estimate
from lightning_gnnstab.stability import StabilitySummary

QUERIES = torch.arange(60) // 10
SIGNAL = torch.randn(60, generator=torch.Generator().manual_seed(1))


def top_three(scores):
    return {(query, int(item)) for query, own in enumerate(scores.view(6, 10)) for item in own.topk(3).indices}


TASKS = {
    "disagreement": (lambda x: alerts(x.sigmoid()), lambda a, b: ((a > 0) != (b > 0)).double().mean()),
    "positive_overlap": (
        lambda x: alerts((x - 2).sigmoid(), thresholds=(0.3,)),
        lambda a, b: (torch.minimum(a, b).sub(2).sigmoid() >= 0.3).sum() / (a.maximum(b).sub(2).sigmoid() >= 0.3).sum(),
    ),
    "mae": (regressed, lambda a, b: (a - b).abs().mean()),
    "top_k_overlap": (lambda x: ranked(x, QUERIES, 3), lambda a, b: len(top_three(a) & top_three(b)) / 18),
}


def pseudo_values(members, statistic):
    """Tukey's. Their mean is the statistic, and their standard error the jackknife's."""
    everyone = range(members)
    without = np.array([statistic([m for m in everyone if m != out]) for out in everyone])
    return members * statistic(everyone) - (members - 1) * without


def over_pairs(outputs, of_pair):
    values = {(i, j): float(of_pair(outputs[i], outputs[j])) for i, j in combinations(range(len(outputs)), 2)}
    return pseudo_values(len(outputs), lambda kept: np.mean([values[pair] for pair in combinations(kept, 2)]))


def assert_equals_test(found, expected):
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()), rel=1e-4)
    assert found.p_value == pytest.approx(expected.pvalue, rel=1e-3)


@pytest.mark.parametrize("measure", TASKS)
def test_it_is_welchs_test_on_the_jackknifes_pseudo_values(measure):
    make, of_pair = TASKS[measure]
    calm, noisy = SIGNAL + 0.2 * torch.randn(5, 60), SIGNAL + torch.randn(8, 60)
    found = study.compare_stability(make(calm), study.StudyResult(stability=make(noisy)))
    assert_equals_test(found, stats.ttest_ind(over_pairs(calm, of_pair), over_pairs(noisy, of_pair), equal_var=False))
    assert (found.measure, found.steadier) == (measure, "a")
    assert study.compare_stability(make(noisy), make(calm)).steadier == "b"
    assert found.to_frame().iloc[0]["difference"] == found.mean and f"A is steadier in {measure}" in repr(found)


def test_the_errors_are_compared_too():
    first, second = SIGNAL + torch.randn(4, 60), SIGNAL + 2 * torch.randn(6, 60)
    found = study.compare_stability(regressed(first, SIGNAL), regressed(second, SIGNAL))
    expected = stats.ttest_ind(*((each - SIGNAL).abs().mean(1) for each in (first, second)), equal_var=False)
    assert (found["error"].low, found["error"].high) == pytest.approx(tuple(expected.confidence_interval()), rel=1e-4)


def test_groups_of_one_result_are_paired():
    outputs = torch.randn(6, 40, 2) * torch.rand(6, 1, 1) * torch.tensor([1.0, 1.5])
    found = study.compare_stability(*regressed(outputs).by_class(), paired=True)
    assert_equals_test(found, stats.ttest_rel(*(over_pairs(outputs[..., t], TASKS["mae"][1]) for t in range(2))))


@pytest.mark.sweep
def test_the_interval_finds_more_differences_than_two_separate_ones():
    covered, found, apart = simulate("mae", 5, 5, runs=150)
    assert 0.9 <= covered < 1 and found > apart + 0.1


def test_the_interval_covers_a_known_difference():
    def ensemble(members, scale):
        """Each seed has a noise level of its own. The mean squared difference of two is ``2 * scale**2 * 13 / 12``."""
        outputs = scale * (0.5 + torch.rand(members, 1)) * torch.randn(members, 50)
        pairs = (outputs[:, None] - outputs).square().mean(2).double()
        mean = float(pairs.sum() / (members * (members - 1)))
        return StabilitySummary({"mae": Estimate(mean)}, {"mae": pairs}, 50)

    found = [study.compare_stability(ensemble(4, 1.0), ensemble(12, 0.8)) for _ in range(600)]
    truth = 2 * 13 / 12 * (1 - 0.8**2)
    assert 0.9 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.98


def test_no_verdict_from_collapsed_diverged_or_two_members():
    noisy = regressed(SIGNAL + torch.randn(4, 60))
    with pytest.warns(UserWarning, match="`result_a` have collapsed"):
        dead = study.compare_stability(regressed(torch.zeros(4, 60)), noisy)
    assert dead.high < 0 and dead.steadier is None and "members of A have collapsed" in repr(dead)
    two = study.compare_stability(regressed(SIGNAL + 0.01 * torch.randn(2, 60)), noisy)
    assert two.mean < 0 and math.isnan(two.low) and two.steadier is None
    with pytest.warns(UserWarning, match="diverged"):
        broken = study.compare_stability(replace(noisy, probs=noisy.probs.log()), noisy)
    assert math.isnan(broken.p_value) and broken.steadier is None
    assert study.compare_stability(noisy, noisy, paired=True).p_value == 1


def test_results_that_do_not_belong_together():
    scores = torch.randn(4, 60)
    for first, second, options, message in (
        (regressed(scores), voted([[0, 1], [1, 2], [2, 0]]), {}, "is a regression and `result_b` a classification"),
        (ranked(scores, QUERIES, 3), ranked(scores, QUERIES, 5), {}, "`top_k` is 3 and 5"),
        (regressed(scores), regressed(scores[:3]), {"paired": True}, "same members"),
        (regressed(scores, SIGNAL), regressed(scores, SIGNAL), {"measure": "error"}, "`measure` must be one of 'mae'"),
        (study.StudyResult(), regressed(scores), {}, "without `stability`"),
    ):
        with pytest.raises(ValueError, match=message):
            study.compare_stability(first, second, **options)
    with pytest.raises(TypeError, match="got Tensor"):
        study.compare_stability(scores, scores)
    with pytest.warns(UserWarning, match="different items"):
        study.compare_stability(regressed(scores), regressed(scores[:, :30]))
