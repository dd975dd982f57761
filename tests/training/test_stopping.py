import copy
import math

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from support.graphs import graphs, loaders
from support.ignored import ignored_options
from support.models import GraphNet, make_trainer, same_weights
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs


@pytest.mark.parametrize("max_epochs", [3, 30])
def test_early_stopping_equals_lightnings_with_the_best_weights(max_epochs, tmp_path):
    data = DataLoader(graphs(24), 8), loaders()[1]
    ensemble = gs.EnsembleModule(lambda: GraphNet(dropout=0), 3, patience=2)
    alone, epochs = copy.deepcopy(ensemble.members), []
    trainer = make_trainer(max_epochs=max_epochs)
    trainer.fit(ensemble, *data)
    for index, model in enumerate(alone):
        best = ModelCheckpoint(tmp_path / str(index), monitor="val_loss")
        own = make_trainer(
            best, EarlyStopping("val_loss", patience=2), max_epochs=max_epochs, enable_checkpointing=True
        )
        own.fit(model, *data)
        model.load_state_dict(torch.load(best.best_model_path)["state_dict"])
        assert same_weights(model, ensemble.members[index])
        epochs.append(own.current_epoch)
    assert trainer.current_epoch == max(epochs) < 30


class Scripted(GraphNet):
    """Logs the given values in turn, and keeps the epoch among its weights."""

    def __init__(self, values):
        super().__init__()
        self.values, self.validations = values, 0
        self.register_buffer("epoch", torch.tensor(-1))

    def validation_step(self, data):
        self.epoch.fill_(self.current_epoch)
        self.validations += 1
        self.log("score", float(self.values[self.current_epoch]), batch_size=1)


def scripted(*scripts, **options):
    members = iter(scripts)
    ensemble, curves = gs.EnsembleModule(lambda: Scripted(next(members)), len(scripts), monitor="score", **options), []
    note = LambdaCallback(on_validation_end=lambda trainer, _: curves.append(float(trainer.callback_metrics["score"])))
    make_trainer(note, max_epochs=len(scripts[0]), num_sanity_val_steps=0).fit(ensemble, *loaders(8, 2))
    return [(int(member.epoch), member.validations) for member in ensemble.members], curves


@pytest.mark.parametrize(
    ("values", "mode", "best_epoch", "validations"),
    [
        ([3, 2, 2, 2, 1, 0], "min", 1, 4),  # a tie is no improvement
        ([1, 2, 3, 0, 0, 9], "max", 2, 5),
        ([3, 2, math.nan, 1, 0, 0], "min", 1, 3),  # no patience with a diverged member
    ],
)
def test_when_a_member_stops_and_which_weights_it_keeps(values, mode, best_epoch, validations):
    assert scripted(values, values, patience=2, mode=mode)[0] == [(best_epoch, validations)] * 2


def test_a_stopped_member_counts_in_the_mean_with_its_best_value():
    assert scripted([2, 8, 9, 9], [6, 4, 2, 0], patience=1)[1] == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ({"monitor": "train_loss"}, ["monitor"]),
        ({"mode": "max"}, ["mode"]),
        ({"monitor": "train_loss", "mode": "max", "patience": 0}, []),
        ({}, []),
    ],
)
def test_monitor_and_mode_need_a_patience(options, ignored):
    with ignored_options() as names:
        gs.EnsembleModule(GraphNet, 2, **options)
        gs.fit_seeds(GraphNet, *loaders(8, 2), seeds=2, dirpath="seeds", max_epochs=1, progress=False, **options)
    assert names == ignored * 2
