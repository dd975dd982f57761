import pytest
from support.graphs import node_graph
from support.models import NodeNet

import lightning_gnnstab as gs
from lightning_gnnstab import study


def test_node_ids_mean_the_same_in_both_halves():
    members, items = [NodeNet(), NodeNet()], [node_graph(seed, nodes=9, edges=12) for seed in range(9)]
    result = study.examine(members, items, explainers=["saliency"], max_explanations=4)
    for node, score in zip(result.agreement.ids.tolist(), result.agreement.scores[0].tolist(), strict=True):
        data = items[node // 9]
        mask = gs.explain(members[0], data, "saliency", index=node % 9)
        assert node in result.stability.ids
        assert score == pytest.approx(
            float(gs.score_explanations(members[0], data, mask, index=node % 9).score), abs=1e-6
        )
