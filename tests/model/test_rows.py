"""What the rows of an output are, in batches that are not one flat graph."""

import pytest
import torch
import torch_geometric.nn as G
from support.graphs import graph, graphs, node_graph
from support.models import GraphNet, NodeNet
from support.sweeps import crossed
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader, DenseDataLoader
from torch_geometric.transforms import ToDense

import lightning_gnnstab as gs


class DiffPool(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.assign = G.DenseSAGEConv(4, 3), G.DenseSAGEConv(4, 2)

    def forward(self, x, adj, mask=None):
        return G.dense_diff_pool(self.embed(x, adj, mask), adj, self.assign(x, adj, mask), mask)[0].mean(1)


@pytest.mark.parametrize("batch_size", [1, 4, 9])
def test_a_dense_batch_holds_graphs(batch_size):
    items = [ToDense(9)(Data(item.x, item.edge_index, y=item.y)) for item in graphs(9)]
    members, loader = [DiffPool(), DiffPool()], DenseDataLoader(items, batch_size)
    result = gs.analyze_stability(members, loader)
    assert result.level == "graph" and result.target.tolist() == [int(item.y) for item in items]
    torch.testing.assert_close(result.probs[0], torch.cat([members[0](g.x, g.adj, g.mask) for g in items]).softmax(1))
    with pytest.raises(NotImplementedError, match="dense batches.*to_dense_adj"):
        gs.explain(members[0], next(iter(loader)), "saliency")


class Bipartite(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return torch.tensor([[len(self.x_s)], [len(self.x_t)]]) if key == "edge_index" else 0


class Buyers(nn.Module):
    def __init__(self, pooled):
        super().__init__()
        self.conv, self.pooled = G.SAGEConv((2, 4), 3), pooled

    def forward(self, data):
        rows = self.conv((data.x_s, data.x_t), data.edge_index)
        return G.global_mean_pool(rows, data.x_t_batch) if self.pooled else rows


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize("pooled", [False, True])
def test_bipartite_graphs_are_measured_but_not_explained(pooled):
    edges, labels = torch.tensor([[0, 1, 2, 2], [0, 1, 3, 4]]), torch.arange(1 if pooled else 5) % 3
    items = [Bipartite(x_s=torch.randn(3, 2), x_t=torch.randn(5, 4), edge_index=edges, y=labels) for _ in range(4)]
    members, loader = [Buyers(pooled), Buyers(pooled)], DataLoader(items, 2, follow_batch=["x_t"])
    result = gs.analyze_stability(members, loader)
    assert result.level == ("graph" if pooled else "node")
    torch.testing.assert_close(result.probs[0], torch.cat([members[0](batch) for batch in loader]).softmax(1))
    with pytest.raises(NotImplementedError, match="bipartite"):
        gs.explain(members[0], next(iter(loader)), "saliency")


class Squeezing(GraphNet):
    def forward(self, x, edge_index, batch):
        return super().forward(x, edge_index, batch).squeeze()


@pytest.mark.parametrize("labelled", [False, True])
def test_a_squeezed_batch_of_one_graph(labelled):
    items = [graph(0, 6, 7), graph(1, 3, 2)]  # the second has as many nodes as there are classes
    items = items if labelled else [Data(item.x, item.edge_index) for item in items]
    members = [Squeezing().eval(), Squeezing().eval()]
    result, batch = gs.analyze_stability(members, DataLoader(items, 1)), Batch.from_data_list(items)
    torch.testing.assert_close(result.probs[0], members[0](batch.x, batch.edge_index, batch.batch).softmax(1))


def test_a_mask_with_one_column_serves_and_one_with_several_is_explained():
    data, members = node_graph(), [NodeNet(), NodeNet()]
    expected = gs.analyze_stability(members, data).ids
    data.test_mask = data.test_mask.unsqueeze(1)
    assert torch.equal(gs.analyze_stability(members, data).ids, expected)
    data.test_mask = data.test_mask.repeat(1, 10)
    with pytest.raises(ValueError, match=r"several splits.*test_mask\[:, 0\]"):
        gs.analyze_stability(members, data)


@pytest.mark.parametrize(
    ("form", "batch_size"), crossed([torch.as_tensor, torch.Tensor.numpy, torch.Tensor.tolist], [None, 1, 3])
)
@pytest.mark.parametrize("numbers", [False, True])
def test_masks_as_numbers_arrays_and_lists(form, numbers, batch_size):
    items = [node_graph(seed, 7 + seed, 9) for seed in range(3 if batch_size else 1)]
    expected = torch.cat([item.test_mask for item in items]).nonzero().flatten()
    for item in items:
        item.test_mask = form(item.test_mask.nonzero().flatten() if numbers else item.test_mask)
    data = DataLoader(items, batch_size) if batch_size else items[0]
    assert torch.equal(gs.analyze_stability([NodeNet(), NodeNet()], data, statistics=False).ids, expected)
