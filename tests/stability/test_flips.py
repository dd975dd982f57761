import math

import pytest
import torch
from support.predictions import close, floats, sample

from lightning_gnnstab import stability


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


def test_the_flips_of_a_diverged_model_are_nan():
    (new, old), target = sample(members=2)
    new[0] = math.nan
    with pytest.warns(UserWarning, match="diverged"):
        assert all(value.isnan() for value in stability.flips(new, old, target).values())
