"""Which models take PyG's masks."""

import pytest
import torch
import torch_geometric.nn as G
from support.graphs import batch_of, graphs
from torch import nn
from torch_geometric import explain as pyg

import lightning_gnnstab as gs
from lightning_gnnstab import explanation


class Second(nn.Module):
    """``edges(model, x, data)`` gives what its second layer runs on."""

    def __init__(self, edges):
        super().__init__()
        self.first, self.pool, self.second, self.edges = G.GraphConv(4, 8), G.TopKPooling(8), G.GraphConv(8, 3), edges

    def forward(self, data):
        x, edge_index, batch = self.edges(self, self.first(data.x, data.edge_index).tanh(), data)
        return G.global_add_pool(self.second(x, edge_index), batch)


def pooled(model, x, data):
    x, edge_index, _, batch, _, _ = model.pool(x, data.edge_index, batch=data.batch)
    return x, edge_index, batch


def reordered(model, x, data):
    return x, data.edge_index.flip(1), data.batch


@pytest.mark.parametrize("edges", [pooled, reordered])
@pytest.mark.parametrize("explainer", ["gnnexplainer", pyg.GNNExplainer(epochs=2)])
def test_a_layer_on_other_edges_is_named(edges, explainer):
    model, batch = Second(edges), batch_of(2)
    with pytest.raises(ValueError, match="layer `second`, a GraphConv.*after pooling.*explain = False"):
        gs.explain(model, batch, explainer)
    model.second.explain = False
    assert gs.explain(model, batch, explainer).std() > 0


def test_attentive_fp_takes_masks():
    model, batch = G.AttentiveFP(4, 8, 3, 2, num_layers=2, num_timesteps=2).eval(), batch_of(2)
    for explainer in (explanation.GNNExplainer(3), explanation.ReFine(epochs=1)):
        learning = {"train_graphs": graphs(4)} if hasattr(explainer, "fit") else {}
        assert gs.explain(model, batch, explainer, **learning).std() > 0

    learnt = explanation.PGExplainer(2).fit(model, graphs(4))
    rows = []
    model.atom_convs[-1].register_forward_hook(lambda layer, inputs, out: rows.append(out))
    model(batch.x, batch.edge_index, batch.edge_attr, batch.batch)
    expected = learnt._held[0].mlp(torch.cat([*rows[0][batch.edge_index]], 1)).sigmoid().flatten()
    torch.testing.assert_close(gs.explain(model, batch, learnt), expected)


def test_saliency_of_codes_without_any_graph_layer():
    class ByHand(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(5, 3)

        def pool(self, h, data):
            return G.global_add_pool(h.index_add(0, data.edge_index[1], h[data.edge_index[0]]).tanh(), data.batch)

        def forward(self, data):
            return self.pool(self.embed(data.x), data)

    model, batch = ByHand(), batch_of(2)
    batch.x = torch.randint(5, (batch.num_nodes,))
    h = model.embed(batch.x)
    (gradient,) = torch.autograd.grad(model.pool(h, batch).amax(1).sum(), h)
    torch.testing.assert_close(gs.explain(model, batch, "saliency"), gradient.square().sum(1)[batch.edge_index].prod(0))
