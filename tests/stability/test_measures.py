import math
import pickle
import sys
from statistics import pstdev

import pytest
import torch
from support import reference
from support.predictions import close, floats, sample
from support.sweeps import sample_of

import lightning_gnnstab as gs
from lightning_gnnstab import stability

SINGLE = {
    "disagreement": (gs.Disagreement, stability.disagreement),
    "normalized": (gs.NormalizedDisagreement, stability.normalized_disagreement),
    "true": (gs.TrueDisagreement, stability.true_disagreement),
    "false": (gs.FalseDisagreement, stability.false_disagreement),
    "mae": (gs.OutputMAE, stability.output_mae),
    "symmetric_kl": (stability.SymmetricKL, stability.symmetric_kl),
    "stable_fraction": (stability.StableFraction, stability.stable_fraction),
}


@pytest.mark.parametrize("key", SINGLE)
def test_each_measure_as_function_and_metric(key):
    (probs, target), (metric_class, function) = sample(), SINGLE[key]
    expected, metric = reference.measures(probs, target)[key], metric_class()
    assert float(function(probs, target)) == close(expected)
    assert float(function(probs.log() + 3, target, from_logits=True)) == close(expected)
    assert float(metric(probs[:, :15], target[:15])) == close(reference.measures(probs[:, :15], target[:15])[key])
    metric = pickle.loads(pickle.dumps(metric))
    metric(probs[:, 15:], target[15:])
    assert float(metric.compute()) == close(expected)


@pytest.mark.filterwarnings("ignore:.* is NaN")
@pytest.mark.parametrize("seed", sample_of(range(25), range(8)))
def test_splits_and_member_order_change_nothing_and_the_bounds_hold(seed):
    torch.manual_seed(seed)
    probs, target = sample(2 + seed % 5, 1 + 3 * seed, 2 + seed % 4)
    metric, shuffled = gs.StabilityMetrics(), probs[torch.randperm(len(probs))]
    for part in torch.randperm(len(target)).tensor_split(1 + seed % 6):
        metric.update(shuffled[:, part], target[part])
    assert floats(metric.compute()) == close(reference.measures(probs, target))
    pairs = metric.summary().pairs
    assert ((pairs["lower_bound"] <= pairs["disagreement"]) & (pairs["disagreement"] <= pairs["upper_bound"])).all()


def test_chunks_change_nothing(monkeypatch):
    probs, target = sample()
    monkeypatch.setitem(sys.modules["lightning_gnnstab.measures._tally"]._CHUNK_VALUES, "cpu", 40)
    assert floats(stability.stability_metrics(probs, target)) == close(reference.measures(probs, target))


def test_a_tie_goes_to_the_first_class():
    assert gs.Disagreement()(torch.tensor([[[0.2, 0.4, 0.4]], [[0.1, 0.8, 0.1]]])) == 0


def test_undefined_pairs_are_left_out_and_none_left_is_nan():
    target = torch.tensor([0, 1, 1])
    assert gs.FalseDisagreement()(torch.tensor([[0, 1, 1], [0, 1, 0]]), target) == 1
    with pytest.warns(UserWarning, match="no member gets any item wrong") as caught:
        assert stability.false_disagreement(target.expand(2, 3), target).isnan()
    assert len(caught) == 1


@pytest.mark.parametrize("member", [0, 2])
def test_a_diverged_member_is_reported(member):
    probs, target = sample()
    probs[member, 3] = math.nan
    with pytest.warns(UserWarning, match=rf"member.s. \[{member}\]"):
        summary = stability.stability_summary(probs, target)
    assert all(math.isnan(estimate.mean) for estimate in summary.estimates.values())
    for pairs in summary.pairs.values():
        assert pairs[member, 1].isnan() and pairs[1, 3].isfinite()


def test_spread_and_jackknife():
    probs, target = sample(members=6)
    summary, values = stability.stability_summary(probs, target), reference.pair_values(probs, target)
    without = [reference.measures(probs[torch.arange(6) != i], target) for i in range(6)]
    for key in ("disagreement", "true", "mae", "accuracy"):
        half = 2.570582 * math.sqrt(5) * pstdev(each[key] for each in without)
        assert summary[key].std == close(pstdev(values[key]))
        assert summary[key].high - summary[key].mean == close(half)


def test_the_interval_covers():
    chance = torch.rand(200) ** 3
    truth, covered = float((2 * chance * (1 - chance)).mean()), 0
    for _ in range(300):
        estimate = stability.stability_summary((torch.rand(10, 200) < chance).long())["disagreement"]
        covered += estimate.low <= truth <= estimate.high
    assert 0.92 <= covered / 300 <= 0.995


def test_an_interval_stays_where_its_measure_can_be():
    summary = stability.stability_summary(
        torch.tensor([[[0.99, 0.01]], [[0.99, 0.01]], [[0.98, 0.02]], [[0.01, 0.99]]])
    )
    assert (summary["disagreement"].low, summary["disagreement"].high) == (0, 1)
    assert summary["symmetric_kl"].high > summary["symmetric_kl"].mean > 1
