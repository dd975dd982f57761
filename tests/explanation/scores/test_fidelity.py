import math
from itertools import combinations

import pytest
import torch
from support import reference
from support.graphs import batch_of, graph, graphs
from support.models import GraphNet

from lightning_gnnstab import explanation


def confidence(model, data, deleted):
    label = reference.probabilities(model, data).argmax()
    return float(reference.probabilities(model, reference.changed(data, set(deleted)))[label])


def test_removal_fidelity_recall_and_their_metrics():
    model, batch = GraphNet(), batch_of(6)
    mask, expected = torch.rand(batch.num_edges) < 0.3, []
    for data, own in zip(graphs(6), mask.split([g.num_edges for g in graphs(6)]), strict=True):
        kept, truth, intact = (
            reference.units(data, own),
            reference.units(data, data.edge_truth),
            confidence(model, data, ()),
        )
        alone, hits = confidence(model, data, reference.units(data) - kept), len(kept & truth)
        shares = [hits / len(truth), hits / len(kept)] if truth else [math.nan] * 2
        expected.append([alone, intact - confidence(model, data, kept), intact - alone, *shares])
    found = [
        explanation.removal_score(model, batch, mask),
        *explanation.fidelity(model, batch, mask),
        *explanation.recall_precision(model, batch, mask),
    ]
    torch.testing.assert_close(torch.stack(found, 1), torch.tensor(expected), equal_nan=True)
    for name, values in zip(("removal", "fidelity_plus", "fidelity_minus", "recall", "precision"), found, strict=True):
        assert explanation.ExplanationMetric(name)(model, batch, mask) == pytest.approx(values.nanmean())


def test_robust_fidelity_converges_to_its_expectation():
    model, data = GraphNet(), graph(0)
    kept, expected = reference.units(data, data.edge_truth), []
    for pool in (kept, reference.units(data) - kept):
        subsets = [s for size in range(len(pool) + 1) for s in combinations(pool, size)]
        mean = sum(0.1 ** len(s) * 0.9 ** (len(pool) - len(s)) * confidence(model, data, s) for s in subsets)
        expected.append(confidence(model, data, ()) - mean)
    found = explanation.robust_fidelity(model, data, data.edge_truth, num_samples=40_000)
    assert [float(value) for value in found] == pytest.approx(expected, abs=1.5e-3)
    metric = explanation.ExplanationMetric("robust_fidelity_minus")
    assert metric(model, data, data.edge_truth) == explanation.robust_fidelity(model, data, data.edge_truth)[1]
