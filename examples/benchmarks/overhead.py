"""Fits with ChurnCallback and OARCallback, against the same fits without."""

import statistics
import tempfile
from functools import partial

from common import ROOT, GraphModel, NodeModel, device_argument, first_call, medians, seconds, trainer, whole
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.profilers import SimpleProfiler

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE = device_argument(__doc__)


def compare(name, build, loaders, epochs, ood=None, repeats=5):
    shares = []

    def fit(watched):
        callbacks = [gs.ChurnCallback(), gs.OARCallback(ood=ood)] if watched else []
        profiler = SimpleProfiler()
        profiler.describe = lambda: None  # it would print a long table
        with tempfile.TemporaryDirectory() as folder:
            fitter = trainer(DEVICE, epochs, *callbacks, logger=TensorBoardLogger(folder), profiler=profiler)
            total = seconds(partial(fitter.fit, build(), *loaders))
        if watched:  # within one fit, a change in the machine's speed cannot move the share
            hooks = sum(
                sum(times) for key, times in profiler.recorded_durations.items() if key.startswith("[Callback]")
            )
            shares.append(hooks / (total - hooks))

    plain, watched = medians(partial(fit, False), first_call(partial(fit, True)), repeats=repeats)
    print(
        f"{name}, {epochs} epochs: {plain:.1f} s without, {watched:.1f} s with, {watched / plain - 1:.0%} longer; "
        f"by the profiler {statistics.median(shares):.0%}",
        flush=True,
    )


graph = zoo.node_dataset("CiteSeer", ROOT)
gcn = partial(NodeModel, "GCN", graph.num_features, 6)
for epochs, repeats in ((10, 5), (100, 3)):  # a short fit shows what is paid once
    compare("CiteSeer GCN", gcn, [whole(graph, DEVICE)] * 2, epochs, repeats=repeats)
compare("The same with SparseFeatures", gcn, [whole(gs.SparseFeatures()(graph), DEVICE)] * 2, 100)

data = zoo.GraphDataModule(zoo.graph_dataset("Mutagenicity", ROOT))
loaders = data.train_dataloader(), data.val_dataloader()
compare("Mutagenicity GIN", partial(GraphModel, 14, 2), loaders, 20, gs.fit_ood(data.train))
print(f"The VGAE, once: {seconds(partial(gs.fit_ood, data.train)):.1f} s")
