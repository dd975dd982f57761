import copy
import math

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from support.graphs import batch_of, graphs, loaders, node_graph
from support.models import Curves, GraphNet, NodeNet, make_trainer, same_weights
from support.sweeps import swept
from torch.optim import lr_scheduler
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv
from torchmetrics import MeanMetric

import lightning_gnnstab as gs


class Scheduled(GraphNet):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.7)
        stepwise = {"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.95), "interval": "step"}
        return [optimizer], [{"scheduler": plateau, "monitor": "val_loss"}, stepwise, lr_scheduler.StepLR(optimizer, 2)]


def fitted(ensemble, *callbacks, **options):
    make_trainer(*callbacks, **options).fit(ensemble, *loaders())
    return ensemble


@pytest.mark.parametrize(
    "options",
    [
        {"gradient_clip_val": 0.05, "accumulate_grad_batches": 2},
        *map(swept, ({}, {"gradient_clip_val": 0.05}, {"accumulate_grad_batches": 2}, {"precision": "bf16-mixed"})),
    ],
)
def test_each_member_equals_a_trainer_of_its_own(options):
    data = DataLoader(graphs(24), 8), loaders()[1]
    ensemble = gs.EnsembleModule(lambda: Scheduled(dropout=0), 3)
    alone = copy.deepcopy(ensemble.members)
    trainer = make_trainer(max_epochs=4, **options)
    trainer.fit(ensemble, *data)
    losses = []
    for index, model in enumerate(alone):
        own = make_trainer(max_epochs=4, **options)
        own.fit(model, *data)
        losses.append(float(own.callback_metrics["val_loss"]))
        assert same_weights(model, ensemble.members[index])
        assert float(trainer.callback_metrics[f"member_{index}/val_loss"]) == losses[-1]
    assert float(trainer.callback_metrics["val_loss"]) == pytest.approx(sum(losses) / 3)
    assert trainer.global_step == own.global_step


def test_a_member_does_not_depend_on_its_neighbours():
    few, many = (fitted(gs.EnsembleModule(Scheduled, count, patience=1), max_epochs=6) for count in (2, 4))
    assert all(map(same_weights, few.members, many.members))
    assert not same_weights(*few.members)


def test_what_varies():
    L.seed_everything(0)  # as LightningCLI does
    assert not same_weights(*gs.EnsembleModule(GraphNet, 2).members)
    assert same_weights(*fitted(gs.EnsembleModule(GraphNet, 2, vary=())).members)
    noisy = gs.EnsembleModule(GraphNet, 2, vary=["train"])
    assert same_weights(*noisy.members) and not same_weights(*fitted(noisy).members)


def test_lazy_layers_get_their_own_initialisation():
    ensemble, loader = gs.EnsembleModule(lambda: NodeNet(GCNConv, -1), 2, vary=["init"]), DataLoader([node_graph()])
    make_trainer(max_epochs=1).fit(ensemble, loader, loader)
    first, second = (member.first.lin.weight for member in ensemble.members)
    assert (first - second).abs().max() > 0.2


@pytest.mark.parametrize("saved", ["during", swept("after")])
def test_a_resumed_run_equals_an_unbroken_one(saved, tmp_path):
    def run(max_epochs, path=None):
        curves, ensemble = Curves(), gs.EnsembleModule(Scheduled, 4, patience=2)
        callbacks = gs.ChurnCallback(), gs.DisagreementCallback(), ModelCheckpoint(tmp_path, f"during{max_epochs}")
        trainer = make_trainer(*callbacks, curves, max_epochs=max_epochs, enable_checkpointing=True)
        trainer.fit(ensemble, *loaders(), ckpt_path=path, weights_only=True)
        trainer.save_checkpoint(tmp_path / f"after{max_epochs}.ckpt")
        return ensemble, curves.rows

    whole, curves = run(7)
    first = run(3)[1]
    resumed, second = run(7, tmp_path / f"{saved}3.ckpt")
    assert second and first + second == curves
    assert same_weights(whole, resumed)


def test_hooks_metrics_and_loaders_of_the_members(tmp_path):
    class Busy(GraphNet):
        def __init__(self):
            super().__init__()
            self.mean, self.seen = MeanMetric(), []

        def on_train_batch_end(self, outputs, batch, batch_idx):
            self.seen.append((float(outputs["loss"]), self.optimizers().param_groups[0]["lr"]))

        def validation_step(self, data, batch_idx, dataloader_idx):
            self.mean(data.y)
            self.log_dict({"val_label": data.y.float().mean()}, batch_size=data.num_graphs, prog_bar=True)

        def on_validation_epoch_end(self):
            self.log("val_mean", self.mean)

        def train_dataloader(self):
            return loaders()[0]

        def val_dataloader(self):
            return [DataLoader(graphs(3)), DataLoader(graphs(2))]

    ensemble = gs.EnsembleModule(Busy, 2)
    trainer = make_trainer(LearningRateMonitor(), logger=CSVLogger(tmp_path))
    trainer.fit(ensemble)
    assert [len(member.seen) for member in ensemble.members] == [6, 6]
    assert ensemble.members[0].seen != ensemble.members[1].seen
    logged = trainer.callback_metrics
    assert (logged["val_label/dataloader_idx_0"], logged["val_label/dataloader_idx_1"]) == (1, 0.5)
    assert logged["val_mean"] == pytest.approx(0.8) and "train_loss" in logged
    assert "log" not in vars(ensemble.members[0])


def test_test_and_predict():
    class Predicting(GraphNet):
        def predict_step(self, data):
            return self(data.x, data.edge_index, data.batch)

    ensemble, batch = gs.EnsembleModule(Predicting, 2).eval(), batch_of(4)
    expected = sum(float(member.loss(batch).detach()) for member in ensemble.members) / 2
    assert make_trainer().test(ensemble, DataLoader(graphs(4), 4), verbose=False)[0]["test_loss"] == pytest.approx(
        expected
    )
    (stacked,) = make_trainer().predict(ensemble, DataLoader(graphs(4), 4))
    assert torch.equal(stacked, ensemble(batch.x, batch.edge_index, batch.batch))


def test_a_diverged_member_stops_and_spares_the_others():
    ensemble = gs.EnsembleModule(GraphNet, 3, patience=5)
    ensemble.members[2].head.bias.data.fill_(math.nan)
    with pytest.warns(UserWarning, match=r"member.s. \[2\] returned NaN"):
        fitted(ensemble, gs.DisagreementCallback(), gradient_clip_val=1.0)
    healthy = fitted(gs.EnsembleModule(GraphNet, 2, patience=5), gradient_clip_val=1.0)
    assert all(map(same_weights, healthy.members, ensemble.members))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"automatic_optimization": False}, "manual optimisation"),
        ({"backward": lambda self, loss: loss.backward()}, "backward"),
        ({"optimizer_step": lambda self, *args: None}, "optimizer_step"),
        ({"on_after_batch_transfer": lambda self, batch, index: batch}, "on_after_batch_transfer"),
        ({"configure_callbacks": lambda self: []}, "configure_callbacks"),
        ({"configure_optimizers": lambda self: torch.optim.LBFGS(self.parameters())}, "LBFGS"),
        ({"configure_optimizers": lambda self: [torch.optim.SGD([p]) for p in self.head.parameters()]}, "2 optimisers"),
        ({"on_train_batch_start": lambda self, batch, index: -1}, "returning -1"),
    ],
)
def test_what_lock_step_cannot_honour_is_named(attributes, message):
    with pytest.raises(NotImplementedError, match=f"{message}.*fit_seeds"):
        fitted(gs.EnsembleModule(type("Odd", (GraphNet,), attributes), 2))


