import math

import torch
from support.decided import alerts, ranked, regressed

from lightning_gnnstab.stability import collapsed_labels, collapsed_members


def test_a_threshold_decides_what_has_collapsed():
    probs = [[0.1, 0.3, 0.1], [0.3, 0.9, 0.4]]
    assert collapsed_members(alerts(probs, [0, 1, 0])) == [0]
    assert collapsed_members(alerts(probs, [0, 1, 0], thresholds=(0.2,))) == [1]


def test_a_regression_with_one_value_up_to_rounding():
    values = [[1e-9, 2e-9, 3e-9], [700.0, 700.0001, 700.0], [0.0, 0.0, 0.0], [1.0, 1.0, math.inf]]
    assert collapsed_members(regressed(values)) == [1, 2]
    assert collapsed_members(regressed(values, [1.0, 2.0, 3.0])) == [0, 1, 2]
    assert collapsed_members(regressed(values, [5.0, 5.0, 5.0])) == []
    assert collapsed_members(regressed(values[2:3], [1.0, 2.0, 3.0])) == [0]


def test_one_dead_target_of_several():
    values = torch.randn(2, 5, 3)
    values[:, :, 1], values[1] = 4.0, torch.tensor([1.0, 2.0, 3.0])
    result = regressed(values, torch.randn(5, 3))
    assert (collapsed_members(result), collapsed_labels(result)) == ([1], [1])


def test_a_ranking_whose_scores_tie_within_each_query():
    masked = -math.inf
    scores = [[1.0, 1.0, masked, 5.0, 5.0], [1.0, 2.0, masked, 5.0, 5.0], [math.nan] * 5]
    assert collapsed_members(ranked(scores, [70, 70, 70, 3, 3], k=1)) == [0]
