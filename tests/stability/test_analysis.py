import math
from collections import Counter
from itertools import combinations
from statistics import fmean

import pytest
import torch
from lightning.pytorch.utilities import CombinedLoader
from support import reference
from support.graphs import graphs, node_graph, sampled
from support.models import GraphNet, NodeNet
from support.studies import voted
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab.data import batches, dataset_order
from lightning_gnnstab.measures import quantile_groups
from lightning_gnnstab.stability import StabilityResult
from lightning_gnnstab.stability._structure import node_statistics


@pytest.fixture
def nodes():
    data, members = node_graph(nodes=90, edges=150), [NodeNet().eval().requires_grad_(False) for _ in range(4)]
    return data, members, gs.analyze_stability(members, data)


def test_items(nodes):
    data, members, result = nodes
    labels = torch.stack([m(data.x, data.edge_index).argmax(1) for m in members])
    assert result.ids.tolist() == list(range(2, 90, 3))
    for place, node in enumerate(result.ids):
        votes = labels[:, node].tolist()
        entropy = -sum(n / 4 * math.log(n / 4) for n in Counter(votes).values())
        assert result.instability[place] == pytest.approx(fmean(a != b for a, b in combinations(votes, 2)))
        assert result.vote_entropy[place] == pytest.approx(entropy)
    worst = result.worst(3)[0]
    assert worst.instability == result.instability.max() and worst.votes == Counter(labels[:, worst.id].tolist())
    torch.testing.assert_close(result.prevalence[:, 1], (labels[:, data.test_mask] == 1).float().mean(1))


def test_groups(nodes):
    result = nodes[2]
    for groups, values in (
        (result.by_class(), result.target),
        (result.by_statistic("degree"), result.statistics["degree"]),
    ):
        assert sum(group.summary.num_items for group in groups) == 30
        for group in groups:
            inside = (values >= group.low) & (values <= group.high)
            expected = reference.measures(result.probs[:, inside], result.target[inside])
            found = {key: estimate.mean for key, estimate in group.summary.estimates.items()}
            assert found == pytest.approx(expected, abs=1e-5, nan_ok=True)


def test_septiles():
    assert quantile_groups(torch.randperm(70), 7).bincount().tolist() == [10] * 7
    assert quantile_groups(torch.tensor([0.0] * 12 + [1, 2]), 7).bincount().tolist() == [12, 2]


def test_graph_statistics_by_hand():
    pairs = torch.tensor([[0, 1, 2, 2], [1, 2, 0, 3]])  # a triangle with a tail, and a lone node
    edges = torch.cat([pairs, pairs.flip(0)], 1)
    found = node_statistics(edges, 5, torch.arange(5))
    assert found["degree"].tolist() == [2, 2, 3, 1, 0] and found["k_core"].tolist() == [2, 2, 2, 1, 0]
    assert found["clustering"].tolist() == pytest.approx([1, 1, 1 / 3, 0, 0])
    walk = torch.zeros(5, 5).index_put_(tuple(edges), torch.tensor(1.0))
    walk[4] = 1
    rank = torch.linalg.solve(torch.eye(5) - 0.85 * (walk / walk.sum(1, keepdim=True)).t(), torch.full((5,), 0.03))
    assert found["pagerank"].tolist() == pytest.approx(rank.tolist(), abs=1e-6)


def test_cka_by_layer(nodes):
    data, members, result = nodes
    hidden = [member.first(data.x, data.edge_index)[data.test_mask] for member in members]
    assert list(result.cka) == ["first", "second"]
    assert result.cka["first"] == pytest.approx(fmean(reference.linear_cka(*p) for p in combinations(hidden, 2)))


def test_a_shuffled_sampler_gives_the_full_graphs_result(nodes):
    data, members, expected = nodes
    found = gs.analyze_stability(members, sampled(data, data.test_mask, shuffle=True))
    torch.testing.assert_close(
        (found.ids, found.probs, found.statistics), (expected.ids, expected.probs, expected.statistics)
    )
    assert found.cka == pytest.approx(expected.cka)


def test_graphs_keep_their_position_in_a_shuffled_loader():
    items, members = graphs(20), [GraphNet().eval() for _ in range(2)]
    items[3].y = torch.tensor([-100])
    result = gs.analyze_stability(members, DataLoader(items, 6, shuffle=True))
    assert result.ids.tolist() == [i for i in range(20) if i != 3]
    torch.testing.assert_close(result.probs[1, 6], reference.probabilities(members[1], items[7]))
    assert result.statistics["nodes"][6] == items[7].num_nodes


