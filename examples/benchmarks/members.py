"""Time for one member and one epoch, with validation: members in lock-step against a plain Trainer."""

from functools import partial

from common import ROOT, GraphModel, NodeModel, device_argument, medians, report, trainer, whole

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE = device_argument(__doc__)


def compare(name, factory, plain, variants, epochs):
    """A variant is the loaders, the number of members and the runner."""

    def alone():
        trainer(DEVICE, epochs).fit(factory(), *plain)

    def together(loaders, members, runner):
        trainer(DEVICE, epochs).fit(gs.EnsembleModule(factory, members, runner=runner), *loaders)

    baseline, *ours = medians(alone, *(partial(together, *variant) for variant in variants.values()), repeats=3)
    for (variant, (_, members, runner)), time in zip(variants.items(), ours, strict=True):
        report(f"{name}, {variant}, {members} {runner}", baseline / epochs, time / epochs / members)
        print(f"  all of them take {time / baseline:.1f} times as long as one model")


graph = zoo.node_dataset("CiteSeer", ROOT)
sparse, plain = gs.SparseFeatures()(graph), [whole(graph, DEVICE)] * 2
cropped = [whole(gs.CropToMask(mask, 2)(sparse), DEVICE) for mask in ("train_mask", "val_mask")]
forms = {"sparse": ([whole(sparse, DEVICE)] * 2, 10, "sequential"), "cropped": (cropped, 10, "sequential")}
if DEVICE == "cuda":  # on a CPU, graphs of this size are faster in turn
    forms |= {"dense": (plain, 10, "sequential"), "as dense": (plain, 10, "stacked"), "many": (plain, 50, "stacked")}
for kind in ("GCN", "GAT"):
    factory = partial(NodeModel, kind, graph.num_features, 6)
    compare(f"CiteSeer {kind}", factory, plain, forms, 10 if DEVICE == "cpu" else 20)

data = zoo.GraphDataModule(zoo.graph_dataset("TR3", ROOT))
loaders = data.train_dataloader(), data.val_dataloader()
runners = {"few": (loaders, 10, "sequential"), "as few": (loaders, 10, "stacked"), "many": (loaders, 50, "stacked")}
compare("TR3 GIN", partial(GraphModel, 1, 3), loaders, runners, 4)
