import pickle

import pytest
import torch
from support import reference
from support.graphs import batch_of, graph, graphs
from support.models import EdgeFeatureNet, GraphNet
from support.sweeps import swept
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.explain import Explanation
from torch_geometric.transforms import RemoveIsolatedNodes, ToSparseTensor
from torchmetrics import MetricCollection

import lightning_gnnstab as gs

CASES = [
    graph(0),
    graph(1, directed=True),
    graph(2, loops=3),
    graph(3, directed=True, loops=2, edges=9),
    graph(4, edges=1, directed=True),
    graph(5, nodes=6, edges=3),
    graph(6, edges=0),
    graph(7, nodes=1, edges=0),
]


def odd_loss(batch):
    return 0.1 + gnn.global_add_pool(
        batch.x[batch.edge_index[0], 0].exp(), batch.batch[batch.edge_index[0]], batch.num_graphs
    )


def brute_force(model, items, ratio, **options):
    expected = [reference.robustness(model, g, reference.units(g, g.edge_truth), ratio, **options) for g in items]
    return pytest.approx(expected, abs=2e-6)


def scores(model, items, **options):
    batch = Batch.from_data_list(items)
    return gs.score_explanations(model, batch, batch.edge_truth, **options)


@pytest.mark.parametrize("ratio", [0.1, 0.3, 0.6, 1.0])
@pytest.mark.parametrize("ood", [None, odd_loss])
def test_scores_equal_brute_force(ratio, ood):
    model = EdgeFeatureNet()
    found = scores(model, CASES, ratio=ratio, ood=ood, num_samples=500)
    assert found.score.tolist() == brute_force(model, CASES, ratio, loss=ood)
    assert found.simoar.tolist() == brute_force(model, CASES, ratio)
    intact = torch.stack([reference.probabilities(model, item).max() for item in CASES])
    torch.testing.assert_close(found.confidence, found.score + intact)
    assert not found.stderr.any()


def test_oar_with_the_vgae_equals_brute_force():
    model, ood = GraphNet(), gs.fit_ood(graphs(20), epochs=2)
    found = scores(model, CASES[:6], ratio=0.3, ood=ood, num_samples=500)
    assert found.score.tolist() == brute_force(model, CASES[:6], 0.3, loss=ood)


@pytest.mark.parametrize(
    "conv", [gnn.GCNConv, gnn.GATConv, gnn.SAGEConv, gnn.TransformerConv, lambda i, o: gnn.ChebConv(i, o, 2)]
)
def test_edges_are_really_deleted(conv):
    model = GraphNet(conv=conv)
    assert scores(model, CASES).score.tolist() == brute_force(model, CASES, 0.1)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_adj_t(layout):
    model, items = GraphNet(conv=gnn.SAGEConv), [item.clone() for item in CASES[:4]]
    for item in items:
        del item.edge_attr
    batch = Batch.from_data_list([ToSparseTensor(layout=layout)(item) for item in items])
    assert gs.score_explanations(model, batch, batch.edge_truth).score.tolist() == brute_force(model, CASES[:4], 0.1)
    order = torch.cat([(i.edge_index[1] * 9 + i.edge_index[0]) + 99 * n for n, i in enumerate(items)]).argsort()
    for explainer in ("saliency", "gnnexplainer"):
        expected = gs.explain(model, Batch.from_data_list(items), explainer)[order]
        torch.testing.assert_close(gs.explain(model, batch, explainer), expected, atol=1e-4, rtol=1e-3)


def test_induced_protection_and_dropping_isolated_nodes():
    model, data = GraphNet(), graph(3, nodes=7, edges=10)
    mask = (data.edge_index == 0).any(0)
    nodes = set(data.edge_index[:, mask].flatten().tolist())
    induced = {unit for unit in reference.units(data) if set(unit) <= nodes}
    assert induced > reference.units(data, mask)
    found = gs.score_explanations(model, data, mask, protect="induced").score
    assert float(found) == pytest.approx(reference.robustness(model, data, induced, 0.1), abs=1e-6)
    items = [graph(0, edges=5), graph(1, edges=6)]
    found = scores(model, items, ratio=0.4, drop_isolated=True).score
    assert found.tolist() == brute_force(model, items, 0.4, after=RemoveIsolatedNodes())


def test_directions_can_count_apart():
    model, data = GraphNet(), graph(0, edges=4)
    intact = reference.probabilities(model, data)
    each = [reference.probabilities(model, Data(data.x, data.edge_index[:, torch.arange(8) != e])) for e in range(8)]
    found = gs.score_explanations(model, data, torch.zeros(8).bool(), adapter=gs.ModelAdapter(directed=True))
    assert float(found.confidence) == pytest.approx(float(torch.stack(each)[:, intact.argmax()].mean()), abs=1e-6)


