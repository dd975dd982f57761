"""Generated graphs whose class is a motif. ``edge_truth`` marks it, and every node feature is 1."""

import random
from itertools import combinations

import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from .._checks import check_count

Edges = list[tuple[int, int]]

_CYCLE: Edges = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)]
_HOUSE: Edges = [*_CYCLE, (1, 4)]
_CRANE: Edges = [(0, 1), (0, 3), (1, 2), (1, 4), (2, 3), (3, 4)]
_GRID: Edges = [(i, i + 1) for i in range(9) if i % 3 < 2] + [(i, i + 3) for i in range(6)]
_TR3_NOISE = 0.944  # the share of the published graphs that have a noise edge


def _size(edges: Edges) -> int:
    return max(map(max, edges)) + 1


def _graph(base: Edges, motif: Edges, label: int, rng: random.Random, noise: int, to_motif: bool) -> Data:
    """The base, a bridge, and ``noise`` random edges from the base, which may reach the motif if ``to_motif``."""
    start = _size(base)
    outside = [*base, (rng.randrange(start), start)]
    pairs = combinations(range(start + _size(motif) * to_motif), 2)
    outside += rng.sample(sorted({pair for pair in pairs if pair[0] < start} - set(outside)), noise)
    edges = torch.tensor(outside + [(start + u, start + v) for u, v in motif]).t()
    edge_index, truth = to_undirected(edges, (torch.arange(edges.size(1)) >= len(outside)).long())
    x = torch.ones(start + _size(motif), 1)
    return Data(x=x, edge_index=edge_index, edge_truth=truth.bool(), y=torch.tensor([label]))


def tr3(num_graphs: int = 3000, seed: int = 0) -> list[Data]:
    """Trees of height 2 with a cycle (class 0), a house (1) or a crane (2), after Wu et al. 2022.

    Args:
        num_graphs: How many to generate. The classes take turns.
        seed: The same seed gives the same graphs.

    Returns:
        Graphs with ``x`` of ones, ``[nodes, 1]``, the class in ``y``, and the motif's edges in ``edge_truth``.
    """
    check_count("num_graphs", num_graphs)
    rng, graphs = random.Random(seed), []
    for label in (index % 3 for index in range(num_graphs)):
        branching = rng.choice([2, 3])
        tree = [((child - 1) // branching, child) for child in range(1, 1 + branching + branching**2)]
        noise = int(rng.random() < _TR3_NOISE)
        graphs.append(_graph(tree, [_CYCLE, _HOUSE, _CRANE][label], label, rng, noise, to_motif=True))
    return graphs


def ba3(num_graphs: int = 3000, seed: int = 0) -> list[Data]:
    """Barabási-Albert trees with a house (class 0), a 3 x 3 grid (1) or a five-cycle (2).

    Every graph has 20 to 30 nodes and three or four edges more than nodes, whatever its class: the base
    makes up the nodes, and noise edges inside it the edges.

    Args:
        num_graphs: How many to generate. The classes take turns.
        seed: The same seed gives the same graphs.

    Returns:
        Graphs with ``x`` of ones, ``[nodes, 1]``, the class in ``y``, and the motif's edges in ``edge_truth``.

    Example:
        >>> [int(graph.edge_truth.sum()) // 2 for graph in ba3(3)]
        [6, 12, 5]
    """
    check_count("num_graphs", num_graphs)
    rng, graphs = random.Random(seed), []
    for label in (index % 3 for index in range(num_graphs)):
        motif = [_HOUSE, _GRID, _CYCLE][label]
        tree = [(0, 1)]
        for node in range(2, rng.randint(20, 30) - _size(motif)):
            tree.append((rng.choice(rng.choice(tree)), node))  # a random edge's end: in proportion to degree
        noise = rng.randint(3, 4) - (len(motif) - _size(motif))
        graphs.append(_graph(tree, motif, label, rng, noise, to_motif=False))
    return graphs
