import math
from itertools import combinations

import pytest
import torch
from support import reference
from support.graphs import batch_of, graph, graphs, node_graph
from support.models import GraphNet, NodeNet
from torch_geometric.data import Batch, Data
from torch_geometric.utils import k_hop_subgraph

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo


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


def fewest_changes(model, data, insertions):
    kept, present = reference.units(data, data.edge_truth), reference.units(data)
    ends, label = {node for unit in kept for node in unit}, reference.probabilities(model, data).argmax()
    free = sorted(present - kept)
    if insertions:
        free += [p for p in combinations(range(data.num_nodes), 2) if p not in present and not set(p) <= ends]
    for size in range(1, len(free) + 1):
        for chosen in map(set, combinations(free, size)):
            if (
                reference.probabilities(model, reference.changed(data, chosen & present, chosen - present)).argmax()
                != label
            ):
                return size
    return math.inf


@pytest.mark.parametrize("insertions", [False, True])
def test_minimum_perturbation_equals_brute_force(insertions):
    model, items = GraphNet(), [*graphs(14, nodes=5, edges=7), graph(0, nodes=3, edges=0)]
    batch, options = Batch.from_data_list(items), {"insertions": insertions, "edge_fill": {"edge_attr": 0}}
    expected = torch.tensor([fewest_changes(model, item, insertions) for item in items])
    assert len(expected.unique()) >= 3
    found = explanation.minimum_perturbation(model, batch, batch.edge_truth, budget=1024, **options)
    assert torch.equal(found.changes, expected) and torch.equal(found.lower_bound, expected)
    assert found.status == ["exact" if value < math.inf else "no flip found" for value in expected]
    greedy = explanation.minimum_perturbation(model, batch, batch.edge_truth, budget=0, **options)
    assert ((greedy.lower_bound <= expected) & (expected <= greedy.changes)).all()
    assert "upper bound" in greedy.status
    assert all(greedy.changes[i] == expected[i] for i, status in enumerate(greedy.status) if status == "exact")


class CountingTruth(torch.nn.Module):
    """Its answer rests on the true edges alone."""

    def forward(self, data):
        count = torch.zeros(data.num_graphs).index_add(0, data.batch[data.edge_index[0]], data.edge_truth.float())
        return torch.stack([count / 8, -torch.ones_like(count), -torch.ones_like(count)], 1)


@pytest.mark.parametrize("score", ["simoar", "removal", "fidelity_minus"])
def test_lift(score):
    batch = Batch.from_data_list(zoo.tr3(90))
    good = explanation.lift(CountingTruth(), batch, batch.edge_truth, score)
    assert 0 < good.estimate.low < good.estimate.mean == pytest.approx(float(good.values.mean()))
    assert explanation.ExplanationMetric(score, lift=True)(CountingTruth(), batch, batch.edge_truth) == pytest.approx(
        good.estimate.mean
    )
    useless = explanation.lift(CountingTruth(), batch, gs.explain(CountingTruth(), batch, "random"), score).estimate
    assert useless.low < 0 < useless.high


def test_the_generator_learns_and_its_fills_keep_the_explanation_and_the_size():
    def recovered(generator):
        fills = []

        def forward(module, data):
            fills[:] = data.to_data_list()
            return module(data)

        adapter, shares = gs.ModelAdapter(forward=forward), []
        for data in (Batch.from_data_list([item]) for item in zoo.tr3(12, seed=1)):
            score = explanation.generative_score(CountingTruth(), data, data.edge_truth, generator, adapter=adapter)
            assert float(score) == pytest.approx(float(CountingTruth()(data).softmax(1)[0, 0]))
            for fill in fills:
                assert reference.units(data, data.edge_truth) <= reference.units(fill) and fill.is_undirected()
                assert fill.num_edges == data.num_edges
                shares.append(len(reference.units(fill) & reference.units(data, ~data.edge_truth)))
        return sum(shares) / len(shares)

    untrained, trained = (explanation.fit_generator(zoo.tr3(96), epochs=epochs) for epochs in (1, 150))
    assert recovered(trained) > 1.4 * recovered(untrained)


def test_scores_on_all_pairs_refuse_large_graphs():
    data = graph(0, nodes=1001, edges=5)
    with pytest.raises(ValueError, match="limited to 1000 nodes"):
        explanation.minimum_perturbation(GraphNet(), data, data.edge_truth, insertions=True)


def test_the_table_holds_the_scores_of_each_explainer():
    model, items = GraphNet(), graphs(30)
    table = gs.compare_explainers(model, items, ["saliency", "gradcam"], max_explanations=12, ratio=0.2)
    batch = Batch.from_data_list([items[i] for i in table.ids])
    mask = gs.explain(model, batch, "gradcam")
    torch.testing.assert_close(
        table.values["gradcam"]["simoar"], gs.score_explanations(model, batch, mask, ratio=0.2).score
    )
    torch.testing.assert_close(
        table.lifts["gradcam"]["fidelity_minus"], explanation.lift(model, batch, mask, "fidelity_minus").values
    )
    assert list(table.values) == ["saliency", "gradcam", "random"] and "recall" in table.scores
    assert table.drawings["gradcam"][0].id == table.ids[table.values["gradcam"]["simoar"].argmin()]
    assert f"{table.estimate('random', 'simoar').mean:.3f}" in str(table).splitlines()[3]


