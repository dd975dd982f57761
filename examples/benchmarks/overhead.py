"""A fit of a GIN on Mutagenicity with the default ChurnCallback and OARCallback, against one without."""

import tempfile
from functools import partial

from common import ROOT, GraphModel, device_argument, medians, seconds, trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.profilers import SimpleProfiler

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

DEVICE, EPOCHS = device_argument(__doc__), 20
data = zoo.GraphDataModule(zoo.graph_dataset("Mutagenicity", ROOT))
ood = gs.fit_ood(data.train)


def fit(watched, profiler=None):
    callbacks = [gs.ChurnCallback(), gs.OARCallback(ood=ood)] if watched else []
    with tempfile.TemporaryDirectory() as folder:
        options = {"logger": TensorBoardLogger(folder), "profiler": profiler}
        trainer(DEVICE, EPOCHS, *callbacks, **options).fit(GraphModel(14, 2), data)


plain, watched, once = medians(partial(fit, False), partial(fit, True), partial(gs.fit_ood, data.train), repeats=11)
print(f"{EPOCHS} epochs: {plain:.1f} s without, {watched:.1f} s with, {100 * (watched / plain - 1):.0f}% longer")
print(f"The VGAE, once: {once:.1f} s")

# Within one fit, a change in the machine's speed cannot move the share.
profiler = SimpleProfiler()
profiler.describe = lambda: None  # it would print a long table
whole = seconds(partial(fit, True, profiler))
hooks = sum(sum(times) for name, times in profiler.recorded_durations.items() if name.startswith("[Callback]"))
print(f"In one profiled fit, the callbacks' hooks add {100 * hooks / (whole - hooks):.0f}% to the rest")
