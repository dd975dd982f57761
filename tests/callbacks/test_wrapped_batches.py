"""Labels that stand beside the graph are measured like labels inside it."""

import pytest
import torch
from lightning.pytorch.utilities import CombinedLoader
from support.graphs import graphs
from support.models import GraphNet, make_trainer
from support.sweeps import swept
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import explanation


def without_label(graph):
    label = graph.pop("y")
    return graph, int(label)


FORMS = {
    "plain": lambda graph: graph,
    "tuple": without_label,
    "dict": lambda graph: dict(zip(("graph", "label"), without_label(graph), strict=True)),
}


class Unpacking(GraphNet):
    def training_step(self, batch):
        graph, y = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list) else (batch, batch.y)
        return torch.nn.functional.cross_entropy(self(graph.x, graph.edge_index, graph.batch), y)

    def validation_step(self, batch): ...


def loader(form, count, start=0):
    return DataLoader([FORMS[form](graph) for graph in graphs(count, start)], 3)


@pytest.mark.parametrize(("form", "streamed"), [swept("tuple", False), ("tuple", True), swept("dict", False)])
def test_the_callbacks(form, streamed):
    def run(form):
        torch.manual_seed(0)
        oar = gs.OARCallback({"a": "saliency", "b": explanation.CXPlain(1)}, None, 1, 5, target="label")
        trainer = make_trainer(gs.ChurnCallback(), gs.DisagreementCallback([GraphNet()]), oar, max_epochs=1)
        val = CombinedLoader([loader(form, 8, 20), loader(form, 2, 40)], "max_size_cycle")
        trainer.fit(Unpacking(), iter(loader(form, 6)) if streamed else loader(form, 6), val)
        return {key: float(value) for key, value in trainer.callback_metrics.items()}

    assert run(form) == pytest.approx(run("plain"), abs=1e-6, nan_ok=True)


def test_the_analysis():
    members = [GraphNet(), GraphNet()]
    found, expected = (vars(gs.analyze_stability(members, loader(form, 7))) for form in ("tuple", "plain"))
    assert found.pop("level") == expected.pop("level") and expected["cka"] and expected["statistics"]
    assert found.pop("decision") == expected.pop("decision")
    torch.testing.assert_close(found, expected)
