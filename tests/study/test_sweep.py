from functools import partial

import pytest
import torch
from support.graphs import graphs, node_graph
from support.models import GraphNet, make_trainer
from support.sweeps import sample_of

import lightning_gnnstab as gs
from lightning_gnnstab import study, zoo


def test_a_sweep_equals_ensembles_trained_by_hand():
    def data(num_graphs=30):
        return zoo.GraphDataModule(graphs(num_graphs))

    settings = [{"lr": 0.1}, {"lr": 0.01, "num_graphs": 80}]
    swept = study.sweep(GraphNet, data, "lr", settings, num_members=3, max_epochs=2, progress=False, accelerator="cpu")
    ensemble = gs.EnsembleModule(partial(GraphNet, lr=0.01), 3)
    make_trainer().fit(ensemble, data(80))
    expected = gs.analyze_stability(ensemble, data(80).test).summary
    assert [point.label for point in swept.points] == ["0.1", "0.01, num_graphs=80"]
    assert swept.points[1].estimates["mae"] == expected["mae"]
    assert swept.points[1].estimates["error_rate"].mean == 1 - expected["accuracy"].mean
    with pytest.raises(ValueError, match="Cannot sweep 'width'"):
        study.sweep(GraphNet, data, "width")


@pytest.mark.parametrize("name", sample_of(study.PAPER_SWEEPS, ["combination"]))
def test_the_papers_sweeps_fit_its_models(name):
    def data(train_share=0.3):
        graph = node_graph()
        graph.train_mask = torch.arange(40) < 1 + 40 * train_share
        return zoo.NodeDataModule(graph)

    swept = study.sweep(partial(zoo.GAT, 4, 3), data, name, num_members=2, max_epochs=2, progress=False)
    assert len({point.estimates["mae"].mean for point in swept.points}) > 1


def test_the_error_rates_interval_mirrors_the_accuracys(result):
    for point in result.sweeps[0].points:
        error, right = point.estimates["error_rate"], point.estimates["accuracy"]
        assert (error.low, error.high) == (1 - right.high, 1 - right.low)
    assert any(
        point.estimates["error_rate"].low < point.estimates["error_rate"].high for point in result.sweeps[0].points
    )