def test_multi_label_items():
    batch, members = Batch.from_data_list(graphs(4)), [GraphNet().eval() for _ in range(2)]
    batch.y = torch.tensor([[1, 0, 1], [0, math.nan, 0], [1, 1, 1], [0, 0, 0]])
    result = gs.analyze_stability(members, batch)
    assert (result.ids[3:5].tolist(), result.labels[3:5].tolist(), len(result.ids)) == ([1, 1], [0, 2], 11)
    torch.testing.assert_close(
        result.probs[0, 4, 1], members[0](batch.x, batch.edge_index, batch.batch)[1, 2].sigmoid()
    )


def test_ensembles_of_k_follow_the_normal_law():
    # Scores are 1 plus standard noise, so k members err with probability Phi(-sqrt(k)).
    positive = 0.5 + 0.05 * (1 + torch.randn(20, 4000))
    result = StabilityResult(
        torch.stack([1 - positive, positive], -1), torch.ones(4000).long(), torch.arange(4000), "node"
    )
    assert [each.size for each in result.ensemble_sizes()] == [1, 2, 3, 5, 10]
    for each in result.ensemble_sizes():
        error = 0.5 * math.erfc(math.sqrt(each.size / 2))
        assert each.disagreement == pytest.approx(2 * error * (1 - error), abs=0.006)
        assert each.accuracy == pytest.approx(1 - error, abs=0.004)


def test_the_worst_items_are_in_order_and_none_is_stable():
    result = voted([[0, 0, 1], [2, 2, 2], [0, 1, 2], [1, 0, 0]], target=[0, 2, 1, 0])
    assert [(item.id, item.target) for item in result.worst()] == [(2, 1), (0, 0), (3, 0)]
    assert [item.id for item in result.worst(2)] == [2, 0]


@pytest.mark.parametrize(
    "form", ["list", "nested", "data sets", "sequential", "min_size", "max_size", "max_size_cycle"]
)
def test_several_loaders_count_as_one_data_set(form):
    members, items = [GraphNet().eval() for _ in range(3)], graphs(14)
    first, second = DataLoader(items[:3], 2, shuffle=True), DataLoader(items[3:9], 2, sampler=[5, 0, 2])
    nested = {"b": [first, {"a": second}], "a": DataLoader(items[9:], 2)}
    given = {"list": [first, second, nested["a"]], "nested": nested, "data sets": (first, second, items[9:])}
    result = gs.analyze_stability(members, given.get(form) or CombinedLoader(nested, form))
    ids = [0, 1, 2, 3, 5, 8, *range(9, 14)]
    batch = Batch.from_data_list([items[place] for place in ids])
    expected = torch.stack([member(batch.x, batch.edge_index, batch.batch).softmax(1) for member in members])
    assert result.ids.tolist() == ids and torch.equal(result.target, batch.y)
    torch.testing.assert_close(result.probs, expected)


def test_several_loaders_without_an_order_are_read_in_turn():
    members, items = [GraphNet(), GraphNet()], graphs(9)
    result = gs.analyze_stability(members, [iter(DataLoader(items[:4], 3)), DataLoader(items[4:], 2, shuffle=True)])
    torch.testing.assert_close(result.probs, gs.analyze_stability(members, items).probs)


def test_several_samplers_need_one_graph():
    members, data = [NodeNet(), NodeNet()], node_graph()
    nodes = data.test_mask.nonzero().flatten()
    result = gs.analyze_stability(members, CombinedLoader([sampled(data, nodes[:3]), sampled(data, nodes[3:])]))
    whole = gs.analyze_stability(members, data)
    torch.testing.assert_close(
        (result.ids, result.probs, result.statistics), (whole.ids, whole.probs, whole.statistics)
    )
    for other in (sampled(node_graph(1), nodes), DataLoader([data])):
        with pytest.raises(ValueError, match="do not all sample from one graph"):
            gs.analyze_stability(members, [sampled(data, nodes), other])


def test_a_limited_sample_of_several_loaders_holds_the_graphs_at_its_positions():
    items = graphs(20)
    given = {"a": DataLoader(items[:8], 3, shuffle=True), "b": [DataLoader(items[8:], 3)]}
    found = torch.cat([batch.x for batch in batches(given, "data", 7)])
    assert torch.equal(found, torch.cat([items[place].x for place in dataset_order(items, 7)]))
