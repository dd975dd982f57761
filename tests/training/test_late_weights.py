import random
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.graphs import loaders
from support.members import Plain
from support.models import make_trainer, same_weights
from support.sweeps import crossed
from torch import nn
from torch_geometric.nn import GATConv, GraphConv, Linear

import lightning_gnnstab as gs
from lightning_gnnstab.training.members import LateWeights


def lock_step(factory, vary):
    ensemble = gs.EnsembleModule(factory, 3, vary=vary)
    make_trainer().fit(ensemble, loaders(16)[0])
    return ensemble


def separate(factory, vary):
    options = {"max_epochs": 2, "progress": False, "accelerator": "cpu"}
    return gs.fit_seeds(factory, loaders(16)[0], seeds=3, dirpath=f"seeds_{len(vary)}_{vary[0]}", vary=vary, **options)


def all_differ(tensors):
    return not any(torch.equal(*pair) for pair in combinations(tensors, 2))


def all_equal(tensors):
    return all(torch.equal(*pair) for pair in combinations(tensors, 2))


class BuiltInSetup(Plain):
    def __init__(self):
        super().__init__()
        self.head = None

    def setup(self, stage):
        self.first_split = torch.randperm(40)
        self.head = nn.Linear(8, 3)
        self.raw = nn.Parameter(0.1 * torch.randn(50, 40).t())
        self.rotation = nn.Parameter(torch.empty(4, 4))
        nn.init.orthogonal_(self.rotation)
        self.filled = nn.Parameter(torch.empty(6))
        self.filled.data.copy_(torch.rand(6))
        self.register_buffer("mask", torch.rand(40) < 0.5)
        self.other_splits = torch.tensor([*np.random.permutation(20), *random.sample(range(99), 9)])
        self.features = torch.randn(9)
        self.prior = nn.Parameter(self.mask.float())
        self.register_buffer("start", self.head.weight.detach().clone())


@pytest.mark.parametrize("train", [lock_step, separate])
def test_setup_gives_each_member_its_own_weights_and_all_one_split(train):
    members = train(BuiltInSetup, ["init"]).members
    for name in ("start", "raw", "rotation", "filled"):
        assert all_differ([getattr(member, name) for member in members]), name
    for name in ("first_split", "mask", "other_splits", "features", "prior"):
        assert all_equal([getattr(member, name) for member in members]), name
    assert float(members[1].raw.detach().std()) == pytest.approx(0.1, rel=0.1)
    held = train(BuiltInSetup, ["train"]).members
    assert same_weights(held[0], held[2])


