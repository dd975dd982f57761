"""Graph statistics of items, and groups of items by them."""

import networkx as nx
import torch
from torch import Tensor


def node_statistics(edge_index: Tensor, num_nodes: int, nodes: Tensor) -> dict[str, Tensor]:
    """PageRank on the directed graph; the others on the undirected graph without self-loops."""
    directed = nx.DiGraph()
    directed.add_nodes_from(range(num_nodes))
    directed.add_edges_from(edge_index.t().tolist())
    simple = nx.Graph(directed)
    simple.remove_edges_from(list(nx.selfloop_edges(simple)))
    wanted = nodes.tolist()
    statistics = {
        "pagerank": nx.pagerank(directed, alpha=0.85, tol=1e-12, max_iter=1000),
        "degree": simple.degree,
        "clustering": nx.clustering(simple, wanted),
        "k_core": nx.core_number(simple),
    }
    return {name: torch.tensor([of[n] for n in wanted], dtype=torch.float64) for name, of in statistics.items()}


def quantile_groups(values: Tensor, count: int) -> Tensor:
    """The group of each value, from 0 up. Equal values stay together, so ties give fewer groups."""
    values = values.float()  # values that differ by rounding alone are ties
    ends = (torch.arange(1, count) * len(values) + count - 1) // count  # rounded up
    cuts = values.sort().values[ends - 1]
    return torch.searchsorted(cuts, values).unique(return_inverse=True)[1]