@pytest.mark.parametrize("connected", [False, True])
def test_the_ladder(connected):
    items = [item for item in zoo.tr3(60) if item.y == 0]  # five true edges
    ladder = explanation.recall_ladder(CountingTruth(), items, scores=["simoar", "recall"], connected=connected)
    assert [estimate.mean for estimate in ladder["recall"].values()] == pytest.approx(list(ladder["recall"]))
    means = [estimate.mean for estimate in ladder["simoar"].values()]
    assert means == sorted(set(means)) and means[-1] == pytest.approx(0, abs=1e-6)


def test_connected_fakes_are_connected():
    import networkx as nx

    from lightning_gnnstab.explanation._judging import FakeExplainer

    def connected(share, flag):
        masks = [(g, gs.explain(zoo.GIN(1, 3), g, FakeExplainer(share, flag, "edge_truth"))) for g in zoo.ba3(9)]
        return all(nx.is_connected(nx.Graph(list(reference.units(g, mask)))) for g, mask in masks)

    assert connected(0.0, True) and not connected(0.0, False)


def test_rank_consistency_is_kendalls():
    from scipy.stats import kendalltau

    values = {
        str(i): {"simoar": torch.rand(1), "fidelity_minus": torch.rand(1), "recall": torch.rand(1)} for i in range(6)
    }
    table = explanation.ExplainerTable(values, values, torch.arange(1), "graph", {})
    for score, sign in (("simoar", 1), ("fidelity_minus", -1)):
        tau = kendalltau(*([float(row[key]) for row in values.values()] for key in (score, "recall"))).statistic
        assert explanation.rank_consistency(table, score) == pytest.approx((sign * tau + 1) / 2)


def test_agreement_between_members():
    members, items = [GraphNet() for _ in range(3)], graphs(5)
    found = explanation.explanation_agreement(members, items, "saliency", top_k=3)
    for number, data in enumerate(items):
        chosen = []
        for member in members:
            mask = gs.explain(member, data, "saliency")
            chosen.append(reference.units(data, mask >= mask.sort().values[-6]))
        assert found.overlap[number] == pytest.approx(sum(len(a & b) for a, b in combinations(chosen, 2)) / 9)
        assert found.chance[number] == pytest.approx(3 / len(reference.units(data)))
        assert found.scores[2, number] == pytest.approx(
            float(gs.score_explanations(member, data, mask, top_k=3).score), abs=1e-6
        )


def test_agreement_and_the_table_leave_out_the_same_unmarked_graphs():
    members, items = [GraphNet(), GraphNet()], graphs(9, nodes=8, edges=14)
    for item in items[::3]:
        item.edge_truth[:] = False
    found = explanation.explanation_agreement(members, items, top_k="truth")
    table = gs.compare_explainers(members[0], items, ["saliency"], top_k="truth")
    assert found.ids.tolist() == table.ids.tolist() == [1, 2, 4, 5, 7, 8]
    torch.testing.assert_close(found.lifts[0], table.lifts["saliency"]["simoar"])


@pytest.mark.parametrize(
    "use",
    [
        gs.EnsembleModule.from_members,
        lambda members: gs.analyze_stability(members, graphs(2)),
        lambda members: explanation.explanation_agreement(members, graphs(2)),
    ],
)
def test_one_model_is_no_ensemble(use):
    with pytest.raises(ValueError, match="At least two members"):
        use([GraphNet()])
    with pytest.raises(TypeError, match="got one GraphNet"):
        use(GraphNet())


def test_drawings_show_the_graph_or_the_field_with_its_explanation():
    def chosen(model, batch):
        return batch.edge_attr[:, 0] > 1

    def edges(drawing, flags=slice(None)):
        return set(map(tuple, drawing.edges[:, flags].t().tolist()))

    items = graphs(9)
    drawings = gs.compare_explainers(GraphNet(), items, [chosen]).drawings["chosen"]
    for drawing, item in ((drawing, items[drawing.id]) for drawing in drawings):
        assert drawing.num_nodes == item.num_nodes and edges(drawing) == reference.units(item)
        assert edges(drawing, drawing.explained) == reference.units(item, chosen(None, item))
        assert edges(drawing, drawing.truth) == reference.units(item, item.edge_truth)
    data = node_graph()
    around = gs.compare_explainers(NodeNet(), data, ["saliency"]).drawings["saliency"]
    for drawing in around:
        nodes, field, target, _ = k_hop_subgraph(drawing.id, 2, data.edge_index, relabel_nodes=True)
        assert (drawing.num_nodes, drawing.target) == (len(nodes), int(target))
        assert edges(drawing) == reference.units(Data(edge_index=field))
    assert len(drawings) == len(around) == 4
