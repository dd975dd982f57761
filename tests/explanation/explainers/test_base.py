"""A user's subclass of ``BatchedExplainer``."""

import pytest
import torch
from support.graphs import graphs, node_graph
from support.models import GraphNet, NodeNet
from torch_geometric.data import Batch
from torch_geometric.utils import k_hop_subgraph

import lightning_gnnstab as gs
from lightning_gnnstab.explanation import BatchedExplainer


class GradientTimesInput(BatchedExplainer):
    def attribute(self, batch, seed):
        data = batch.to_data()
        data.x = data.x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(batch.logit(data).sum(), data.x)
        return (gradient * data.x).sum(1).abs()[batch.edge_index].sum(0)


def by_hand(logits_of, data):
    x = data.x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(logits_of(x).max(), x)
    return (gradient * data.x).sum(1).abs()[data.edge_index].sum(0)


@pytest.mark.parametrize("chunk_size", [None, 30])
def test_on_graphs(chunk_size):
    model, items = GraphNet().eval(), graphs(4)
    expected = torch.cat([by_hand(lambda x, g=g: model(x, g.edge_index, None), g) for g in items])
    found = gs.explain(model, Batch.from_data_list(items), GradientTimesInput(), chunk_size=chunk_size)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("features", [4, 200])  # wide features are not copied until they are needed
def test_on_nodes(features):
    model, data = NodeNet(features=features).eval(), node_graph()
    data.x = torch.randn(40, features)
    for node, found in zip([3, 8], gs.explain(model, data, GradientTimesInput(), index=[3, 8]), strict=True):
        expected = by_hand(lambda x, node=node: model(x, data.edge_index)[node], data)
        torch.testing.assert_close(found, expected * k_hop_subgraph(node, 2, data.edge_index)[3])


def test_a_result_of_another_shape_is_named():
    class ByNode(BatchedExplainer):
        def attribute(self, batch, seed):
            return batch.to_data().x.sum(1)

    with pytest.raises(ValueError, match=r"ByNode.attribute must return a tensor of shape \[14\], one value an edge"):
        gs.explain(GraphNet(), graphs(1)[0], ByNode())
