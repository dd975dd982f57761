"""A training epoch with DistillationCallback, once the teacher's answers are kept, against a plain one."""

import statistics
import time

import lightning as L
from common import ROOT, GraphModel, NodeModel, device_argument, trainer, whole

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE = device_argument(__doc__)


class EpochTimes(L.Callback):
    def __init__(self):
        self.starts = []

    def on_train_epoch_start(self, trainer, module):
        self.starts.append(time.perf_counter())


def compare(name, build, loader, epochs, **options):
    """Within one fit the weight is 0 in every other epoch, so a change in the machine's speed hits both sides."""
    times, distil = EpochTimes(), gs.DistillationCallback(build(), lambda epoch: 16.0 * (epoch % 2), **options)
    trainer(DEVICE, epochs, times, distil).fit(build(), loader)
    spans = [end - start for start, end in zip(times.starts[4:], times.starts[5:], strict=False)]
    plain, distilled = statistics.median(spans[::2]), statistics.median(spans[1::2])
    print(f"{name}: plain {1000 * plain:.1f} ms, distilled {1000 * distilled:.1f} ms, {distilled / plain:.2f} times")


graph = zoo.node_dataset("CiteSeer", ROOT)
molecules = zoo.GraphDataModule(zoo.graph_dataset("Mutagenicity", ROOT)).train_dataloader()
for name, build, loader, epochs in (
    ("CiteSeer GCN", lambda: NodeModel("GCN", 3703, 6), whole(graph, DEVICE), 25),
    ("The same with SparseFeatures", lambda: NodeModel("GCN", 3703, 6), whole(gs.SparseFeatures()(graph), DEVICE), 105),
    ("Mutagenicity GIN", lambda: GraphModel(14, 2), molecules, 25),
):
    compare(name, build, loader, epochs)
    compare("  with drop_edges=0.1", build, loader, epochs // 2 + 5, drop_edges=0.1)
