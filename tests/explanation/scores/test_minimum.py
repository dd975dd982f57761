import math
from itertools import combinations

import pytest
import torch
from support import reference
from support.graphs import graph, graphs
from support.models import GraphNet
from torch_geometric.data import Batch

from lightning_gnnstab import explanation


def fewest_changes(model, data, insertions):
    kept, present = reference.units(data, data.edge_truth), reference.units(data)
    ends, label = {node for unit in kept for node in unit}, reference.probabilities(model, data).argmax()
    free = sorted(present - kept)
    if insertions:
        free += [p for p in combinations(range(data.num_nodes), 2) if p not in present and not set(p) <= ends]
    for size in range(1, len(free) + 1):
        for chosen in map(set, combinations(free, size)):
            if (
                reference.probabilities(model, reference.changed(data, chosen & present, chosen - present)).argmax()
                != label
            ):
                return size
    return math.inf


@pytest.mark.parametrize("insertions", [False, True])
def test_minimum_perturbation_equals_brute_force(insertions):
    model, items = GraphNet(), [*graphs(14, nodes=5, edges=7), graph(0, nodes=3, edges=0)]
    batch, options = (
        Batch.from_data_list(items),
        {"insertions": True, "edge_fill": {"edge_attr": 0}} if insertions else {},
    )
    expected = torch.tensor([fewest_changes(model, item, insertions) for item in items])
    assert len(expected.unique()) >= 3
    found = explanation.minimum_perturbation(model, batch, batch.edge_truth, budget=1024, **options)
    assert torch.equal(found.changes, expected) and torch.equal(found.lower_bound, expected)
    assert found.status == ["exact" if value < math.inf else "no flip found" for value in expected]
    greedy = explanation.minimum_perturbation(model, batch, batch.edge_truth, budget=0, **options)
    assert ((greedy.lower_bound <= expected) & (expected <= greedy.changes)).all()
    assert "upper bound" in greedy.status
    assert all(greedy.changes[i] == expected[i] for i, status in enumerate(greedy.status) if status == "exact")


def test_scores_on_all_pairs_refuse_large_graphs():
    data = graph(0, nodes=1001, edges=5)
    with pytest.raises(ValueError, match="limited to 1000 nodes"):
        explanation.minimum_perturbation(GraphNet(), data, data.edge_truth, insertions=True)
