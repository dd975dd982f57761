"""A fit of a GIN on Mutagenicity with the default ChurnCallback and OARCallback, against one without."""

import tempfile
from functools import partial

from common import ROOT, GraphModel, device_argument, medians, trainer
from lightning.pytorch.loggers import TensorBoardLogger

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE, EPOCHS = device_argument(__doc__), 20
data = zoo.GraphDataModule(zoo.graph_dataset("Mutagenicity", ROOT))
ood = gs.fit_ood(data.train)


def fit(watched):
    callbacks = [gs.ChurnCallback(), gs.OARCallback(ood=ood)] if watched else []
    with tempfile.TemporaryDirectory() as folder:
        trainer(DEVICE, EPOCHS, *callbacks, logger=TensorBoardLogger(folder)).fit(GraphModel(14, 2), data)


plain, watched, once = medians(partial(fit, False), partial(fit, True), partial(gs.fit_ood, data.train), repeats=5)
print(f"{EPOCHS} epochs: {plain:.1f} s without, {watched:.1f} s with, {100 * (watched / plain - 1):.0f}% longer")
print(f"The VGAE, once: {once:.1f} s")
