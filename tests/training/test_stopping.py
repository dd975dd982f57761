import copy
import math
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LambdaCallback,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from support.graphs import graphs, loaders
from support.ignored import ignored_options
from support.models import Curves, GraphNet, make_trainer, same_weights
from support.sweeps import swept
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs


@pytest.mark.parametrize("max_epochs", [swept(3), 30])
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


def validation_losses(ensemble):
    (batch,) = DataLoader(graphs(13, start=100), 13)
    return [float(member.eval().loss(batch).detach()) for member in ensemble.members]


@pytest.mark.parametrize("save_weights_only", [False, swept(True)])
def test_a_checkpoint_holds_the_best_weights_so_far(save_weights_only):
    saving, curves = ModelCheckpoint("saved", save_weights_only=save_weights_only), Curves()
    ensemble = gs.EnsembleModule(lambda: GraphNet(lr=0.2), 2, patience=20)
    make_trainer(saving, curves, max_epochs=5, enable_checkpointing=True).fit(ensemble, *loaders())
    loaded = gs.EnsembleModule.load_from_checkpoint(saving.best_model_path, factory=GraphNet, num_members=2)
    seen = [[row[f"member_{index}/val_loss"] for row in curves.rows] for index in range(2)]
    assert any(min(losses) < losses[-1] for losses in seen)
    assert validation_losses(loaded) == pytest.approx([min(losses) for losses in seen], rel=1e-5)

    if not save_weights_only:
        resumed = gs.EnsembleModule(GraphNet, 2, patience=20)
        make_trainer(max_epochs=5).fit(resumed, *loaders(), ckpt_path=saving.best_model_path, weights_only=True)
        assert same_weights(resumed, ensemble)


def zeroed(trainer, module):
    for parameter in module.parameters():
        parameter.data.zero_()


@pytest.mark.filterwarnings("ignore:A callback changed the weights")
@pytest.mark.parametrize(
    "callback",
    [EMAWeightAveraging(decay=0.7), swept(LambdaCallback(on_train_end=zeroed)), LambdaCallback(on_fit_end=zeroed)],
    ids=["averaging", "on_train_end", "on_fit_end"],
)
def test_the_weights_that_validated_best_are_the_last_word(callback):
    factory, curves = partial(GraphNet, lr=0.2, norm=False), Curves()
    ensemble = gs.EnsembleModule(factory, 3, patience=2)
    make_trainer(copy.deepcopy(callback), curves, max_epochs=6).fit(ensemble, *loaders())
    best = [min(row[f"member_{index}/val_loss"] for row in curves.rows) for index in range(3)]
    options = {"vary": ["init", "train"], "patience": 2, "max_epochs": 6, "callbacks": callback, "progress": False}
    seeds = gs.fit_seeds(factory, *loaders(), seeds=3, dirpath="seeds", accelerator="cpu", **options)
    assert validation_losses(ensemble) == pytest.approx(best, rel=1e-5) == validation_losses(seeds)


def test_an_average_under_patience_resumes():
    def run(max_epochs, path=None):
        ensemble, curves = gs.EnsembleModule(partial(GraphNet, lr=0.2, norm=False), 2, patience=9), Curves()
        callbacks = EMAWeightAveraging(decay=0.5), ModelCheckpoint("saved", str(max_epochs)), curves
        trainer = make_trainer(*callbacks, max_epochs=max_epochs, enable_checkpointing=True)
        trainer.fit(ensemble, *loaders(16, 5), ckpt_path=path, weights_only=True)
        return curves.rows

    assert run(3) + run(4, "saved/3.ckpt") == run(4)


def test_patience_beside_an_average_that_is_never_validated():
    options = {"patience": 1, "callbacks": StochasticWeightAveraging(0.1), "max_epochs": 2, "progress": False}
    with pytest.raises(RuntimeError, match="StochasticWeightAveraging.*Leave one of them out"):
        gs.fit_seeds(GraphNet, *loaders(8, 2), seeds=2, dirpath="seeds", **options)
