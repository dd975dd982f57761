"""A member ends as it would in a Trainer of its own, from the same start."""

import copy
import pickle
from contextlib import nullcontext
from functools import partial

import lightning as L
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import (
    BackboneFinetuning,
    BaseFinetuning,
    EMAWeightAveraging,
    LambdaCallback,
    ModelPruning,
)
from support import members
from support.graphs import graphs
from support.models import make_trainer, same_weights
from torch import nn
from torch_geometric.loader import DataLoader
from torchmetrics import Accuracy, F1Score, MetricCollection

import lightning_gnnstab as gs

DATA = DataLoader(graphs(12), 6), DataLoader(graphs(9, start=100), 5)


def given():
    metrics = MetricCollection({"val_acc": Accuracy("multiclass", num_classes=3), "val_f1": macro_f1()})
    return partial(members.Given, metrics, nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).requires_grad_(False))


def macro_f1():
    return F1Score("multiclass", num_classes=3, average="macro")


def halving():
    def halve(trainer, module):
        for group in trainer.optimizers[0].param_groups:
            group["lr"] /= 2

    return LambdaCallback(on_train_epoch_end=halve)


def row(factory, *callbacks, trainer=L.Trainer, name="", always=False):
    marks = () if always else pytest.mark.sweep
    return pytest.param(factory, callbacks, trainer, id=name or factory.__name__, marks=marks)


TABLE = [
    row(members.SetsItsRate),
    row(members.ReadsItsLoss),
    row(members.StepsItsScheduler, always=True),
    row(members.UnfreezesItself),
    row(members.EndsTheFit),
    row(members.WithUnusedLazyLayer),
    row(members.Standalone, trainer=pytorch_lightning.Trainer),
    row(given(), name="shared layers"),
    row(given(), partial(EMAWeightAveraging, decay=0.5), name="shared layers, averaged", always=True),
    row(members.ReadsItsLoss, partial(BackboneFinetuning, 1), name="fine-tuning", always=True),
    row(members.Plain, partial(EMAWeightAveraging, decay=0.5), name="averaging"),
    row(members.Plain, halving, name="a callback that sets the rate"),
]


def assert_same_weights(first, second):
    pairs = zip(first.state_dict().items(), second.state_dict().values(), strict=True)
    assert all(name.startswith("edge_encoder") or torch.equal(a, b) for (name, a), b in pairs)  # that is never filled


@pytest.mark.parametrize(("factory", "callbacks", "trainer_class"), TABLE)
def test_each_way_of_training_equals_separate_trainers(factory, callbacks, trainer_class):
    def fit(module):
        trainer = make_trainer(*(make() for make in callbacks), trainer_class=trainer_class, max_epochs=3)
        trainer.fit(module, *DATA)
        return trainer.callback_metrics

    ensemble = gs.EnsembleModule(factory, 2)
    alone = [copy.deepcopy(member) for member in ensemble.members]
    logged = fit(ensemble)
    options = {"max_epochs": 3, "accelerator": "cpu", "callbacks": [make() for make in callbacks]}
    seeds = gs.fit_seeds(factory, *DATA, seeds=2, dirpath="seeds", progress=False, num_sanity_val_steps=2, **options)
    for index, model in enumerate(alone):
        assert all(logged[f"member_{index}/{key}"] == value for key, value in fit(model).items())
        assert_same_weights(model, ensemble.members[index])
        assert_same_weights(model, seeds.members[index])


def test_standalone_members_train_in_either_trainer_and_pickle():
    first = gs.EnsembleModule(members.Standalone, 2)
    second = pickle.loads(pickle.dumps(first))
    make_trainer().fit(first, *DATA)
    trainer = make_trainer(gs.DisagreementCallback(), trainer_class=pytorch_lightning.Trainer)
    trainer.fit(second, *DATA)
    trainer.save_checkpoint("all.ckpt")
    loaded = gs.EnsembleModule.load_from_checkpoint("all.ckpt", factory=members.Standalone, num_members=2)
    assert same_weights(first, second) and same_weights(copy.deepcopy(first), loaded)