def test_the_label_binary_and_multi_label_outputs():
    model, data = GraphNet(), graph(1)
    perturbed = [reference.changed(data, {unit}) for unit in reference.units(data)]
    nothing = torch.zeros(14, dtype=torch.bool)
    expected = torch.stack([reference.probabilities(model, each) for each in perturbed])[:, 1].mean()
    assert float(gs.score_explanations(model, data, nothing, target="label").confidence) == pytest.approx(expected)
    for columns in (1, 3):
        model, data.y = GraphNet(columns).eval().requires_grad_(False), torch.ones(1, columns)
        sign = model(data.x, data.edge_index, None).sign()
        expected = torch.stack([(sign * model(g.x, g.edge_index, None)).sigmoid() for g in perturbed]).mean()
        assert float(gs.score_explanations(model, data, nothing).confidence) == pytest.approx(expected)


def test_whole_and_edgeless_graphs_score_zero():
    batch = Batch.from_data_list(CASES)
    found = gs.score_explanations(GraphNet(), batch, torch.ones(batch.num_edges, dtype=torch.bool))
    assert not found.score.any() and not found.stderr.any()


@pytest.mark.parametrize(
    "options", [{}, swept({"ratio": (0.1, 0.5)}), {"insert_ratio": 0.1, "edge_fill": {"edge_attr": 0}}]
)
def test_batch_mates_edge_order_and_chunks_change_nothing(options):
    model, items = EdgeFeatureNet(), graphs(6, nodes=14, edges=30)
    expected = scores(model, items, **options)
    shuffled = [item.edge_subgraph(torch.randperm(item.num_edges)) for item in items]
    alone = torch.cat([scores(model, [item], **options).score for item in shuffled])
    torch.testing.assert_close(alone, expected.score)
    for size in (1, 20, 300):
        torch.testing.assert_close(vars(scores(model, items, chunk_size=size, **options)), vars(expected))
    assert not torch.allclose(scores(model, items, seed=1, **options).score, expected.score)


def test_chunks_bound_the_models_input_and_halve_when_memory_runs_out():
    model, items, sizes = GraphNet(), graphs(8, nodes=14, edges=30), []

    def cramped(module, data):
        sizes.append(data.num_nodes + data.num_edges)
        if sizes[-1] > 700:
            raise torch.OutOfMemoryError
        return module(data.x, data.edge_index, data.batch)

    adapter, expected = gs.ModelAdapter(forward=cramped), scores(model, items).score
    torch.testing.assert_close(scores(model, items, adapter=adapter, chunk_size=600).score, expected)
    assert max(sizes) <= 600
    torch.testing.assert_close(scores(model, items, adapter=adapter).score, expected)
    assert max(sizes) > 700


@pytest.mark.parametrize("norm", [nn.BatchNorm1d(8, track_running_stats=False), gnn.GraphNorm(8), gnn.LayerNorm(8)])
def test_batch_statistics_fall_back_to_single_graphs(norm):
    model = GraphNet()
    model.norm = norm
    with pytest.warns(UserWarning, match="depends on the other graphs"):
        assert scores(model, CASES[:3]).score.tolist() == brute_force(model, CASES[:3], 0.1)
    with pytest.warns(UserWarning, match="depends on the other graphs"):
        assert scores(model, CASES[:1]).score.tolist() == brute_force(model, CASES[:1], 0.1)


def test_a_model_that_is_random_in_evaluation_is_refused():
    model = GraphNet()
    model.head.register_forward_hook(lambda module, inputs, out: nn.functional.dropout(out + 1))
    with pytest.raises(ValueError, match="training=self.training"):
        scores(model, CASES)


@pytest.mark.parametrize("change", [lambda m: m, lambda m: 50 * m.double() - 99, lambda m: 1e-30 * m])
@pytest.mark.parametrize("top_k", [3, 0.3])
def test_soft_masks_are_averaged_and_cut_in_each_graph(change, top_k):
    model, items, masks, hard = GraphNet(), graphs(4), [], []
    for number, item in enumerate(items):
        masks.append(torch.rand(item.num_edges) + number)
        keys = [tuple(sorted(edge)) for edge in item.edge_index.t().tolist()]
        total = {unit: sum(m for m, key in zip(masks[-1], keys, strict=True) if key == unit) for unit in keys}
        top = sorted(total, key=total.get)[-(top_k if top_k == 3 else round(top_k * len(total))) :]
        hard += [key in top for key in keys]
    batch = Batch.from_data_list(items)
    found = gs.score_explanations(model, batch, Explanation(edge_mask=change(torch.cat(masks))), top_k=top_k)
    assert torch.equal(found.score, gs.score_explanations(model, batch, torch.tensor(hard)).score)


