import math
import pickle
from statistics import pstdev

import pytest
import torch
from support import reference
from torchmetrics import MetricCollection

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


def sample(members=5, items=40, classes=3):
    logits = torch.randn(items, classes) + 0.8 * torch.randn(members, items, classes)
    return logits.softmax(-1), torch.randint(classes, (items,))


def floats(values):
    return {key: float(value) for key, value in values.items()}


def close(expected):
    return pytest.approx(expected, abs=2e-6, nan_ok=True)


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
@pytest.mark.parametrize("seed", range(25))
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
    monkeypatch.setitem(stability._tally._CHUNK_VALUES, "cpu", 40)
    assert floats(stability.stability_metrics(probs, target)) == close(reference.measures(probs, target))


def test_labels_binary_and_multi_label_outputs():
    probs, target = sample()
    expected = reference.measures(probs, target)
    found = floats(gs.StabilityMetrics()(probs.argmax(-1), target))
    assert found == close({key: value for key, value in expected.items() if key not in ("mae", "symmetric_kl")})
    assert set(gs.StabilityMetrics()(probs)) == {"disagreement", "mae", "symmetric_kl", "stable_fraction"}
    for columns in (1, 3):
        logits, labels = torch.randn(4, 30, columns), torch.randint(2, (30, columns))
        positive = logits.sigmoid().flatten(1)
        expected = reference.measures(torch.stack([1 - positive, positive], -1), labels.flatten())
        assert floats(gs.StabilityMetrics(from_logits=True)(logits, labels)) == close(expected)
        assert floats(gs.StabilityMetrics()(logits.sigmoid(), labels)) == close(expected)


def test_a_tie_goes_to_the_first_class():
    assert gs.Disagreement()(torch.tensor([[[0.2, 0.4, 0.4]], [[0.1, 0.8, 0.1]]])) == 0


def test_unlabelled_items_are_left_out():
    probs, target = sample()
    metric = gs.StabilityMetrics()
    metric.update(probs, torch.full_like(target, -100))
    with pytest.warns(UserWarning, match="no labelled item"):
        assert metric.compute()["disagreement"].isnan()
    metric.update(probs, target.index_fill(0, torch.arange(10), -100))
    assert floats(metric.compute()) == close(reference.measures(probs[:, 10:], target[10:]))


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


def test_flips():
    new, old, target = torch.randint(3, (3, 200))
    expected = {
        "churn": new != old,
        "negative_flips": (old == target) & (new != target),
        "positive_flips": (old != target) & (new == target),
    }
    expected, metric = {key: float(value.float().mean()) for key, value in expected.items()}, stability.FlipMetrics()
    for part in torch.arange(200).split(70):
        metric.update(new[part], old[part], target[part])
    assert floats(metric.compute()) == close(expected) and floats(stability.flips(new, old, target)) == close(expected)


def test_streamed_cka():
    activations, metric = torch.randn(1, 50, 6) + torch.randn(3, 50, 6) + 40, stability.LinearCKA()
    for part in activations.split(17, 1):
        metric.update(part)
    expected = sum(reference.linear_cka(activations[i], activations[j]) for i, j in ((0, 1), (0, 2), (1, 2))) / 3
    assert float(metric.compute()) == close(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.rand(1, 4, 2).softmax(-1),), "at least two"),
        ((torch.randn(3, 4, 2),), "from_logits=True"),
        ((torch.rand(3, 4),), "unsqueeze"),
        ((torch.zeros(3, 4), torch.zeros(5)), r"`target` has shape \[5\]"),
        ((torch.zeros(3, 4), torch.rand(4)), "regression"),
        ((torch.ones(3, 2, 2) / 2, torch.tensor([0, 2])), "holds 2"),
        (([torch.zeros(3), torch.zeros(4)],), "differ in shape"),
        ((torch.zeros(2001, 1),), "at most 2000"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        gs.Disagreement().update(*arguments)


def test_a_missing_target():
    with pytest.raises(ValueError, match="pass `target`"):
        gs.TrueDisagreement()(sample()[0])


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize("other", [{"members": 4}, {"classes": 4}])
def test_a_refused_update_loses_nothing(call, other):
    metric, (probs, target) = gs.Disagreement(), sample()
    metric.update(probs, target)
    with pytest.raises(ValueError, match="differ between updates"):
        getattr(metric, call)(*sample(**other))
    assert float(metric.compute()) == close(reference.measures(probs, target)["disagreement"])


def test_the_state_is_fixed_in_size_and_wide():
    holder, sizes = torch.nn.ModuleList([gs.StabilityMetrics()]).to(torch.bfloat16), []
    for items in (3, 3000):
        holder[0].update(*sample(items=items))
        sizes.append(sum(state.numel() for state in holder[0].metric_state.values()))
    assert sizes[0] == sizes[1]
    assert {state.dtype for state in holder.half()[0].metric_state.values()} == {torch.int64, torch.float64}


def test_updating_in_and_then_outside_inference_mode():
    metric, (probs, target) = gs.Disagreement(), sample()
    with torch.inference_mode():
        metric.update(probs)
        metric.reset()
    metric.update(probs)
    assert float(metric.compute()) == close(reference.measures(probs, target)["disagreement"])


def test_a_collection_keeps_differently_configured_metrics_apart():
    both = MetricCollection({"all": gs.Disagreement(), "some": gs.Disagreement(ignore_index=1)})
    both.update(torch.tensor([[0], [0]]), torch.tensor([0]))
    both.update(torch.tensor([[0], [1]]), torch.tensor([1]))
    assert floats(both.compute()) == {"all": 0.5, "some": 0.0}


def test_plot():
    metric = gs.Disagreement()
    value = metric(*sample())
    _, axes = metric.plot()
    assert axes.lines[0].get_ydata()[0] == pytest.approx(float(value))
