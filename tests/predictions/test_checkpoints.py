"""A checkpoint runs as the model that wrote it, or a warning says what stands in."""

import warnings

import lightning as L
import pytest
import torch
from support.models import make_trainer
from support.one_way import Net, answers, change, graphs, net
from torch import nn
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_mean_pool

import lightning_gnnstab as gs
from lightning_gnnstab.cli import main

pytestmark = pytest.mark.filterwarnings("error::lightning_gnnstab.GNNStabWarning")
PROBLEM = "classes of graphs"


def saved_by_trainer(model):
    trainer = make_trainer(max_epochs=1)
    trainer.fit(model, DataLoader(graphs(PROBLEM), 25))
    trainer.save_checkpoint("old.ckpt")
    return "old.ckpt"


def assert_runs_as(path, new, olds):
    expected = change(PROBLEM, answers(PROBLEM, [new]), answers(PROBLEM, olds))["churn"]
    found = gs.compare_release(new, path, graphs(PROBLEM))
    assert found.summary["churn"].mean == pytest.approx(expected) and expected > 0
    live = gs.compare_release(new, olds, graphs(PROBLEM))
    torch.testing.assert_close(found.reference.sort(1).values, live.reference.sort(1).values)


def test_the_checkpoints_of_ensembles_and_seeds_hold_their_hyperparameters():
    ensemble = gs.EnsembleModule.from_members([net(PROBLEM, 1, "max"), net(PROBLEM, 2, "sum")])
    assert_runs_as(saved_by_trainer(ensemble), net(PROBLEM, 0), list(ensemble.members))
    loader, options = DataLoader(graphs(PROBLEM), 25), {"max_epochs": 1, "progress": False, "accelerator": "cpu"}
    seeds = gs.fit_seeds(lambda: Net("graph", 4, "max"), loader, seeds=2, dirpath="seeds", **options)
    assert_runs_as("seeds/seed_1.ckpt", net(PROBLEM, 0), [seeds.members[1]])


def test_the_command_takes_required_arguments_from_the_checkpoint():
    ensemble = gs.EnsembleModule.from_members([net(PROBLEM, 1, "max"), net(PROBLEM, 2, "sum")])
    data = f"--data={{class_path: support.one_way.Module, init_args: {{problem: {PROBLEM}}}}}"
    flags = [
        f"--checkpoints={saved_by_trainer(ensemble)}",
        "--id_key=uid",
        "--adapter={class_names: [no, yes, 010, 1e3]}",
    ]
    assert main(["record", "--model=support.one_way.Net", data, *flags, "--out=release"]) == 0
    record = gs.load_result("release")
    assert record.class_names == ["no", "yes", "010", "1e3"]
    assert_runs_as(record, net(PROBLEM, 0), list(ensemble.members))


def test_hyperparameters_that_a_checkpoint_lacks_are_named():
    torch.save({"state_dict": net(PROBLEM, 1).state_dict()}, "old.ckpt")
    with pytest.warns(gs.GNNStabWarning, match="holds no hyperparameters, so it runs with those of the Net"):
        gs.compare_release(net(PROBLEM, 0), "old.ckpt", graphs(PROBLEM))


def test_weights_under_pytorchs_customary_key():
    old = net(PROBLEM, 1)
    torch.save({"epoch": 3, "model_state_dict": old.state_dict()}, "old.pt")
    assert_runs_as("old.pt", net(PROBLEM, 0), [old])


class Lazy(L.LightningModule):
    training_step, configure_optimizers = Net.training_step, Net.configure_optimizers

    def __init__(self, hidden, act="tanh"):
        super().__init__()
        self.save_hyperparameters("hidden")
        self.first, self.act, self.head = nn.Linear(4, hidden), getattr(torch, act), nn.LazyLinear(4)

    def forward(self, data):
        return 9 * self.head(global_mean_pool(self.act(self.first(data.x)), data.batch))


def test_a_lazy_layer_and_an_argument_that_was_not_saved():
    old, new, graph = Lazy(6), Lazy(9), graphs(PROBLEM)[0]
    old(graph), new(graph)
    path = saved_by_trainer(old)
    assert_runs_as(path, new, [old])
    (other := Lazy(9, "relu"))(graph)
    with pytest.raises(ValueError, match="`act` comes from an argument that is not saved"):
        gs.compare_release(other, path, graphs(PROBLEM))
    with warnings.catch_warnings(action="ignore"):
        loaded = Lazy.load_from_checkpoint(path)
    gs.record_predictions(loaded, graphs(PROBLEM))
    torch.testing.assert_close(loaded(graph), old(graph))
