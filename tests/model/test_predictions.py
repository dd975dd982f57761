import lightning as L
import pytest
import torch
from support.graphs import batch_of, graph, node_graph, sampled
from support.models import GraphNet, NodeNet
from support.predictions import predict
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import GCN

from lightning_gnnstab import ModelAdapter


def read(out, data, stage="val", **options):
    return predict(ModelAdapter(forward=lambda module, data: out, **options), nn.Identity(), data, stage)


def test_arguments_are_filled_by_name_but_never_with_the_label():
    class Picky(nn.Module):
        def forward(self, x, edge_index, batch, edge_attr=None, pos=None, y=None):
            self.got = edge_attr, pos, y, batch
            return x

    data, model = node_graph(), Picky()
    predict(ModelAdapter(), model, data, "val")
    assert torch.equal(model.got[0], data.edge_attr) and model.got[1:3] == (None, None)
    assert model.got[3].tolist() == [0] * 40


@pytest.mark.parametrize("name", ["data", "batch", "graph"])
def test_a_forward_that_takes_the_batch(name):
    model = type("Net", (nn.Module,), {"forward": eval(f"lambda self, {name}: {name}.x")})()
    data = node_graph()
    assert torch.equal(predict(ModelAdapter(), model, data, None).outputs[:, 0], data.x)


def test_a_stock_pyg_model():
    data, model = node_graph(), GCN(4, 8, 2, 3).eval()
    found = predict(ModelAdapter(), model, data, "test")
    assert torch.equal(found.outputs[:, 0], model(data.x, data.edge_index)[data.test_mask])


def test_a_forward_that_cannot_be_bound():
    class Odd(nn.Module):
        def forward(self, x, links): ...

    with pytest.raises(TypeError, match="`links`.*ModelAdapter.forward="):
        predict(ModelAdapter(), Odd(), node_graph(), "val")
    with pytest.raises(TypeError, match="no `forward`"):
        predict(ModelAdapter(), L.LightningModule(), node_graph(), "val")
    with pytest.raises(TypeError, match="returned a tuple"):
        read((torch.ones(40, 3), 1), node_graph())


def test_levels_follow_from_shapes_or_are_asked_for():
    batch = batch_of(3)
    assert predict(ModelAdapter(), GraphNet(), batch, "val").adapter.level == "graph"
    assert predict(ModelAdapter(), NodeNet(), node_graph(), "val").adapter.level == "node"
    batch.edge_label = batch.edge_truth.long()
    assert read(torch.randn(batch.num_edges), batch).adapter.level == "edge"
    square = node_graph(nodes=6, edges=3)
    with pytest.raises(ValueError, match="ambiguous.*level="):
        read(torch.randn(6, 3), square)
    assert read(torch.randn(6, 3), square, level="node").rows.tolist() == [1, 4]


def test_probabilities_and_one_logit_keep_their_value():
    data = graph(0)
    probs = read(torch.tensor([[0.995, 0.005]]), data, output="probs").outputs.softmax(-1)
    assert probs.flatten().tolist() == pytest.approx([0.995, 0.005])
    logit = torch.tensor([-2.0])
    assert float(read(logit, data).outputs.softmax(-1)[0, 0, 1]) == pytest.approx(float(logit.sigmoid()))
    with pytest.warns(UserWarning, match="look like probabilities"):
        read(torch.tensor([[0.995, 0.005]]), data)
    with pytest.raises(ValueError, match="no probabilities"):
        read(torch.tensor([[2.0, -1.0]]), data, output="probs")


def test_multi_label_and_one_hot_labels():
    data, out = node_graph(), torch.randn(40, 3)
    classes = data.y
    data.y = torch.nn.functional.one_hot(classes).float()
    with pytest.warns(UserWarning, match="one-hot"):
        assert torch.allclose(read(out, data, None).outputs.softmax(-1)[..., 1], out.sigmoid())
    assert torch.equal(read(out, data, None, multilabel=False).labels[:, 0], classes)


def test_evaluated_rows():
    data, out = node_graph(nodes=9, edges=8), torch.randn(9, 3)
    data.y[4] = -100
    assert read(out, data, "val").rows.tolist() == [1, 7]
    assert read(out, data, "test").rows.tolist() == [2, 5, 8]
    assert read(out, data, mask="train_mask").rows.tolist() == [0, 3, 6]
    data.y[7] = -1
    with pytest.raises(ValueError, match="ignore_index=-1"):
        read(out, data)
    data.y[7], data.val_mask = 0, torch.ones(9, 2, dtype=torch.bool)
    with pytest.raises(ValueError, match="several splits"):
        read(out, data)
    del data.val_mask
    with pytest.warns(UserWarning, match="no `val_mask`"):
        read(out, data)


def test_a_sampled_batch_counts_its_seeds():
    data = node_graph()
    batch = next(iter(sampled(data, data.val_mask)))
    assert batch.n_id[predict(ModelAdapter(), NodeNet(), batch, "val").rows].tolist() == [1, 4, 7, 10]


def test_one_node_type_of_a_heterogeneous_graph_and_links():
    data = HeteroData(paper={"x": torch.randn(4, 3), "y": torch.arange(4) % 3}, author={"x": torch.randn(4, 3)})
    data["paper"].val_mask = torch.tensor([True, False, True, False])
    assert read(data["paper"].x, data).labels.flatten().tolist() == [0, 2]
    links = node_graph()
    links.edge_label_index, links.edge_label = links.edge_index[:, :3], torch.tensor([1.0, 0.0, 1.0])
    assert read(torch.randn(3), links).labels.flatten().tolist() == [1, 0, 1]


def test_labels_with_fractions_mean_regression():
    data = batch_of(3)
    data.y = torch.tensor([0.3, 1.7, 2.2])
    assert read(torch.randn(3, 1), data).adapter.task == "regression"
    with pytest.raises(ValueError, match="regression"):
        read(torch.randn(3, 1), data, task="classification")
