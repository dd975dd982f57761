import copy
import itertools
import logging
import random
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from support.graphs import graph, loaders
from support.members import Holding, Plain
from support.models import make_trainer, same_weights
from torch_geometric.nn import GraphConv
from torchmetrics import MeanMetric

import lightning_gnnstab as gs


def lock_step(factory, *callbacks):
    ensemble = gs.EnsembleModule(factory, 2)
    make_trainer(*callbacks).fit(ensemble, loaders(8)[0])
    return ensemble


def separate(factory, folder="seeds"):
    return gs.fit_seeds(factory, loaders(8)[0], seeds=2, dirpath=folder, max_epochs=2, progress=False)


@pytest.mark.parametrize("train", [lock_step, separate])
@pytest.mark.parametrize(
    ("held", "use"),
    [
        ([], lambda held: held.append(len(held))),
        (Counter(), lambda held: held.update("a")),
        ({"inner": [SimpleNamespace(step=0)]}, lambda held: setattr(held["inner"][0], "step", random.random())),
        (torch.zeros(3), lambda held: held.data.add_(1)),
        (torch.zeros(10_000), lambda held: held[7].add_(1)),
        (np.zeros(3), lambda held: held.__iadd__(1)),
        (np.random.default_rng(0), lambda held: held.random()),
        (torch.Generator(), lambda held: torch.rand(1, generator=held)),
        (random.Random(0), lambda held: held.random()),
        (itertools.count(), next),
        (graph(0), lambda held: setattr(held, "edge_index", held.edge_index[:, 1:])),
    ],
)
def test_a_shared_object_that_changes_is_named(held, use, train):
    with pytest.raises(ValueError, match=r"share `self.held.*deepcopy"):
        train(partial(Holding, held, use))


def test_a_metric_from_outside_is_shared_if_it_is_computed():
    mean = MeanMetric()

    class Calling(Plain):
        def on_train_batch_end(self, outputs, *args):
            assert mean(outputs["loss"]) == outputs["loss"]

    class Computing(Calling):
        def on_train_epoch_end(self):
            self.log("mean", mean.compute())

    lock_step(Calling)
    with pytest.raises(ValueError, match="share `mean`"):
        lock_step(Computing)


def test_a_global_is_not_shared_for_being_named_like_an_attribute(monkeypatch):
    class Wrapping(Plain):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Identity()

        def on_train_epoch_end(self):
            self.model(torch.ones(1))

    ensemble = gs.EnsembleModule(Wrapping, 2)
    monkeypatch.setitem(globals(), "model", ensemble)
    make_trainer().fit(ensemble, loaders(8)[0])


def test_a_list_on_the_class_is_shared_too():
    class Averaging(Plain):
        losses = []  # noqa: RUF012

        def on_train_batch_end(self, outputs, *args):
            self.losses.append(float(outputs["loss"]))
            self.log("mean", sum(self.losses) / len(self.losses), batch_size=1)

    with pytest.raises(ValueError, match="share `self.losses`"):
        lock_step(Averaging)


@pytest.mark.parametrize("train", [lock_step, separate])
@pytest.mark.parametrize(
    ("held", "use"),
    [
        (graph(0), lambda held: held.to("cpu").is_node_attr("x")),
        ({"weights": torch.ones(3)}, lambda held: held["weights"].sum()),
        (logging.getLogger("user"), lambda held: held.debug("step")),
    ],
)
def test_what_is_only_read_stays_shared(held, use, train):
    assert all(member.held is held for member in train(partial(Holding, held, use)).members)


def test_a_list_that_only_takes_notes_stays_shared():
    class Noting(Plain):
        def __init__(self, notes):
            super().__init__()
            self.notes = notes

        def on_train_epoch_end(self):
            self.notes.append(self.current_epoch)

    notes = []
    for train in (lock_step, separate, separate):
        train(partial(Noting, notes))
    assert notes == [0, 0, 1, 1, 0, 1, 0, 1]


def test_a_callback_may_change_what_all_members_read():
    settings, seen = {"scale": 1}, []
    doubling = LambdaCallback(on_train_epoch_end=lambda *_: settings.update(scale=2))
    lock_step(partial(Holding, settings, lambda held: seen.append(held["scale"])), doubling)
    assert seen == [1, 1, 2, 2]


def test_each_seed_fine_tunes_a_given_layer_from_its_start():
    def with_backbone(backbone):
        model = Plain()
        model.backbone = backbone
        return model

    pretrained = GraphConv(4, 8)
    before = copy.deepcopy(pretrained)
    shared, copied = (
        separate(lambda: with_backbone(pretrained)),
        separate(lambda: with_backbone(copy.deepcopy(before)), "b"),
    )
    assert same_weights(shared, copied) and same_weights(pretrained, before)
