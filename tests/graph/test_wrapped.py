"""Data sets whose items are tuples or dicts, against the same graphs with their labels inside."""

from typing import NamedTuple

import pytest
import torch
from support.graphs import graphs
from support.models import Curves, GraphNet, make_trainer
from support.vgae import short_vgae
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab.graph import graph_in, parts_of


class Sample(NamedTuple):
    label: int
    graph: Data


def bare(graph):
    return Data(graph.x, graph.edge_index)


FORMS = {
    "pair": (lambda g, n: (bare(g), int(g.y)), 1, {}),
    "label first": (lambda g, n: Sample(int(g.y), bare(g)), 0, {}),
    "dict": (lambda g, n: {"graph": bare(g), "label": int(g.y), "id": n, "name": str(n)}, "label", {}),
    "with a weight": (lambda g, n: (bare(g), 0.5, int(g.y)), 2, {}),
    "with an id": (lambda g, n: (bare(g), int(g.y), n), 1, {"target": 1}),
    "called by hand": (
        lambda g, n: (bare(g), int(g.y)),
        1,
        {"forward": lambda m, b: m(b[0].x, b[0].edge_index, b[0].batch)},
    ),
}


class Unpacking(GraphNet):
    def __init__(self, label=None):
        super().__init__()
        self.label = label

    def training_step(self, batch, batch_idx):
        data = graph_in(batch)
        y = data.y if self.label is None else parts_of(batch)[self.label]
        return torch.nn.functional.cross_entropy(self(data.x, data.edge_index, data.batch), y)

    def validation_step(self, batch, batch_idx):
        pass


@short_vgae()
def logged(items, label, adapter):
    curves, loader = Curves(), DataLoader(items, 4)
    callbacks = [
        gs.ChurnCallback(adapter=adapter),
        gs.DisagreementCallback(adapter=adapter),
        gs.OARCallback(adapter=adapter),
    ]
    ensemble = gs.EnsembleModule(lambda: Unpacking(label), 2)
    make_trainer(*callbacks, curves, max_epochs=1).fit(ensemble, loader, loader)
    result = gs.analyze_stability(ensemble, items, adapter=adapter)
    table = gs.compare_explainers(
        ensemble.members[0], loader, ["saliency"], adapter=adapter, target="label", num_random=1
    )
    statistics = {name: float(values.sum()) for name, values in result.statistics.items()}
    return (
        curves.rows[0]
        | result.cka
        | statistics
        | {"accuracy": result.summary["accuracy"].mean, "table": table.estimate("saliency", "simoar").mean}
    )


@pytest.fixture(scope="module")
def expected():
    return logged([bare(graph).update({"y": graph.y}) for graph in graphs(9)], None, None)


@pytest.mark.parametrize("form", FORMS)
def test_the_numbers_are_those_of_plain_graphs(form, expected):
    wrap, label, adapter = FORMS[form]
    found = logged([wrap(graph, number) for number, graph in enumerate(graphs(9))], label, gs.ModelAdapter(**adapter))
    assert (
        found == pytest.approx(expected, abs=1e-6, nan_ok=True) and "val/negative_flips" in found and "first" in found
    )


class Twin(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = GraphNet()

    def forward(self, left, right):
        return self.net(left.x, left.edge_index, left.batch) - self.net(right.x, right.edge_index, right.batch)


def test_pairs_of_graphs_are_measured_but_not_explained():
    items, members = (
        [(bare(a), bare(b), int(a.y)) for a, b in zip(graphs(6), graphs(6, 9), strict=True)],
        [Twin(), Twin()],
    )
    left, right, labels = batch = next(iter(DataLoader(items, 6)))
    result = gs.analyze_stability(members, items)
    torch.testing.assert_close(result.probs[1], members[1].eval()(left, right).softmax(1))
    assert torch.equal(result.target, labels)
    with pytest.raises(NotImplementedError, match="pairs of graphs"):
        gs.explain(members[0], batch, "saliency")


def test_labels_that_could_be_either_are_not_guessed():
    members = [GraphNet(), GraphNet()]
    with pytest.raises(ValueError, match=r"positions \[1, 2\].*target=2"):
        gs.analyze_stability(members, [(bare(graph), 0, 1) for graph in graphs(3)])
    with pytest.warns(UserWarning, match="graph's `y`.*target=1"):
        gs.analyze_stability(members, [(graph, 0) for graph in graphs(3)])
    found = gs.analyze_stability(members, [(graph, 2) for graph in graphs(3)], adapter=gs.ModelAdapter(target=1))
    assert found.target.tolist() == [2, 2, 2]