def test_ties_do_not_follow_the_edge_list():
    model, data = GraphNet(), graph(0, nodes=9, edges=16)
    shuffled = data.edge_subgraph(torch.randperm(32))
    torch.testing.assert_close(
        *(gs.score_explanations(model, d, torch.full((32,), 0.5)).score for d in (data, shuffled))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_mask": torch.ones(5)}, r"`edge_mask` has shape \[5\]; expected \[30\]"),
        ({"edge_mask": torch.tensor([torch.nan] + [0.5] * 29)}, "1 NaN"),
        ({"ratio": 10}, "`ratio`"),
        ({"ratio": (0.5, 0.1)}, "`ratio`"),
        ({"num_samples": 10**9}, "limited to 100,000"),
        ({"top_k": 1.5}, "`top_k`"),
        ({"index": 0}, "classifies graphs"),
        ({"ood": lambda batch: torch.ones(1)}, "one loss for each graph"),
        ({"ood": lambda batch: -torch.ones(batch.num_graphs)}, "positive"),
        ({"insert_ratio": 0.1}, "edge_fill"),
        ({"weighting": "calibrated"}, "fit_ood"),
    ],
)
def test_bad_input(change, message):
    batch = batch_of(2)
    with pytest.raises(ValueError, match=message):
        gs.score_explanations(GraphNet(), batch, **{"edge_mask": batch.edge_truth} | change)


def test_unsupported_tasks_are_named():
    data = graph(0)
    with pytest.raises(ValueError, match="No edge type"):
        gs.score_explanations(GraphNet(), HeteroData(), data.edge_truth)
    links = gs.ModelAdapter(forward=lambda module, data: data.edge_attr)
    with pytest.raises(NotImplementedError, match="link"):
        gs.score_explanations(GraphNet(), Data(data.x, data.edge_index, data.edge_attr), data.edge_truth, adapter=links)


def test_a_hard_mask_of_floats_gets_a_warning():
    with pytest.warns(UserWarning, match=r"edge_mask.bool"):
        gs.score_explanations(GraphNet(), graph(0), graph(0).edge_truth.float())


def test_the_metrics_average_over_explanations_and_hold_no_weights():
    model, ood = GraphNet(), gs.fit_ood(graphs(9), epochs=1)
    for metric, options in ((gs.SimOARMetric(ratio=0.3), {}), (gs.OARMetric(ood, ratio=0.3), {"ood": ood})):
        for items in (graphs(2), graphs(5, start=2)):
            batch, metric = Batch.from_data_list(items), pickle.loads(pickle.dumps(metric.clone()))
            assert metric(model, batch, batch.edge_truth) == pytest.approx(
                scores(model, items, ratio=0.3, **options).score.mean()
            )
        assert metric.compute() == pytest.approx(scores(model, graphs(7), ratio=0.3, **options).score.mean())
        assert not list(metric.parameters()) and not metric.state_dict()


def test_a_collection_keeps_ratios_apart():
    both = MetricCollection({"mild": gs.SimOARMetric(ratio=0.1), "harsh": gs.SimOARMetric(ratio=0.5)})
    model, batch = GraphNet(), batch_of(3)
    both.update(model, batch, torch.ones_like(batch.edge_truth))  # both states are 0
    both.update(model, batch, batch.edge_truth)
    assert both.compute()["harsh"] == pytest.approx(scores(model, graphs(3), ratio=0.5).score.mean() / 2)
    assert both.compute()["mild"] != both.compute()["harsh"]


def test_a_diverged_model_scores_nan():
    model, batch, metric = GraphNet(), batch_of(2), gs.SimOARMetric()
    model.head.bias.data.fill_(torch.nan)
    with pytest.warns(UserWarning, match="returned NaN"):
        metric.update(model, batch, gs.explain(model, batch, "saliency"))
        assert metric.compute().isnan()


def test_labels_matter_only_when_they_are_the_target():
    model, batch = GraphNet(), batch_of(3)
    expected = gs.score_explanations(model, batch, batch.edge_truth).score
    batch.y = torch.tensor([-1, 7, 0])
    assert torch.equal(gs.score_explanations(model, batch, batch.edge_truth).score, expected)
    with pytest.raises(ValueError, match="`target` is 'label'"):
        gs.score_explanations(model, batch, batch.edge_truth, target="label")


def test_nan_on_perturbed_graphs_alone_is_reported():
    def by_degree(module, data):
        degree = data.edge_index[1].bincount(minlength=data.num_nodes).unsqueeze(1)
        return module(data.x * degree / degree, data.edge_index, data.batch)

    path = Data(torch.randn(3, 4), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), edge_truth=torch.zeros(4).bool())
    whole = Data(torch.randn(6, 4), graph(0, edges=15).edge_index, edge_truth=torch.zeros(30).bool())
    with pytest.warns(UserWarning, match="NaN for a perturbed graph"):
        found = scores(GraphNet(), [path, whole], adapter=gs.ModelAdapter(forward=by_degree))
    assert found.score.isnan().tolist() == [True, False]
