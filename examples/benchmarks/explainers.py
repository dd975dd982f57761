"""GNNExplainer on 256 TR3 graphs against PyG's one at a time, and what each explainer costs."""

from functools import partial

from common import ROOT, GraphModel, device_argument, medians, report, seconds, trainer
from torch_geometric import explain as pyg
from torch_geometric.data import Batch

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, zoo

DEVICE = device_argument(__doc__)
data, model = zoo.GraphDataModule(zoo.graph_dataset("TR3", ROOT)), GraphModel(1, 3)
trainer(DEVICE, 20).fit(model, data)
model, graphs = model.eval().to(DEVICE), [graph.to(DEVICE) for graph in data.test[:256]]
batch = Batch.from_data_list(graphs)
config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
stock = pyg.Explainer(model, pyg.GNNExplainer(), "model", config, edge_mask_type="object")


def one_at_a_time():
    for graph in graphs:
        stock(graph.x, graph.edge_index, batch=None)


report("GNNExplainer", seconds(one_at_a_time), *medians(partial(gs.explain, model, batch, "gnnexplainer")))
for explainer in (
    explanation.SA(),
    explanation.GradCAM(),
    explanation.PGExplainer(),
    explanation.CXPlain(),
    explanation.ReFine(),
):
    training = seconds(partial(explainer.fit, model, data.train)) if hasattr(explainer, "fit") else 0
    (time,) = medians(partial(gs.explain, model, batch, explainer), repeats=3)
    print(f"{type(explainer).__name__}: training {training:.1f} s, explaining {1000 * time:.0f} ms")
