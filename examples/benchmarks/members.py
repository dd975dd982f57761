"""Time for one member and one epoch, with validation: ten members in lock-step against a plain Trainer."""

from functools import partial

from common import ROOT, GraphModel, NodeModel, device_argument, medians, report, trainer
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE, MEMBERS, EPOCHS = device_argument(__doc__), 10, 10


def compare(name, factory, plain, **variants):
    def alone():
        trainer(DEVICE, EPOCHS).fit(factory(), *plain)

    def together(loaders):
        trainer(DEVICE, EPOCHS).fit(gs.EnsembleModule(factory, MEMBERS), *loaders)

    baseline, *ours = medians(alone, *(partial(together, loaders) for loaders in variants.values()), repeats=3)
    for variant, time in zip(variants, ours, strict=True):
        report(f"{name}, {variant}", baseline / EPOCHS, time / EPOCHS / MEMBERS)


graph = zoo.node_dataset("CiteSeer", ROOT)
sparse = gs.SparseFeatures()(graph)
cropped = [DataLoader([gs.CropToMask(mask, 2)(sparse)]) for mask in ("train_mask", "val_mask")]
for kind in ("GCN", "GAT"):
    factory = partial(NodeModel, kind, graph.num_features, 6)
    compare(f"CiteSeer {kind}", factory, [DataLoader([graph])] * 2, sparse=[DataLoader([sparse])] * 2, cropped=cropped)

data = zoo.GraphDataModule(zoo.graph_dataset("TR3", ROOT))
loaders = data.train_dataloader(), data.val_dataloader()
compare("TR3 GIN", partial(GraphModel, 1, 3), loaders, shared=loaders)
