import pytest
import torch
from support import reference
from support.models import CountingTruth

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo


@pytest.mark.parametrize("connected", [False, True])
def test_the_ladder(connected):
    items = [item for item in zoo.tr3(60) if item.y == 0]  # five true edges
    ladder = explanation.recall_ladder(CountingTruth(), items, scores=["simoar", "recall"], connected=connected)
    assert [estimate.mean for estimate in ladder["recall"].values()] == pytest.approx(list(ladder["recall"]))
    means = [estimate.mean for estimate in ladder["simoar"].values()]
    assert means == sorted(set(means)) and means[-1] == pytest.approx(0, abs=1e-6)


def test_connected_fakes_are_connected():
    import networkx as nx

    from lightning_gnnstab.explanation.comparison._consistency import FakeExplainer

    def connected(share, flag):
        masks = [(g, gs.explain(zoo.GIN(1, 3), g, FakeExplainer(share, flag, "edge_truth"))) for g in zoo.ba3(9)]
        return all(nx.is_connected(nx.Graph(list(reference.units(g, mask)))) for g, mask in masks)

    assert connected(0.0, True) and not connected(0.0, False)


def test_rank_consistency_is_kendalls():
    from scipy.stats import kendalltau

    values = {
        str(i): {"simoar": torch.rand(1), "fidelity_minus": torch.rand(1), "recall": torch.rand(1)} for i in range(6)
    }
    table = explanation.ExplainerTable(values, values, torch.arange(1), "graph", {})
    for score, sign in (("simoar", 1), ("fidelity_minus", -1)):
        tau = kendalltau(*([float(row[key]) for row in values.values()] for key in (score, "recall"))).statistic
        assert explanation.rank_consistency(table, score) == pytest.approx((sign * tau + 1) / 2)
