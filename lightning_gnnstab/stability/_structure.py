"""Graph statistics of items, and groups of items by them."""

import networkx as nx
import numpy as np
import torch
from scipy.sparse import csr_array, triu
from torch import Tensor

from ..numerics import split_by_cost

_PATHS_AT_ONCE = 2**23


def node_statistics(edge_index: Tensor, num_nodes: int, nodes: Tensor) -> dict[str, Tensor]:
    """PageRank on the directed graph; the others on the undirected graph without self-loops.

    NetworkX's clustering and core numbers take time quadratic in a hub's degree, so they are computed here.
    """
    simple = _simple_graph(edge_index, num_nodes)
    degree = np.diff(simple.indptr).astype(np.int64)
    statistics = {
        "pagerank": _pagerank(edge_index, num_nodes),
        "degree": degree,
        "clustering": 2 * _triangles(simple, degree) / np.maximum(degree * (degree - 1), 1),
        "k_core": _core_numbers(simple, degree),
    }
    return {name: torch.tensor(values, dtype=torch.float64)[nodes] for name, values in statistics.items()}


def _simple_graph(edge_index: Tensor, num_nodes: int) -> csr_array:
    edges = edge_index[:, edge_index[0] != edge_index[1]]
    rows, columns = torch.cat([edges, edges.flip(0)], 1).numpy()
    return csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape=(num_nodes, num_nodes))


def _pagerank(edge_index: Tensor, num_nodes: int) -> list[float]:
    directed = nx.empty_graph(num_nodes, nx.DiGraph)
    directed.add_edges_from(edge_index.t().tolist())
    return list(nx.pagerank(directed, alpha=0.85, tol=1e-12, max_iter=1000).values())


def _triangles(simple: csr_array, degree: np.ndarray) -> np.ndarray:
    """How many each node is in. Edges point to the end of higher degree, so few paths leave a hub."""
    order = degree.argsort(kind="stable")
    up = triu(simple[order][:, order], format="csr").astype(np.int64)
    down, fan_out = up.T.tocsr(), np.diff(up.indptr)
    counts = np.zeros(len(order), dtype=np.int64)
    for rows in split_by_cost(torch.from_numpy((up + down) @ fan_out), _PATHS_AT_ONCE):
        edges = up[rows]
        lowest_to_highest, middle_to_highest = (edges @ up) * edges, (down[rows] @ up) * edges
        counts[rows] += (lowest_to_highest + middle_to_highest).sum(1)
        counts += lowest_to_highest.sum(0)
    return counts[order.argsort()]


def _core_numbers(simple: csr_array, degree: np.ndarray) -> list[int]:
    """Remove nodes by rising degree. The degree that a node has left at its removal is its core number."""
    starts, left = simple.indptr.tolist(), degree.tolist()
    by_degree: list[list[int]] = [[] for _ in range(max(left) + 1)]
    for node, count in enumerate(left):
        by_degree[count].append(node)
    for core, waiting in enumerate(by_degree):
        while waiting:
            node = waiting.pop()
            if left[node] < core:  # it was listed again further down, and removed there
                continue
            for neighbour in simple.indices[starts[node] : starts[node + 1]].tolist():
                if left[neighbour] > core:
                    left[neighbour] -= 1
                    by_degree[left[neighbour]].append(neighbour)
    return left
