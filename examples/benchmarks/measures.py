"""Disagreement, its normalized, true and false forms, and the MAE, against a NumPy loop over pairs."""

from functools import partial
from itertools import combinations

import numpy as np
import torch
from common import device_argument, medians, report

from lightning_gnnstab.stability import stability_metrics

DEVICE, FIVE = device_argument(__doc__), ["disagreement", "normalized", "true", "false", "mae"]


def pair_loop(probs, target):
    labels = probs.argmax(-1)
    right = labels == target
    errors, rows = 1 - right.mean(1), []
    for i, j in combinations(range(len(probs)), 2):
        differ = labels[i] != labels[j]
        lower, upper = abs(errors[i] - errors[j]), min(1, errors[i] + errors[j])
        true = (differ[right[i]].mean() + differ[right[j]].mean()) / 2
        false = (differ[~right[i]].mean() + differ[~right[j]].mean()) / 2
        share = differ.mean()
        rows.append((share, (share - lower) / (upper - lower), true, false, np.abs(probs[i] - probs[j]).mean()))
    return np.mean(rows, 0)


torch.manual_seed(0)
for items, classes in ((1000, 6), (30_000, 15)):
    shared = 3 * torch.randn(items, classes)
    probs, target = (
        (shared + 0.3 * torch.randn(50, items, classes)).softmax(-1),
        (shared + 2 * torch.randn_like(shared)).argmax(1),
    )
    ours = partial(stability_metrics, probs.to(DEVICE), target.to(DEVICE), measures=FIVE)
    baseline = partial(pair_loop, probs.numpy(), target.numpy())
    np.testing.assert_allclose([float(value) for value in ours().values()], baseline(), rtol=1e-4)
    report(f"50 x {items} x {classes}, disagreement {baseline()[0]:.2f}", *medians(baseline, ours, repeats=9))
