import pytest
from support import reference
from support.models import CountingTruth
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo


def recovered(generator):
    """How many other edges of a graph come back in a fill, which must keep the explanation and the size."""
    fills = []

    def forward(module, data):
        fills[:] = max(data.to_data_list(), fills, key=len)  # the other calls check a few copies
        return module(data)

    adapter, shares = gs.ModelAdapter(forward=forward), []
    for data in (Batch.from_data_list([item]) for item in zoo.tr3(12, seed=1)):
        fills.clear()
        score = explanation.generative_score(CountingTruth(), data, data.edge_truth, generator, adapter=adapter)
        assert float(score) == pytest.approx(float(CountingTruth()(data).softmax(1)[0, 0]))
        for fill in fills:
            assert reference.units(data, data.edge_truth) <= reference.units(fill) and fill.is_undirected()
            assert fill.num_edges == data.num_edges
            shares.append(len(reference.units(fill) & reference.units(data, ~data.edge_truth)))
    return sum(shares) / len(shares)


def test_fills_keep_the_explanation_and_the_size():
    assert recovered(explanation.fit_generator(zoo.tr3(32), epochs=1)) > 0


@pytest.mark.sweep
def test_the_generator_learns():
    untrained, trained = (explanation.fit_generator(zoo.tr3(96), epochs=epochs) for epochs in (1, 150))
    assert recovered(trained) > 1.4 * recovered(untrained)
