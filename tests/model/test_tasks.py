"""Naming the task, telling it from the labels, and the decisions that explanations follow."""

import math

import pytest
import torch
from support import reference
from support.graphs import batch_of, graphs, node_graph
from support.models import GraphNet
from support.predictions import predict
from torch import nn
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab import explanation


def read(out, y, data=None, **options):
    data = batch_of(len(out)) if data is None else data
    data.y = y
    return predict(gs.ModelAdapter(forward=lambda module, data: out, **options), nn.Identity(), data, "val")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "regress"}, "`task` must be one of"),
        ({"task": "regression", "threshold": 0.2}, "`threshold` belongs to classification"),
        ({"tolerance": 1.0, "top_k": 3}, "`top_k` belongs to ranking"),
        ({"task": "regression", "output": "probs"}, "does not fit regression"),
        ({"threshold": [0.2, 2]}, "probability from 0 to 1"),
        ({"tolerance": math.nan}, "`tolerance`"),
        ({"output_index": -1}, "`output_index`"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gs.ModelAdapter(**options)


@pytest.mark.parametrize(
    ("columns", "y", "options", "message"),
    [
        (1, torch.tensor([0, 1, -1, 1]), {}, "ignore_index=-1.*task='regression'"),
        (3, torch.tensor([0, 1, 2, 1]), {"threshold": 0.2}, "two classes"),
        (3, torch.ones(4, 3), {"threshold": [0.2, 0.3]}, "2 values for 3"),
        (3, torch.ones(4, 3), {"output_index": 3}, "the output has 3"),
        (3, torch.ones(4, 2), {"output_index": 2}, "`y` has 2 columns"),
        (1, torch.randn(4, 3), {"task": "regression"}, "does not fit"),
        (2, None, {"task": "ranking"}, "one score for each item"),
        (1, None, {"query": "user"}, "`query` names 'user'"),
        (1, None, {"query": "x"}, "must hold integers"),
    ],
)
def test_outputs_and_labels_that_do_not_fit_are_refused(columns, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(torch.randn(4, columns), y, **options)


def test_the_default_ignore_index_is_a_value_in_regression_alone():
    out, y = torch.randn(3, 1), torch.tensor([0.5, -100, 2])
    with pytest.warns(UserWarning, match="holds -100, which regression takes as a value"):
        assert read(out, y).rows.tolist() == [0, 1, 2]
    assert read(out, y, task="ranking").rows.tolist() == [0, 2]


def test_one_hot_labels_under_a_threshold():
    found = read(torch.randn(3, 2), torch.eye(2)[[1, 0, 1]], threshold=0.2, multilabel=False)
    assert found.labels.flatten().tolist() == [1, 0, 1]


def test_nodes_are_ranked_within_their_graph():
    data = Batch.from_data_list([node_graph(0), node_graph(1)])
    found = read(torch.randn(80), None, data, task="ranking")
    assert torch.equal(found.queries, data.batch[data.val_mask]) and not found.queries_are_shared


def test_explanations_follow_the_thresholded_class():
    model, items = GraphNet(2).eval(), [item.update({"y": item.y % 2}) for item in graphs(6)]
    batch = Batch.from_data_list(items)
    probs = torch.stack([reference.probabilities(model, item) for item in items])
    threshold = float(probs[:, 1].sort().values[[0, 1] if probs[:, 1].median() < 0.5 else [4, 5]].mean())
    classes, adapter = (probs[:, 1] >= threshold).long(), gs.ModelAdapter(threshold=threshold)
    assert not torch.equal(classes, probs.argmax(1))
    everything = torch.ones_like(batch.edge_truth)
    found = explanation.removal_score(model, batch, everything, adapter=adapter)
    torch.testing.assert_close(found, probs[range(6), classes])

    labelled = batch.clone().update({"y": classes})
    torch.testing.assert_close(
        gs.explain(model, batch, "saliency", adapter=adapter), gs.explain(model, labelled, "saliency", target="label")
    )

    def flips_at_once(item, chosen):
        changed = (reference.changed(item, {unit}) for unit in reference.units(item))
        return any((reference.probabilities(model, each)[1] >= threshold) != chosen for each in changed)

    fewest = explanation.minimum_perturbation(model, batch, ~everything, budget=12, max_steps=0, adapter=adapter)
    assert (fewest.changes == 1).tolist() == list(map(flips_at_once, items, classes))