def test_bad_arguments():
    shared = GraphNet()
    with pytest.raises(ValueError, match="num_members"):
        gs.EnsembleModule(GraphNet, 1)
    with pytest.raises(TypeError, match="`factory` must build"):
        gs.EnsembleModule(shared, 2)
    with pytest.raises(NotImplementedError, match="vary='data'"):
        gs.EnsembleModule(GraphNet, 2, vary=["data"])
    with pytest.raises(ValueError, match="share trainable parameters"):
        fitted(gs.EnsembleModule(lambda: shared, 2))
    with pytest.warns(UserWarning, match="identical weights"):
        fitted(gs.EnsembleModule(lambda: copy.deepcopy(shared), 2))
    with pytest.raises(ValueError, match="'loss'.*val_loss"):
        fitted(gs.EnsembleModule(GraphNet, 2, patience=1, monitor="loss"))
    with pytest.raises(ValueError, match="needs validation"):
        make_trainer().fit(gs.EnsembleModule(GraphNet, 2, patience=1), loaders()[0])
    with pytest.raises(TypeError, match="must be `LightningModule`s; Identity is not"):
        fitted(gs.EnsembleModule(torch.nn.Identity, 2))


def test_from_checkpoints(tmp_path):
    models, paths = [GraphNet(), GraphNet()], [tmp_path / "a.ckpt", tmp_path / "b.pt"]
    trainer = make_trainer()
    trainer.fit(models[0], *loaders())
    trainer.save_checkpoint(paths[0])
    torch.save(models[1].state_dict(), paths[1])
    assert all(map(same_weights, gs.EnsembleModule.from_checkpoints(GraphNet, paths).members, models))
    with pytest.raises(ValueError, match=r"head.weight has shape \[3, 8\], not \[5, 8\]"):
        gs.EnsembleModule.from_checkpoints(lambda: GraphNet(5), paths)
    paths[1].write_bytes(paths[1].read_bytes()[:500])
    with pytest.raises(ValueError, match="b.pt: it is damaged"):
        gs.EnsembleModule.from_checkpoints(GraphNet, paths)


def test_an_ensembles_own_checkpoint(tmp_path):
    ensemble, trainer, path = gs.EnsembleModule(GraphNet, 2), make_trainer(), tmp_path / "all.ckpt"
    trainer.fit(ensemble, *loaders())
    trainer.save_checkpoint(path)
    assert same_weights(gs.EnsembleModule.load_from_checkpoint(path, factory=GraphNet, num_members=2), ensemble)
    with pytest.raises(ValueError, match="whole ensemble"):
        gs.EnsembleModule.from_checkpoints(GraphNet, [path, path])
