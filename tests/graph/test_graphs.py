import pytest
import torch
from support.graphs import batch_of, graph, graphs
from torch_geometric.data import Batch

from lightning_gnnstab.graph import Graphs


def test_a_stack_equals_pygs_collation():
    items = graphs(4)
    for number, item in enumerate(items):
        item.root_index, item.weight = torch.tensor([number]), torch.rand(item.num_nodes)
    order = [2, 0, 0, 3]
    found = Graphs.from_data(Batch.from_data_list(items)).select(torch.tensor(order)).to_data()
    expected = Batch.from_data_list([items[i] for i in order])
    assert found.num_graphs == 4
    for key, value in expected.items():
        assert torch.equal(found[key], value), key
    for key, value in items[3].items():
        assert torch.equal(found.to_data_list()[3][key], value), key


def test_as_many_nodes_as_edges():
    data = graph(0, nodes=6, edges=3)
    assert set(Graphs.from_data(data).node) == {"x"}
    data.charge = torch.rand(6)
    with pytest.raises(ValueError, match="edge_keys"):
        Graphs.from_data(data)
    assert "charge" in Graphs.from_data(data, edge_keys=["charge"]).edge
    assert "charge" in Graphs.from_data(data, edge_keys=[]).node


def test_collation_tells_where_sizes_coincide():
    items = [graph(0, nodes=6, edges=2), graph(1, nodes=4, edges=3)]
    for item in items:
        item.length = torch.rand(item.num_edges)
    assert "length" in Graphs.from_data(Batch.from_data_list(items)).edge


def test_one_edge_keeps_the_label():
    found = Graphs.from_data(graph(1, edges=1, directed=True))
    assert "y" in found.graph and "edge_attr" in found.edge


def test_a_malformed_batch_is_refused():
    batch = batch_of(2)
    batch.edge_index[1, 0] = batch.num_nodes - 1
    with pytest.raises(ValueError, match="join two graphs"):
        Graphs.from_data(batch)
