from itertools import combinations

import pytest
import torch
from support import reference
from support.graphs import graphs
from support.models import GraphNet

import lightning_gnnstab as gs
from lightning_gnnstab import explanation


def test_agreement_between_members():
    members, items = [GraphNet() for _ in range(3)], graphs(5)
    found = explanation.explanation_agreement(members, items, "saliency", top_k=3)
    for number, data in enumerate(items):
        chosen = []
        for member in members:
            mask = gs.explain(member, data, "saliency")
            chosen.append(reference.units(data, mask >= mask.sort().values[-6]))
        assert found.overlap[number] == pytest.approx(sum(len(a & b) for a, b in combinations(chosen, 2)) / 9)
        assert found.chance[number] == pytest.approx(3 / len(reference.units(data)))
        assert found.scores[2, number] == pytest.approx(
            float(gs.score_explanations(member, data, mask, top_k=3).score), abs=1e-6
        )


def test_agreement_and_the_table_leave_out_the_same_unmarked_graphs():
    members, items = [GraphNet(), GraphNet()], graphs(9, nodes=8, edges=14)
    for item in items[::3]:
        item.edge_truth[:] = False
    found = explanation.explanation_agreement(members, items, top_k="truth")
    table = gs.compare_explainers(members[0], items, ["saliency"], top_k="truth")
    assert found.ids.tolist() == table.ids.tolist() == [1, 2, 4, 5, 7, 8]
    torch.testing.assert_close(found.lifts[0], table.lifts["saliency"]["simoar"])


@pytest.mark.parametrize(
    "use",
    [
        gs.EnsembleModule.from_members,
        lambda members: gs.analyze_stability(members, graphs(2)),
        lambda members: explanation.explanation_agreement(members, graphs(2)),
    ],
)
def test_one_model_is_no_ensemble(use):
    with pytest.raises(ValueError, match="At least two members"):
        use([GraphNet()])
    with pytest.raises(TypeError, match="got one GraphNet"):
        use(GraphNet())
