"""The groups, intervals and items of an analysis, for each task."""

import math
from itertools import combinations

import pytest
import torch
from scipy import stats
from support import task_reference
from support.graphs import node_graph
from support.models import NodeNet
from support.task_reference import jackknife_error, mean_over_pairs
from support.tasks import PropertyNet, Recommender, candidate_links, films, labelled_graphs, outputs_of, with_gaps
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs


def close(expected):
    return pytest.approx(expected, abs=1e-5, nan_ok=True)


def assert_estimate(estimate, statistic, members, ceiling=1.0):
    mean, half = statistic(members), stats.t.ppf(0.975, len(members) - 1) * jackknife_error(statistic, members)
    assert (estimate.mean, estimate.low, estimate.high) == close((mean, max(mean - half, 0), min(mean + half, ceiling)))


def test_regression():
    labels, members = with_gaps(torch.randn(20, 3)), [PropertyNet(3, lambda out: 3 * out) for _ in range(5)]
    items = labelled_graphs(labels)
    result = gs.analyze_stability(members, DataLoader(items, 3, shuffle=True), adapter=gs.ModelAdapter(tolerance=2.0))
    outputs = outputs_of(members, items)

    def statistic(measure, labels=labels):
        return lambda own: mean_over_pairs(task_reference.regression, own, labels, 2.0)[measure]

    for measure, ceiling in (("mae", math.inf), ("rmse", math.inf), ("normalized", 1), ("disagreement", 1)):
        assert_estimate(result.summary[measure], statistic(measure), outputs, ceiling)
    assert result.summary["error"].mean == close(float((outputs - labels).abs().nanmean(1).mean()))
    for column, group in zip(range(3), result.by_class(), strict=True):
        assert_estimate(group.summary["mae"], statistic("mae", labels[:, column]), outputs[..., column], math.inf)
    sizes = torch.tensor([item.num_nodes for item in items]).unsqueeze(1)
    for group in result.by_statistic("nodes", 2):
        inside = labels.masked_fill((sizes < group.low) | (sizes > group.high), math.nan)
        assert group.summary["rmse"].mean == close(statistic("rmse", inside)(outputs))
    gaps = torch.stack([(a - b).abs() for a, b in combinations(outputs, 2)]).mean(0).masked_fill(labels.isnan(), 0)
    (worst,) = result.worst(1)
    assert (worst.id, worst.label) == divmod(int(gaps.argmax()), 3) and worst.instability == close(float(gaps.max()))
    assert worst.values == close(outputs[:, worst.id, worst.label].tolist())
    assert result.ensemble_sizes()[0].measures["mae"] == close(statistic("mae")(outputs))
    assert result.to_frame()["member_4"].tolist() == close(outputs[4][~labels.isnan()].tolist())


def test_one_target_is_grouped_by_its_values():
    labels, members = torch.randn(12), [PropertyNet() for _ in range(3)]
    items = labelled_graphs(labels)
    result, lower = gs.analyze_stability(members, items), labels.argsort()[:6]
    expected = mean_over_pairs(task_reference.regression, outputs_of(members, items)[:, lower])
    assert result.by_statistic("target", 2)[0].summary["mae"].mean == close(expected["mae"])
    with pytest.raises(ValueError, match="by_statistic"):
        result.by_class()


def test_a_threshold_for_each_label():
    labels, members, cuts = with_gaps(torch.randint(2, (20, 3))), [PropertyNet(3) for _ in range(5)], [0.2, 0.4, 0.6]
    items = labelled_graphs(labels)
    result = gs.analyze_stability(members, items, adapter=gs.ModelAdapter(threshold=cuts))
    probs = outputs_of(members, items).sigmoid()

    def statistic(key, cut, target):
        return lambda own: mean_over_pairs(task_reference.thresholded, own, cut, target)[key]

    assert_estimate(result.summary["positive_overlap"], statistic("churn_positive_overlap", cuts, labels), probs)
    for label, group in zip(range(3), result.by_class(), strict=True):
        for measure, key in (("disagreement", "churn"), ("positive_overlap", "churn_positive_overlap")):
            assert_estimate(group.summary[measure], statistic(key, cuts[label], labels[:, label]), probs[..., label])
    assert result.votes[:, 1].tolist() == (probs >= torch.tensor(cuts)).sum(0)[~labels.isnan()].tolist()


def test_ranked_links():
    links, members = candidate_links(), [Recommender() for _ in range(5)]
    result = gs.analyze_stability(members, films(links), adapter=gs.ModelAdapter(top_k=3))
    scores = outputs_of(members, films(links))

    def statistic(queries):
        return lambda own: mean_over_pairs(task_reference.top_k, own, 3, queries)

    assert_estimate(result.summary["top_k_overlap"], statistic(links[0]), scores)
    degrees, groups = torch.tensor([3, 2, 1, 1, 0])[links[0]], result.by_statistic("source_degree")
    assert len(groups) > 2
    for group in groups:
        inside = (degrees >= group.low) & (degrees <= group.high)
        assert_estimate(group.summary["top_k_overlap"], statistic(links[0, inside]), scores[:, inside])
    assert all(item.ends == tuple(links[:, item.id].tolist()) for item in result.worst())
    assert result.to_frame()[["source", "destination"]].to_numpy().tolist() == links.t().tolist()
    assert len(repr(result)) < 400 and "top_k_overlap" in result._repr_html_()


def test_a_batch_without_evaluated_nodes_still_counts_in_the_graph():
    items, members = [node_graph(seed) for seed in range(2)], [NodeNet(), NodeNet()]
    items[1].test_mask[:] = False
    apart, joined = (gs.analyze_stability(members, data) for data in (DataLoader(items), Batch.from_data_list(items)))
    torch.testing.assert_close(apart.statistics, joined.statistics)