def test_fine_tuning_resumes_and_leaves_the_trainer_its_callback():
    def stopped_and_resumed(module):
        for max_epochs, path in ((2, None), (4, "saved.ckpt")):
            callback, fitted = BackboneFinetuning(1), copy.deepcopy(module)
            trainer = make_trainer(callback, max_epochs=max_epochs)
            trainer.fit(fitted, *DATA, ckpt_path=path, weights_only=True)
            trainer.save_checkpoint("saved.ckpt")
            assert trainer.callbacks == [callback]
        return fitted

    ensemble = gs.EnsembleModule(members.Plain, 2)
    assert same_weights(stopped_and_resumed(ensemble).members[1], stopped_and_resumed(ensemble.members[1]))


def test_a_fine_tuning_callback_written_for_the_ensemble_gets_it():
    class Freezing(BaseFinetuning):
        def freeze_before_training(self, module):
            self.freeze(module.members[1].backbone)

        def finetune_function(self, module, epoch, optimizer):
            self.seen = module

    ensemble, callback = gs.EnsembleModule(members.Plain, 2), Freezing()
    before = copy.deepcopy(ensemble.members)
    make_trainer(callback, max_epochs=1).fit(ensemble, DATA[0])
    frozen = [same_weights(a.backbone, b.backbone) for a, b in zip(before, ensemble.members, strict=True)]
    assert frozen == [False, True] and callback.seen is ensemble


class Curriculum(L.LightningDataModule):
    def __init__(self):
        super().__init__()
        self.size = 2

    def train_dataloader(self):
        return DataLoader(graphs(self.size), 4)


@pytest.mark.parametrize("adds", [False, True])
def test_a_module_that_steers_its_data(adds):
    class Steering(members.Plain):
        def on_train_epoch_end(self):
            data = self.trainer.datamodule
            data.size = data.size + 3 if adds else 5

    options = {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1, "accelerator": "cpu"}
    ensemble = gs.EnsembleModule(Steering, 2)
    alone = copy.deepcopy(ensemble.members[1])
    make_trainer(**options).fit(alone, Curriculum())
    seeds = gs.fit_seeds(Steering, datamodule=Curriculum(), seeds=2, dirpath="seeds", progress=False, **options)
    assert same_weights(seeds.members[1], alone)
    with pytest.raises(NotImplementedError, match="each change `datamodule.size`") if adds else nullcontext():
        make_trainer(**options).fit(ensemble, Curriculum())
    assert adds or same_weights(ensemble.members[1], alone)


def first_group_only(trainer, module):
    trainer.optimizers[0].param_groups[0]["lr"] /= 2


def stop_if_positive(module):
    module.trainer.should_stop = bool(module.head.bias[0] > 0)


@pytest.mark.parametrize(
    ("hook", "callback", "named"),
    [
        (stop_if_positive, L.Callback(), "should_stop"),
        (lambda self: setattr(self.trainer, "optimizers", []), L.Callback(), "replaces the Trainer's `optimizers`"),
        (lambda self: self.trainer.strategy.setup_optimizers(self.trainer), L.Callback(), "setup_optimizers"),
        (lambda self: None, LambdaCallback(on_train_epoch_start=first_group_only), "member 0 alone"),
        (lambda self: None, LambdaCallback(on_train_start=lambda t, _: t.optimizers[0].add_param_group({})), "adds a"),
        (lambda self: None, ModelPruning("l1_unstructured"), "use_global_unstructured"),
    ],
)
def test_what_would_couple_the_members_is_named(hook, callback, named):
    ensemble = gs.EnsembleModule(type("Odd", (members.Plain,), {"on_train_epoch_start": hook}), 2)
    for member, bias in zip(ensemble.members, (-1, 1), strict=True):
        nn.init.constant_(member.head.bias, bias)
    with pytest.raises(NotImplementedError, match=f"{named}.*fit_seeds"):
        make_trainer(callback).fit(ensemble, *DATA)
