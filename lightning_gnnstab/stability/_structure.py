"""Graph statistics of items, and groups of items by them."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..numerics import split_by_cost

_PATHS_AT_ONCE = 2**23
_DAMPING, _TOLERANCE, _MOST_ROUNDS = 0.85, 1e-12, 1000


def node_statistics(edge_index: Tensor, num_nodes: int, nodes: Tensor) -> dict[str, Tensor]:
    """PageRank on the directed graph; the others on the undirected graph without self-loops.

    They equal NetworkX's, which takes minutes for millions of edges, and time quadratic in a hub's degree.
    """
    small = np.int32 if max(num_nodes, 2 * edge_index.size(1)) < 2**31 else np.int64
    sources, destinations = edge_index.numpy().astype(small)
    incoming = csr_array((np.ones(len(sources), dtype=bool), (destinations, sources)), shape=(num_nodes, num_nodes))
    simple = incoming + incoming.T
    if (sources == destinations).any():
        simple.data &= simple.indices != _row_of_entries(simple)
        simple.eliminate_zeros()
    degree = np.diff(simple.indptr).astype(np.int64)
    statistics = {
        "pagerank": _pagerank(incoming),
        "degree": degree,
        "clustering": 2 * _triangles(simple, degree) / np.maximum(degree * (degree - 1), 1),
        "k_core": _core_numbers(simple, degree),
    }
    return {name: torch.tensor(values, dtype=torch.float64)[nodes] for name, values in statistics.items()}


def _row_of_entries(matrix: csr_array) -> np.ndarray:
    return np.arange(matrix.shape[0], dtype=matrix.indices.dtype).repeat(np.diff(matrix.indptr))


def _pagerank(incoming: csr_array) -> np.ndarray:
    """A node without outgoing edges hands its rank to all."""
    size = incoming.shape[0]
    out_degree = np.bincount(incoming.indices, minlength=size)
    walk = csr_array((1 / out_degree[incoming.indices], incoming.indices, incoming.indptr), shape=incoming.shape)
    rank, dead_ends = np.full(size, 1 / size), np.flatnonzero(out_degree == 0)
    for _ in range(_MOST_ROUNDS):
        rank, earlier = _DAMPING * (walk @ rank + rank[dead_ends].sum() / size) + (1 - _DAMPING) / size, rank
        if np.abs(rank - earlier).sum() < size * _TOLERANCE:
            break
    return rank


def _triangles(simple: csr_array, degree: np.ndarray) -> np.ndarray:
    """How many each node is in. Edges point to the end of higher degree, so few paths leave a hub."""
    place = degree.argsort(kind="stable").argsort().astype(simple.indices.dtype)
    is_up = (place.repeat(degree) < place[simple.indices]).astype(np.int32)
    up = csr_array((is_up, simple.indices, simple.indptr), shape=simple.shape, copy=True)
    up.eliminate_zeros()
    counts = np.zeros(len(degree), dtype=np.int64)
    for rows in split_by_cost(torch.from_numpy(up @ np.diff(up.indptr).astype(np.int64)), _PATHS_AT_ONCE):
        edges = up[rows]
        lowest_to_highest = (edges @ up) * edges
        counts[rows] += lowest_to_highest.sum(1)
        counts += lowest_to_highest.sum(0)
        is_lowest = np.diff(lowest_to_highest.indptr) > 0  # only the edges that close a triangle are walked again
        closing = lowest_to_highest[is_lowest].astype(bool).astype(np.int32)
        middle_to_highest = edges[is_lowest].T.tocsr() @ closing
        middles = np.flatnonzero(np.diff(middle_to_highest.indptr))
        counts[middles] += (middle_to_highest[middles] * up[middles]).sum(1)
    return counts


def _core_numbers(simple: csr_array, degree: np.ndarray) -> np.ndarray:
    """Remove nodes by rising degree, all that are due at once. The level at its removal is a node's core number."""
    left, cores, alive = degree.copy(), np.full(len(degree), -1), np.arange(len(degree))
    while len(alive):
        level = left[alive].min()
        due = alive[left[alive] == level]
        while len(due):
            cores[due], sizes = level, degree[due]
            ends = sizes.cumsum()
            neighbours = simple.indices[np.arange(ends[-1]) + (simple.indptr[due] - ends + sizes).repeat(sizes)]
            neighbours = neighbours[cores[neighbours] < 0]
            np.subtract.at(left, neighbours, 1)
            due = np.unique(neighbours[left[neighbours] <= level])
        alive = alive[cores[alive] < 0]
    return cores
