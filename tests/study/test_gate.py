from dataclasses import replace

import pytest
import torch
from support.ignored import nothing_ignored
from support.studies import voted

from lightning_gnnstab import explanation, stability, study


def test_limits(result):
    differ, lift = result.stability.summary["disagreement"].mean, result.explainers.lift("cam", "oar").mean
    for margin in (0.001, -0.001):
        limits = {"max_disagreement": differ + margin, "max_negative_flips": result.flips["negative_flips"] + margin}
        verdicts = study.check_limits(result, min_lift=lift - margin, explainer="cam", **limits)
        assert [verdict.passed for verdict in verdicts] == [margin > 0] * 3
    probs, target = result.stability.probs, result.stability.target
    pairs = [
        stability.flips(probs[i], probs[j], target)["negative_flips"] for i in range(4) for j in range(4) if i != j
    ]
    assert study.check_limits(replace(result, flips={}), max_negative_flips=1)[0].value == pytest.approx(
        sum(pairs) / 12
    )
    with pytest.raises(ValueError, match="no explainers"):
        study.check_limits(replace(result, explainers=None), min_lift=0)
    with pytest.raises(ValueError, match="No limit"):
        study.check_limits(result)


def test_a_value_at_its_limit_passes():
    steady = voted([[0, 0], [1, 1], [1, 1], [0, 1]], target=[0, 1, 1, 0])
    verdicts = study.check_limits(steady, max_disagreement=0.25, max_negative_flips=0.125)
    assert [(verdict.value, verdict.passed) for verdict in verdicts] == [(0.25, True), (0.125, True)]


def test_every_explainer_but_the_random_one_must_reach_the_lift():
    lifts = {"good": 0.5, "poor": 0.25, "random": 0.0}
    values = {name: {"simoar": torch.full((3,), lift)} for name, lift in lifts.items()}
    table = explanation.ExplainerTable(values, values, torch.arange(3), "graph", {})
    found = [(verdict.what, verdict.passed) for verdict in study.check_limits(table, min_lift=0.5)]
    assert found == [("simoar lift of good", True), ("simoar lift of poor", False)]


def test_an_explainer_without_a_lift_is_named(result):
    with pytest.warns(UserWarning, match="`explainer` is ignored"):
        assert len(study.check_limits(result, max_disagreement=1, explainer="cam")) == 1
    with nothing_ignored():
        study.check_limits(result, min_lift=0, explainer="cam")
