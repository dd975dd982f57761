import pytest
import torch
from support import reference
from support.graphs import node_graph
from support.models import NodeNet
from support.sweeps import sample_of
from torch_geometric.data import Batch, Data
from torch_geometric.nn import ChebConv, GATConv, GCNConv, GraphNorm, SAGEConv, SGConv
from torch_geometric.utils import k_hop_subgraph, to_undirected

import lightning_gnnstab as gs
from lightning_gnnstab import explanation

INDEX = [0, 3, 3, 8, 17, 21, 39]
LAYERS = {
    "gcn": (GCNConv, {}),
    "gat": (GATConv, {}),
    "sage": (SAGEConv, {}),
    "cheb": (ChebConv, {"K": 2}),
    "reversed": (GCNConv, {"flow": "target_to_source"}),
}


def field(data, node, hops=2, flow="source_to_target"):
    return reference.units(data, k_hop_subgraph(node, hops, data.edge_index, num_nodes=data.num_nodes, flow=flow)[3])


@pytest.mark.parametrize("layer", sample_of(LAYERS, ["reversed"]))
@pytest.mark.parametrize("shape", [{}, {"directed": True, "edges": 70, "loops": 6}])
def test_scores_equal_full_graph_enumeration(layer, shape):
    conv, options = LAYERS[layer]
    data, model = node_graph(**shape), NodeNet(conv, **options)
    masks = torch.rand(len(INDEX), data.num_edges) < 0.15
    found = gs.score_explanations(model, data, masks, index=INDEX, num_samples=400)
    flow = options.get("flow", "source_to_target")
    expected = [
        reference.robustness(model, data, reference.units(data, mask), 0.1, node=node, field=field(data, node, 2, flow))
        for node, mask in zip(INDEX, masks, strict=True)
    ]
    assert found.score.tolist() == pytest.approx(expected, abs=2e-6)
    alone = gs.score_explanations(model, data, masks, index=INDEX, num_samples=400, chunk_size=8)
    torch.testing.assert_close(alone.score, found.score)


def test_a_cached_gcn_with_wide_features():
    data, plain, cached = node_graph(), NodeNet(GCNConv, 200), NodeNet(GCNConv, 200, cached=True)
    data.x = torch.randn(40, 200)
    cached.load_state_dict(plain.state_dict())
    cached(data.x, data.edge_index)
    found = gs.score_explanations(cached, data, torch.zeros(data.num_edges).bool(), index=3, num_samples=400)
    assert float(found.score) == pytest.approx(
        reference.robustness(plain, data, set(), 0.1, node=3, field=field(data, 3)), abs=2e-6
    )


def test_the_depth_counts_steps_not_layers():
    data, model = node_graph(edges=36), NodeNet(SGConv, K=2)
    found = gs.score_explanations(model, data, torch.zeros(data.num_edges).bool(), index=3, ratio=0.01, num_samples=99)
    assert float(found.score) == pytest.approx(
        reference.robustness(model, data, set(), 0.01, node=3, field=field(data, 3, 4)), abs=2e-6
    )


def test_insertions_equal_the_full_graph():
    data, model = node_graph(), NodeNet()
    nodes = k_hop_subgraph(3, 2, data.edge_index)[0].tolist()
    pairs = [(u, v) for u in nodes for v in nodes if u < v and (u, v) not in reference.units(data)]
    label = reference.probabilities(model, data, 3).argmax()
    expected = torch.stack(
        [reference.probabilities(model, reference.changed(data, set(), [p]), 3)[label] for p in pairs]
    )
    options = {"ratio": 0, "insert_ratio": 0.01, "edge_fill": {"edge_attr": 0}, "num_samples": len(pairs)}
    found = gs.score_explanations(model, data, torch.zeros(data.num_edges).bool(), index=3, **options)
    assert float(found.confidence) == pytest.approx(float(expected.mean()), abs=2e-6)


def test_removal_and_recall():
    data, model = node_graph(), NodeNet()
    mask, data.edge_truth = torch.rand(2, data.num_edges) < 0.5
    kept, label = reference.units(data, mask), reference.probabilities(model, data, 3).argmax()
    expected = reference.probabilities(model, reference.changed(data, reference.units(data) - kept), 3)[label]
    assert float(explanation.removal_score(model, data, mask, index=3)) == pytest.approx(float(expected), abs=1e-6)
    truth = reference.units(data, data.edge_truth) & field(data, 3)
    assert float(explanation.recall_precision(model, data, mask, index=3)[0]) == pytest.approx(
        len(truth & kept) / len(truth)
    )


def test_cost_follows_the_neighbourhoods_and_a_hub_gets_its_own_chunk():
    ring = torch.stack([torch.arange(5000), (torch.arange(5000) + 1) % 5000])
    star = torch.stack([torch.zeros(300).long(), torch.arange(10, 3010, 10)])
    data, sizes = Data(torch.randn(5000, 4), to_undirected(torch.cat([ring, star], 1))), []

    def forward(module, data):
        sizes.append(data.num_nodes)
        return module(data.x, data.edge_index)

    options = {"adapter": gs.ModelAdapter(forward=forward), "chunk_size": 500}
    gs.score_explanations(NodeNet(), data, torch.zeros(2, data.num_edges).bool(), index=[4000, 4500], **options)
    assert sizes[0] == 5000 and sum(sizes[1:]) < 300
    model, masks = NodeNet(), torch.zeros(2, data.num_edges).bool()
    small = gs.score_explanations(model, data, masks, index=[0, 4000], **options)
    torch.testing.assert_close(small.score, gs.score_explanations(model, data, masks, index=[0, 4000]).score)


def test_targets_in_a_batch_of_graphs():
    model, second = NodeNet(), node_graph(1)
    batch = Batch.from_data_list([node_graph(0), second])
    found = gs.score_explanations(model, batch, batch.edge_truth, index=45)
    torch.testing.assert_close(found.score, gs.score_explanations(model, second, second.edge_truth, index=5).score)


def test_a_wrong_crop_is_refused():
    data, model = node_graph(), NodeNet()
    with pytest.raises(ValueError, match="num_hops"):
        gs.score_explanations(model, data, data.edge_truth, index=3, adapter=gs.ModelAdapter(num_hops=1))
    norm = GraphNorm(8)
    model.first.register_forward_hook(lambda module, inputs, out: norm(out))
    with pytest.raises(ValueError, match="whole graph"):
        gs.score_explanations(model, data, data.edge_truth, index=3)


def test_bad_and_empty_targets():
    data, model = node_graph(), NodeNet()
    for index, message in ((None, "`index` must say"), ([40], "from 0 to 39"), ([1, 2], r"expected \[2, 92\]")):
        with pytest.raises(ValueError, match=message):
            gs.score_explanations(model, data, data.edge_truth, index=index)
    assert gs.score_explanations(model, data, gs.explain(model, data, "saliency", index=[]), index=[]).score.shape == (
        0,
    )
