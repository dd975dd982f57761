"""Fitting an ensemble under either runner, in float64, and comparing all that it ends with."""

from contextlib import contextmanager
from functools import wraps

import lightning as L
import pytest
import torch
from torch.nn.parameter import is_lazy
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from support.graphs import graphs, node_graph
from support.models import make_trainer


def doubled(items):
    return [item.apply(lambda value: value.double() if value.is_floating_point() else value) for item in items]


DATA = DataLoader(doubled(graphs(10)), 4, shuffle=True), DataLoader(doubled(graphs(5, start=100)), 3)
ONE_BATCH = [DataLoader(doubled(graphs(6)), 6)] * 2
NODES = [DataLoader(doubled([node_graph()]))] * 2
SPARSE = [DataLoader([gs.SparseFeatures(1.0)(*doubled([node_graph()]))])] * 2


class Record(L.Callback):
    """All that the Trainer shows after each batch and each epoch."""

    def __init__(self):
        self.rows = []

    def on_train_batch_end(self, trainer, *args):
        self.rows.append({key: float(value) for key, value in trainer.callback_metrics.items()})
        self.rows.append({key: float(value) for key, value in trainer.logged_metrics.items()})

    on_validation_epoch_end = on_validation_end = on_train_epoch_end = on_train_end = on_train_batch_end


def fit(factory, runner, data=DATA, callbacks=(), size=3, ensemble=None, path=None, **options):
    fitted, record = gs.EnsembleModule(factory, size, runner=runner, **ensemble or {}), Record()
    options = {"max_epochs": 2, "num_sanity_val_steps": 0} | options
    trainer = make_trainer(record, *(make() for make in callbacks), **options)
    trainer.fit(fitted, *data, ckpt_path=path, weights_only=True)
    return fitted, trainer, record.rows


def state_of(ensemble, trainer):
    weights = {name: value for name, value in ensemble.state_dict().items() if not is_lazy(value)}
    optimizers = trainer.optimizers[0].state_dict()["members"]
    return weights, [own["state"] for own in optimizers], [[g["lr"] for g in own["param_groups"]] for own in optimizers]


def assert_alike(found, expected):
    torch.testing.assert_close(state_of(*found[:2]), state_of(*expected[:2]), atol=1e-9, rtol=1e-7)
    assert found[2] == [pytest.approx(row, abs=1e-8) for row in expected[2]]


@contextmanager
def calls_of(cls, name="forward"):
    """How often the method has run."""
    calls, method = [], getattr(cls, name)
    setattr(cls, name, wraps(method)(lambda *args, **kwargs: (calls.append(1), method(*args, **kwargs))[1]))
    try:
        yield calls
    finally:
        setattr(cls, name, method)
