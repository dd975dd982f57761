import pytest
import torch
from support import reference
from support.ignored import ignored_options, nothing_ignored
from support.predictions import close, floats, sample

import lightning_gnnstab as gs
from lightning_gnnstab import stability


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


def test_unlabelled_items_are_left_out():
    probs, target = sample()
    metric = gs.StabilityMetrics()
    metric.update(probs, torch.full_like(target, -100))
    with pytest.warns(UserWarning, match="no labelled item"):
        assert metric.compute()["disagreement"].isnan()
    metric.update(probs, target.index_fill(0, torch.arange(10), -100))
    assert floats(metric.compute()) == close(reference.measures(probs[:, 10:], target[10:]))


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


def test_a_one_hot_target():
    probs, target = sample()
    found = stability.stability_metrics(probs, torch.eye(3)[target], multilabel=False)
    assert floats(found) == close(reference.measures(probs, target))


FUNCTIONS = [
    *("disagreement", "normalized_disagreement", "true_disagreement", "false_disagreement"),
    *("output_mae", "symmetric_kl", "stable_fraction", "stability_metrics", "stability_summary", "flips"),
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_obeys_its_three_options(name):
    def measure(preds, target, **options):
        found = getattr(stability, name)(*(preds[:2] if name == "flips" else [preds]), target, **options)
        return (
            found["mae"].mean
            if name == "stability_summary"
            else floats(found)
            if isinstance(found, dict)
            else float(found)
        )

    logits, target = torch.randn(3, 20, 2), torch.randint(2, (40,)).index_fill(0, torch.arange(9), 7)
    positive = logits.sigmoid().flatten(1)[:, 9:]
    with nothing_ignored():
        expected = measure(torch.stack([1 - positive, positive], -1), target[9:])
        assert measure(logits, target, from_logits=True, multilabel=True, ignore_index=7) == close(expected)


@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ({"ignore_index": -1}, ["ignore_index"]),
        ({"multilabel": True}, ["multilabel"]),
        ({"ignore_index": None, "multilabel": False}, []),
        ({}, []),
    ],
)
def test_options_that_predicted_classes_alone_cannot_use(options, ignored):
    labels = torch.tensor([[0, 1], [0, 0]])
    with ignored_options() as names:
        assert stability.disagreement(labels, **options) == gs.Disagreement(**options)(labels) == 0.5
        assert stability.flips(*labels, **options) == stability.FlipMetrics(**options)(*labels) == {"churn": 0.5}
    assert names == ignored * 4
