import networkx as nx
import pytest
import torch
from scipy.sparse import csr_array
from support.sweeps import crossed

from lightning_gnnstab.stability import _structure

GRAPHS = {
    "no edges": nx.empty_graph(3),
    "star": nx.star_graph(30),
    "wheel": nx.wheel_graph(30),
    "hubs": nx.complete_multipartite_graph(1, 2, 30),
    "clique with a tail": nx.lollipop_graph(8, 9),
    "power law": nx.powerlaw_cluster_graph(150, 3, 0.6, seed=0),
    **{f"directed {seed}": nx.gnm_random_graph(40, 30 * seed, seed, directed=True) for seed in range(1, 7)},
}


def edges_of(graph):
    return torch.tensor(list(graph.edges), dtype=torch.long).view(-1, 2).t()


@pytest.mark.parametrize(("name", "at_once"), crossed(GRAPHS, [7, 10**6]))
def test_node_statistics_equal_networkxs(name, at_once, monkeypatch):
    monkeypatch.setattr(_structure, "_PATHS_AT_ONCE", at_once)
    size, edges, simple = len(GRAPHS[name]), edges_of(GRAPHS[name]), nx.Graph(GRAPHS[name])
    edges = torch.cat([edges, edges[:, ::3], torch.tensor([[0, 2], [0, 2]])], 1)  # repeats and self-loops
    directed = nx.DiGraph(edges.t().tolist())
    directed.add_nodes_from(range(size))
    nodes = torch.randint(size, (2 * size,))
    expected = {
        "pagerank": nx.pagerank(directed, tol=1e-13, max_iter=1000),
        "degree": simple.degree,
        "clustering": nx.clustering(simple),
        "k_core": nx.core_number(simple),
    }
    found = _structure.node_statistics(edges, size, nodes)
    for statistic, values in expected.items():
        assert found[statistic].tolist() == pytest.approx([values[node] for node in nodes.tolist()], abs=1e-9)


@pytest.mark.parametrize("hub_first", [True, False])
def test_the_paths_that_are_walked_grow_linearly_with_a_hubs_degree(hub_first, monkeypatch):
    product, sizes = csr_array.__matmul__, []

    def counted(first, second):
        result = product(first, second)
        sizes.append(result.size)
        return result

    def work(size):
        sizes.clear()
        edges = edges_of(nx.wheel_graph(size))
        _structure.node_statistics(edges if hub_first else (edges + size // 2) % size, size, torch.arange(size))
        return sum(sizes)

    monkeypatch.setattr(csr_array, "__matmul__", counted)
    assert 0 < work(2000) < 5 * work(500)
