import pytest
import torch
from support import reference
from support.graphs import graphs, node_graph
from support.models import CountingTruth, GraphNet, NodeNet
from torch_geometric.data import Batch, Data
from torch_geometric.utils import k_hop_subgraph

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo


@pytest.mark.parametrize("score", ["simoar", "removal", "fidelity_minus"])
def test_lift(score):
    batch = Batch.from_data_list(zoo.tr3(90))
    good = explanation.lift(CountingTruth(), batch, batch.edge_truth, score)
    assert 0 < good.estimate.low < good.estimate.mean == pytest.approx(float(good.values.mean()))
    assert explanation.ExplanationMetric(score, lift=True)(CountingTruth(), batch, batch.edge_truth) == pytest.approx(
        good.estimate.mean
    )
    useless = explanation.lift(CountingTruth(), batch, gs.explain(CountingTruth(), batch, "random"), score).estimate
    assert useless.low < 0 < useless.high


def test_the_table_holds_the_scores_of_each_explainer():
    model, items = GraphNet(), graphs(30)
    table = gs.compare_explainers(model, items, ["saliency", "gradcam"], max_explanations=12, ratio=0.2)
    batch = Batch.from_data_list([items[i] for i in table.ids])
    mask = gs.explain(model, batch, "gradcam")
    torch.testing.assert_close(
        table.values["gradcam"]["simoar"], gs.score_explanations(model, batch, mask, ratio=0.2).score
    )
    torch.testing.assert_close(
        table.lifts["gradcam"]["fidelity_minus"], explanation.lift(model, batch, mask, "fidelity_minus").values
    )
    assert list(table.values) == ["saliency", "gradcam", "random"] and "recall" in table.scores
    by_move = table.ids[table.values["gradcam"]["simoar"].abs().argsort(descending=True)].tolist()
    assert [drawing.id for drawing in table.drawings["gradcam"]] == by_move[:2] + by_move[-2:]
    assert f"{table.estimate('random', 'simoar').mean:.3f}" in str(table).splitlines()[3]


def test_an_explanation_that_covers_its_graph_is_not_drawn_as_the_best():
    def all_of_the_first(model, batch):
        return (batch.batch[batch.edge_index[0]] == 0) | (batch.edge_attr[:, 0] > 0.5)

    table = gs.compare_explainers(GraphNet(), graphs(4), [all_of_the_first], scores=["simoar"], num_random=1)
    assert table.values["all_of_the_first"]["simoar"][0] == 0
    assert sorted(drawing.id for drawing in table.drawings["all_of_the_first"]) == [1, 2, 3]


def test_drawings_show_the_graph_or_the_field_with_its_explanation():
    def chosen(model, batch):
        return batch.edge_attr[:, 0] > 1

    def edges(drawing, flags=slice(None)):
        return set(map(tuple, drawing.edges[:, flags].t().tolist()))

    items = graphs(9)
    drawings = gs.compare_explainers(GraphNet(), items, [chosen]).drawings["chosen"]
    for drawing, item in ((drawing, items[drawing.id]) for drawing in drawings):
        assert drawing.num_nodes == item.num_nodes and edges(drawing) == reference.units(item)
        assert edges(drawing, drawing.explained) == reference.units(item, chosen(None, item))
        assert edges(drawing, drawing.truth) == reference.units(item, item.edge_truth)
    data = node_graph()
    around = gs.compare_explainers(NodeNet(), data, ["saliency"]).drawings["saliency"]
    for drawing in around:
        nodes, field, target, _ = k_hop_subgraph(drawing.id, 2, data.edge_index, relabel_nodes=True)
        assert (drawing.num_nodes, drawing.target) == (len(nodes), int(target))
        assert edges(drawing) == reference.units(Data(edge_index=field))
    assert len(drawings) == len(around) == 4
