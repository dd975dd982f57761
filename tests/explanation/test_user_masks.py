import pytest
import torch
from support.graphs import batch_of, graphs
from support.models import GraphNet

import lightning_gnnstab as gs


@pytest.mark.parametrize(
    ("shape", "remedy"),
    [
        (lambda n, e: (n, 4), "mask of nodes or their features"),
        (lambda n, e: (n,), "mask of nodes or their features"),
        (lambda n, e: (e + n,), r"self-loop for each.*mask\[:30\]"),
        (lambda n, e: (e + n, 8), "self-loop for each"),
        (lambda n, e: (e, 8), r"mask.mean\(1\)"),
        (lambda n, e: (e // 2,), "both directions of an edge"),
    ],
)
def test_a_mask_of_something_else_gets_its_remedy(shape, remedy):
    batch = batch_of(2)
    with pytest.raises(ValueError, match=remedy):
        gs.score_explanations(GraphNet(), batch, torch.rand(shape(batch.num_nodes, batch.num_edges)))


def test_one_column_is_a_mask():
    model, batch = GraphNet(), batch_of(2)
    mask = torch.rand(batch.num_edges)
    assert torch.equal(*(gs.score_explanations(model, batch, each).score for each in (mask, mask.unsqueeze(1))))


def test_a_mistyped_truth_key_is_named():
    with pytest.warns(UserWarning, match="`truth_key`.*'edge_thruth'.*'edge_truth'"):
        table = gs.compare_explainers(GraphNet(), graphs(2), ["saliency"], truth_key="edge_thruth")
    assert "recall" not in table.scores
