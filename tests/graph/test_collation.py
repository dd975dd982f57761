"""Our copies of randomly built graphs against PyG's own collation."""

import random

import pytest
import torch
from support.graphs import node_graph
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv

from lightning_gnnstab.graph import CropToMask, Graphs, named_nodes


class Custom(Data):
    def __inc__(self, key, value, *args, **kwargs):
        own = {
            "cluster": lambda: int(value.max()) + 1,
            "ring_index": lambda: torch.tensor([[self.num_nodes], [len(self.ring)]]),
            "reverse_edge": lambda: self.num_edges,
            "angle_index": lambda: self.num_edges,
            "first": lambda: self.num_edges,
            "second": lambda: self.num_edges,
            "raw_index": lambda: 0,
        }
        return own[key]() if key in own else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        own = {"image": None, "series": 1}
        return own[key] if key in own else super().__cat_dim__(key, value, *args, **kwargs)


def square(nodes):
    return (torch.rand(nodes, nodes) * (torch.rand(nodes, nodes) < 0.3)).to_sparse_coo()


ATTRIBUTES = {
    "x": lambda n, e, k: torch.randn(n, 3),
    "z": lambda n, e, k: torch.randint(9, (n,)),
    "node_cube": lambda n, e, k: torch.randn(n, 2, 2),
    "edge_attr": lambda n, e, k: torch.randn(e, 2),
    "edge_cube": lambda n, e, k: torch.randn(e, 2, 2),
    "y": lambda n, e, k: torch.randint(3, (1,)),
    "descriptors": lambda n, e, k: torch.randn(31),
    "sequence": lambda n, e, k: torch.randint(20, (20 + k,)),
    "scalar": lambda n, e, k: torch.rand(()),
    "number": lambda n, e, k: k,
    "smiles": lambda n, e, k: "C" * k,
    "words": lambda n, e, k: ["a"] * k,
    "root_index": lambda n, e, k: torch.randint(n, (1,)),
    "graph_index": lambda n, e, k: torch.tensor([100 + k]),
    "node_parent_index": lambda n, e, k: torch.randint(n, (n,)),
    "far_edge_index": lambda n, e, k: torch.randint(n, (2, e)),
    "far_edge_attr": lambda n, e, k: torch.randn(e),
    "face": lambda n, e, k: torch.randint(n, (3, k)),
    "node_batch": lambda n, e, k: torch.randint(2, (n,)),
    "views": lambda n, e, k: {"node": torch.randn(n, 2), "hop_index": torch.randint(n, (2, k)), "name": str(k)},
    "levels": lambda n, e, k: [torch.randn(20 + k, 2), torch.randn(1, 3)],
    "node_words": lambda n, e, k: torch.eye(n, 12).to_sparse_coo(),
    "adj_2": lambda n, e, k: square(n),
}
CUSTOM = {
    "cluster": lambda n, e, k: torch.randint(2, (n + 20,)),
    "raw_index": lambda n, e, k: torch.randint(n, (2, k)),
    "image": lambda n, e, k: torch.randn(5, 5),
    "series": lambda n, e, k: torch.randn(4, 20 + k),
}


