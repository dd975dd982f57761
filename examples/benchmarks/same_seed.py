"""How much of the disagreement between seeds is the device's own: one seed four times, beside four seeds."""

from functools import partial

from common import ROOT, GraphModel, NodeModel, device_argument, trainer
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE = device_argument(__doc__)
graph = DataLoader([gs.SparseFeatures()(zoo.node_dataset("CiteSeer", ROOT))])
data = zoo.GraphDataModule(zoo.graph_dataset("Mutagenicity", ROOT))
for name, factory, epochs, train, test in (
    ("CiteSeer GCN", partial(NodeModel, "GCN", 3703, 6), 100, graph, graph),
    ("Mutagenicity GIN", partial(GraphModel, 14, 2), 20, data.train_dataloader(), data.test_dataloader()),
):
    for what, vary in (("one seed", ()), ("other seeds", ("init", "train"))):
        ensemble = gs.EnsembleModule(factory, 4, vary=vary)
        trainer(DEVICE, epochs).fit(ensemble, train)
        print(f"{name}, {what}: {gs.analyze_stability(ensemble, test).summary['disagreement']}", flush=True)
