"""What the checks against one member on its own add to a stacked fit of 20 epochs."""

import statistics
from functools import partial
from unittest import mock

from common import ROOT, GraphModel, NodeModel, device_argument, seconds, trainer, whole

import lightning_gnnstab as gs
from lightning_gnnstab import zoo
from lightning_gnnstab.training.stacked import StackedRunner

DEVICE = device_argument(__doc__)


def share_of_checks(name, factory, loaders, members):
    """They are timed inside the fit, since two fits differ by more than the checks take. No option turns them off."""
    check, spent = StackedRunner._check_against_one, []

    def timed(*args):
        spent.append(seconds(partial(check, *args)))

    def ratio():
        spent.clear()
        ensemble = gs.EnsembleModule(factory, members, runner="stacked")
        with mock.patch.object(StackedRunner, "_check_against_one", timed):
            total = seconds(partial(trainer(DEVICE, 20).fit, ensemble, *loaders))
        return total / (total - sum(spent))

    found = statistics.median(ratio() for _ in range(3))
    print(f"{name}, {members} members, {len(spent)} steps: {found:.3f} times as long as without the checks", flush=True)


data = zoo.GraphDataModule(zoo.graph_dataset("TR3", ROOT))
share_of_checks("TR3 GIN", partial(GraphModel, 1, 3), (data.train_dataloader(), data.val_dataloader()), 10)
graph = zoo.node_dataset("CiteSeer", ROOT)
cropped = [whole(gs.CropToMask(mask, 2)(gs.SparseFeatures()(graph)), DEVICE) for mask in ("train_mask", "val_mask")]
share_of_checks("CiteSeer GCN with dropout, cropped", partial(NodeModel, "GCN", graph.num_features, 6), cropped, 10)