def random_graphs(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    custom = rng.random() < 0.5
    makers = {key: make for key, make in (ATTRIBUTES | (CUSTOM if custom else {})).items() if rng.random() < 0.5}
    if "far_edge_index" not in makers:
        makers.pop("far_edge_attr", None)
    graphs = []
    for _ in range(rng.choice([1, 1, 2, 5])):
        nodes, own = rng.randint(2, 8), rng.randint(1, 5)
        edges = rng.choice([0, *range(9, 16)])
        graph = (Custom if custom else Data)(edge_index=torch.randint(nodes, (2, edges)))
        graph.update({key: make(nodes, edges, own) for key, make in makers.items()})
        if "x" not in makers:
            graph.num_nodes = nodes
        if custom and seed % 2:
            graph.ring = torch.randn(16 + own, 2)
            graph.ring_index = torch.stack([torch.randint(nodes, (own,)), torch.randint(16, (own,))])
        graphs.append(graph)
    followed = ["x", "edge_index", "edge_attr", "sequence", "face", "far_edge_index", "ring"]
    return graphs, [key for key in followed if rng.random() < 0.4], rng


def assert_same(found, expected, where=""):
    if isinstance(expected, Data | dict):
        assert set(found.keys()) - {"num_nodes"} == set(expected.keys()) - {"num_nodes"}, where
        for key in set(expected.keys()) - {"num_nodes"}:
            assert_same(found[key], expected[key], key)
    elif isinstance(expected, list):
        for mine, theirs in zip(found, expected, strict=True):
            assert_same(mine, theirs, where)
    elif isinstance(expected, torch.Tensor):
        assert (found.layout, found.dtype) == (expected.layout, expected.dtype), where
        assert torch.equal(found.to_dense(), expected.to_dense()), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("seed", range(120))
def test_copies_with_deleted_edges_equal_pygs_batch(seed):
    graphs, follow_batch, rng = random_graphs(seed)
    ours = Graphs.from_data(Batch.from_data_list(graphs, follow_batch))
    order = [rng.randrange(len(graphs)) for _ in range(rng.randint(1, 6))]
    stack = ours.select(torch.tensor(order))
    keep = torch.rand(stack.num_edges) < 0.7
    expected = []
    for number, kept in zip(order, keep.split([graphs[i].num_edges for i in order]), strict=True):
        graph = graphs[number].clone()
        graph.edge_index = graph.edge_index[:, kept]
        graph.update({key: graph[key][kept] for key in ("edge_attr", "edge_cube") if key in graph})
        expected.append(graph)
    found = stack.with_edges(keep.nonzero().flatten()).to_data()
    assert_same(found, Batch.from_data_list(expected, follow_batch))
    assert (found.num_graphs, found.num_nodes) == (len(order), sum(graph.num_nodes for graph in expected))

    again = Graphs.from_data(found, edge_keys=[key for key in ("edge_attr", "edge_cube") if key in found])
    assert_same(again.concat([again]).to_data(), Batch.from_data_list(expected * 2, follow_batch))
    if not {"node_words", "adj_2"} & set(found.keys()):  # PyG cannot separate torch's sparse tensors
        assert_same(found[len(order) - 1], Batch.from_data_list(expected)[len(order) - 1])


def molecule(pairs):
    """With each edge's reverse, and each two edges that follow one another, as directed message passing has them."""
    edges = [edge for u, v in pairs for edge in ((u, v), (v, u))]
    angles = [(i, j) for i, (u, v) in enumerate(edges) for j, (w, z) in enumerate(edges) if v == w and u != z]
    return Custom(
        x=torch.ones(5, 1),
        edge_index=torch.tensor(edges).t(),
        reverse_edge=torch.arange(len(edges)) ^ 1,
        angle_index=torch.tensor(angles, dtype=torch.long).view(-1, 2).t(),
        first=torch.tensor([i for i, _ in angles], dtype=torch.long),
        second=torch.tensor([j for _, j in angles], dtype=torch.long),
        angle=torch.tensor([10.0 * edges[i][0] + edges[j][1] for i, j in angles]),
    )


def test_attributes_that_number_edges_follow_a_deletion():
    first, second = [(0, 1), (1, 2), (1, 3), (3, 4)], [(0, 1), (1, 2), (2, 3)]
    graphs = Graphs.from_data(Batch.from_data_list([molecule(first), molecule(second)]))
    found = graphs.with_edges(torch.tensor([0, 1, 4, 5, 6, 7, 10, 11, 12, 13])).to_data()
    assert_same(found, Batch.from_data_list([molecule([first[0], *first[2:]]), molecule(second[1:])]))
    found = graphs.with_edges(torch.arange(12)).to_data()  # the last edges of all
    assert_same(found, Batch.from_data_list([molecule(first), molecule(second[:2])]))
    with pytest.raises(ValueError, match="`reverse_edge` names an edge that a perturbation deletes"):
        graphs.with_edges(torch.arange(1, 14))


def test_attributes_that_number_nodes_follow_a_deletion():
    def graph(nodes, far, root):
        edges = {"edge_index": torch.tensor([[0], [1]]), "far_edge_index": torch.tensor(far).t()}
        return Data(torch.tensor(nodes).view(-1, 1), root_index=torch.tensor([root]), **edges)

    graphs = Graphs.from_data(Batch.from_data_list([graph([1, 2, 3, 4, 5], [(0, 4), (2, 3)], 4)] * 2))
    found = graphs.with_nodes(torch.tensor([1, 1, 0, 1, 1] * 2).bool()).to_data()
    assert_same(found, Batch.from_data_list([graph([1, 2, 4, 5], [(0, 3)], 3)] * 2))
    assert named_nodes(graphs).tolist() == [True, False, True, True, True] * 2


def test_a_batch_that_was_built_by_hand_or_changed_after_collation():
    graphs = [
        Data(torch.randn(n, 2), torch.randint(n, (2, 9)), far_edge_index=torch.randint(n, (2, n))) for n in (3, 4)
    ]
    expected = Batch.from_data_list(graphs[::-1])
    collated = Batch.from_data_list(graphs)
    by_hand = Data(**collated.to_dict())
    assert_same(Graphs.from_data(by_hand).select(torch.tensor([1, 0])).to_data(), expected)
    collated.far_edge_index = collated.far_edge_index[:, 1:]
    assert Graphs.from_data(collated).select(torch.tensor([0])).to_data().far_edge_index.size(1) == 2


def test_cropping_to_a_mask_follows_a_second_edge_set():
    data = node_graph(edges=30).update({"far_edge_index": node_graph(1, edges=20).edge_index})
    data.train_mask, conv = torch.arange(40) < 3, GCNConv(4, 4)

    def rows(d):
        return conv(conv(d.x, d.far_edge_index), d.edge_index)[d.train_mask]

    cropped = CropToMask("train_mask", num_hops=2)(data)
    assert cropped.num_nodes < 40
    torch.testing.assert_close(rows(cropped), rows(data))