class Written(nn.Module):
    """A layer that draws its tensors without an initialiser."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(40, 40))
        self.weight.data.mul_(0.1)
        self.register_buffer("frequencies", 3 * torch.randn(4))
        self.projection = torch.rand(4, 4)


def built_in_setup(build, seed):
    module = nn.Module()
    with torch.random.fork_rng(), LateWeights(seed).building(module, torch.device("cpu")):
        module.layer = build()
        module.split = torch.empty(9).uniform_() < 0.5, torch.rand(9)
    return module


def filled(fill):
    layer = nn.ParameterList([torch.empty(30, 40)])
    fill(layer[0])
    return layer


@pytest.mark.parametrize(
    "build",
    [
        partial(GATConv, 4, 4),
        partial(nn.GRU, 4, 4),
        partial(filled, nn.init.orthogonal_),
        partial(filled, nn.init.trunc_normal_),
        lambda: nn.ParameterList([nn.init.xavier_uniform_(torch.empty(3, 3))]),
    ],
)
def test_a_layer_built_in_setup_is_the_one_that_its_members_stream_gives(build):
    with LateWeights(1).drawing(torch.device("cpu")):
        expected = build()
    first, second = (built_in_setup(build, seed) for seed in (1, 2))
    assert same_weights(first.layer, expected) and not same_weights(second.layer, expected)
    assert all(map(torch.equal, first.split, second.split))


def test_a_layer_that_draws_its_own_tensors_in_setup():
    modules = [built_in_setup(Written, seed) for seed in (1, 2, 1)]
    for name in ("weight", "frequencies", "projection"):
        first, second, again = (getattr(module.layer, name) for module in modules)
        assert torch.equal(first, again) and not torch.equal(first, second), name
    assert float(modules[0].layer.weight.detach().std()) == pytest.approx(0.1, rel=0.1)
    assert all(map(torch.equal, modules[0].split, modules[1].split))


def test_both_ways_agree_and_their_checkpoints_open():
    ensemble, trainer = gs.EnsembleModule(BuiltInSetup, 3, vary=["init"]), make_trainer()
    trainer.fit(ensemble, loaders(16)[0])
    trainer.save_checkpoint("all.ckpt")
    assert same_weights(ensemble, separate(BuiltInSetup, ["init"]))
    paths = [f"seeds_1_init/seed_{seed}.ckpt" for seed in range(3)]
    assert same_weights(ensemble, gs.EnsembleModule.from_checkpoints(BuiltInSetup, paths))
    assert same_weights(
        ensemble, gs.EnsembleModule.load_from_checkpoint("all.ckpt", factory=BuiltInSetup, num_members=3)
    )


@pytest.mark.parametrize("train", [lock_step, separate])
def test_configure_model_may_ask_the_trainer(train):
    class Late(Plain):
        def configure_model(self):
            self.extra = nn.Linear(self.trainer.max_epochs, 2)

    assert all_differ([member.extra.weight for member in train(Late, ["init"]).members])


@pytest.mark.parametrize("train", [lock_step, separate])
def test_weights_from_numpy_in_setup_draw_a_warning(train):
    class FromNumpy(Plain):
        def setup(self, stage):
            self.extra = nn.Parameter(torch.tensor(np.random.randn(5)))

    with pytest.warns(UserWarning, match="`extra`.*starts equal"):
        train(FromNumpy, ["init"])


@pytest.mark.parametrize("train", [lock_step, separate])
def test_a_reset_after_setup_that_leaves_nothing_varied_draws_a_warning(train):
    class Resetting(Plain):
        def on_fit_start(self):
            self.backbone.reset_parameters()
            self.head.reset_parameters()

    with pytest.warns(UserWarning, match="identical weights.*hook"):
        train(Resetting, ["init"])


class Lazy(Plain):
    """One lazy layer is used at once, one from the second epoch on, and one never. Only the first one learns."""

    def __init__(self):
        super().__init__()
        self.backbone, self.later, self.never = GraphConv(-1, 8), nn.LazyLinear(2), Linear(-1, 2)
        self.register_buffer("masks", torch.zeros(4, 64))

    def training_step(self, data, batch_idx):
        loss = self.loss(data)
        if self.current_epoch:
            self.later(data.x)
        self.masks[self.global_step] = F.dropout(torch.ones(64))
        return loss


@pytest.mark.parametrize("train", [lock_step, separate])
def test_lazy_weights_are_initialisation_and_dropout_beside_them_is_noise(train):
    by_init, by_noise = train(Lazy, ["init"]).members, train(Lazy, ["train"]).members
    assert all_differ([m.later.weight for m in by_init]) and all_equal([m.masks for m in by_init])
    assert all_equal([m.later.weight for m in by_noise]) and all_differ([mask for m in by_noise for mask in m.masks])
    assert all_equal([m.backbone.lin_rel.weight for m in by_noise])
    assert not any(vars(parameter) for parameter in by_init[0].parameters())


@pytest.mark.parametrize(
    ("hook", "train"), crossed(["setup", "configure_optimizers", "on_fit_start"], [lock_step, separate])
)
def test_a_dry_run_in_a_hook_initialises_each_member_anew(hook, train):
    def dry_run(self, **arguments):
        self.later(torch.ones(1, 4))
        return getattr(Plain, hook)(self, **arguments)

    method = (lambda self, stage: dry_run(self, stage=stage)) if hook == "setup" else dry_run
    assert all_differ([m.later.weight for m in train(type("Dry", (Lazy,), {hook: method}), ["init"]).members])


def test_a_random_tensor_outside_the_state_dict_is_the_seeds_own():
    class Projecting(Plain):
        def __init__(self):
            super().__init__()
            self.projection = torch.randn(4, 4)
            self.register_buffer("trained_with", self.projection.clone())

    assert all(torch.equal(m.projection, m.trained_with) for m in separate(Projecting, ["init"]).members)
