import copy
import math

import lightning as L
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.strategies import SingleDeviceStrategy
from support import reference
from support.graphs import graphs, loaders, node_graph, sampled
from support.models import Curves, GraphNet, NodeNet, make_trainer, same_weights
from support.sweeps import crossed, swept
from support.vgae import short_vgae
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim.swa_utils import get_ema_avg_fn
from torch_geometric import explain as pyg
from torch_geometric.data import Batch
from torch_geometric.data.lightning import LightningDataset, LightningNodeData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, SAGEConv
from torch_geometric.transforms import ToSparseTensor

import lightning_gnnstab as gs
from lightning_gnnstab import explanation

VAL = Batch.from_data_list(graphs(13, start=100))
CALLBACKS = {
    "churn": gs.ChurnCallback,
    "disagreement": lambda: gs.DisagreementCallback([GraphNet(), GraphNet()]),
    "oar": gs.OARCallback,
    "explainers": lambda: gs.OARCallback(
        {
            "ours": explanation.GNNExplainer(3),
            "stock": pyg.GNNExplainer(2),
            "pg": pyg.PGExplainer(1),
            "refine": explanation.ReFine(1, steps=1),
            "random": "random",
            "rude": lambda model, batch: model.zero_grad() or torch.rand(batch.num_edges),
        },
        ood=None,
        max_explanations=3,
    ),
}


@torch.no_grad()
def probs(model, batch=VAL):
    return copy.deepcopy(model).eval()(batch.x, batch.edge_index, batch.batch).softmax(1)


def expected_flips(new, old, target):
    new, old = new.argmax(1), old.argmax(1)
    found = (new != old, (old == target) & (new != target), (old != target) & (new == target))
    return {
        f"val/{k}": float(v.float().mean())
        for k, v in zip(("churn", "negative_flips", "positive_flips"), found, strict=True)
    }


def ours(logged):
    return {key: float(value) for key, value in logged.items() if key.startswith(("val/", "test/"))}


TRAINERS = [
    {},
    {"precision": "bf16-mixed"},
    {"accumulate_grad_batches": 2, "val_check_interval": 1},
    {"precision": "64-true"},
]


@pytest.mark.parametrize(("name", "options"), crossed(CALLBACKS, TRAINERS))
@short_vgae()
def test_training_ends_with_bit_identical_weights(name, options):
    def run(*callbacks):
        L.seed_everything(1)
        model, trainer = GraphNet(), make_trainer(*callbacks, **options)
        trainer.fit(model, *loaders())
        return model, ours(trainer.callback_metrics)

    watched, logged = run(CALLBACKS[name]())
    assert same_weights(watched, run()[0])
    assert logged and all(map(math.isfinite, logged.values()))


def test_churn_against_the_previous_validation_on_a_shuffled_loader():
    model, curves, history = GraphNet(lr=0.1), Curves(), []
    history.append(probs(model))
    keep = L.pytorch.callbacks.LambdaCallback(on_train_epoch_end=lambda t, module: history.append(probs(module)))
    shuffled = DataLoader(graphs(13, start=100), 4, shuffle=True)
    make_trainer(gs.ChurnCallback(), curves, keep, max_epochs=3).fit(model, loaders()[0], shuffled)
    assert [ours(row) for row in curves.rows] == [
        pytest.approx(expected_flips(history[i + 1], history[i], VAL.y)) for i in range(3)
    ]
    assert all(row["val/churn"] > 0 for row in curves.rows)


@pytest.mark.parametrize("kind", ["module", "checkpoint"])
def test_churn_against_a_fixed_reference(kind, tmp_path):
    model, old = GraphNet(), GraphNet()
    torch.save({"state_dict": old.state_dict()}, tmp_path / "old.ckpt")
    callback = gs.ChurnCallback(old if kind == "module" else tmp_path / "old.ckpt")
    expected = expected_flips(probs(model), probs(old), VAL.y)
    assert ours(make_trainer(callback).validate(model, loaders()[1], verbose=False)[0]) == pytest.approx(expected)
    assert make_trainer(callback).test(model, loaders()[1], verbose=False)[0]["test/churn"] == pytest.approx(
        expected["val/churn"]
    )
    assert old.training


def test_churn_over_many_batches():
    model, old, items = GraphNet(), GraphNet(), graphs(70)
    whole = Batch.from_data_list(items)
    logged = make_trainer(gs.ChurnCallback(old)).validate(model, DataLoader(items, 2), verbose=False)[0]
    assert ours(logged) == pytest.approx(expected_flips(probs(model, whole), probs(old, whole), whole.y))


def test_churn_without_any_earlier_weights_is_nan_not_zero():
    with pytest.warns(UserWarning, match="no earlier weights"):
        assert math.isnan(
            make_trainer(gs.ChurnCallback()).validate(GraphNet(), loaders()[1], verbose=False)[0]["val/churn"]
        )


def test_churn_of_one_logit():
    class Binary(GraphNet):
        def loss(self, data):
            return self(data.x, data.edge_index, data.batch).sum()

    model, items = Binary(1).eval(), [graph.update({"y": graph.y % 2}) for graph in graphs(13)]
    opposite = copy.deepcopy(model)
    for parameter in opposite.head.parameters():
        parameter.data.neg_()
    assert (
        make_trainer(gs.ChurnCallback(opposite)).validate(model, DataLoader(items, 5), verbose=False)[0]["val/churn"]
        == 1
    )


def test_disagreement_equals_the_reference():
    ensemble = gs.EnsembleModule(GraphNet, 3)
    trainer = make_trainer(gs.DisagreementCallback())
    trainer.fit(ensemble, *loaders())
    expected = reference.measures(torch.stack([probs(member) for member in ensemble.members]), VAL.y)
    keys = {f"val/disagreement_{key}": key for key in ("normalized", "true", "false", "mae")}
    keys |= {f"val/{key}": key for key in ("disagreement", "stable_fraction")}
    assert ours(trainer.callback_metrics) == pytest.approx({log: expected[key] for log, key in keys.items()}, abs=1e-6)
    first, *others = ensemble.members
    again = make_trainer(gs.DisagreementCallback(others)).validate(first, loaders()[1], verbose=False)[0]
    assert ours(again) == pytest.approx(ours(trainer.callback_metrics))


@short_vgae()
def test_oar_equals_the_functions():
    model, callback = GraphNet(), gs.OARCallback(ratio=0.3)
    trainer = make_trainer(callback)
    trainer.fit(model, *loaders())
    mask = gs.explain(model, VAL, "saliency")
    scores = gs.score_explanations(model, VAL, mask, ood=gs.fit_ood(graphs(24)), ratio=0.3)
    expected = [
        scores.score.mean(),
        scores.simoar.mean(),
        scores.ess.mean(),
        explanation.recall_precision(model, VAL, mask)[0].nanmean(),
    ]
    expected = dict(zip(("val/oar", "val/simoar", "val/oar_ess", "val/recall"), map(float, expected), strict=True))
    assert ours(trainer.callback_metrics) == pytest.approx(expected, abs=1e-5)
    assert trainer.test(model, loaders()[1], verbose=False)[0]["test/oar"] == pytest.approx(
        expected["val/oar"], abs=1e-5
    )
    assert not any("encoder" in key for key in model.state_dict())


@pytest.mark.parametrize("size", [60, 1200])  # the larger is thinned out on the way
def test_the_explained_sample_ignores_order_and_batching(size):
    model, items, counts = GraphNet(), graphs(size), []

    def explainer(model, batch):
        counts.append(len(batch.to_data_list()))
        return batch.edge_truth

    def run(loader):
        return ours(
            make_trainer(gs.OARCallback(explainer, None, max_explanations=5)).validate(model, loader, verbose=False)[0]
        )

    assert run(DataLoader(items, size // 8, shuffle=True)) == pytest.approx(run(DataLoader(items, size)), abs=1e-6)
    assert counts == [5, 5]


def test_an_ensemble_gets_the_mean_of_its_members():
    ensemble, old = gs.EnsembleModule(GraphNet, 2), GraphNet()
    whole, first, second = (
        ours(make_trainer(gs.ChurnCallback(old), gs.OARCallback(ood=None)).validate(m, loaders()[1], verbose=False)[0])
        for m in (ensemble, *ensemble.members)
    )
    assert whole == pytest.approx({key: (first[key] + second[key]) / 2 for key in first}, abs=1e-6)


@pytest.mark.parametrize("source", ["sampled", swept("lightning"), swept("adj_t"), "cached"])
def test_node_tasks_in_every_form(source):
    data, conv = node_graph(), SAGEConv if source == "adj_t" else GCNConv
    model, old = NodeNet(conv, **({"cached": True} if source == "cached" else {})), NodeNet(conv)
    del data.edge_attr
    options = {"dataloaders": DataLoader([data])}
    if source == "sampled":
        options = {"dataloaders": sampled(data, data.val_mask, shuffle=True)}
    elif source == "lightning":
        options = {"datamodule": LightningNodeData(data, loader="full")}
    elif source == "adj_t":
        options = {"dataloaders": DataLoader([ToSparseTensor()(data)])}
    logged = make_trainer(gs.ChurnCallback(old), gs.OARCallback(ood=None, num_samples=400)).validate(
        model, verbose=False, **options
    )[0]
    with torch.no_grad():
        new, before = (m.eval()(data.x, data.edge_index)[data.val_mask] for m in (model, old))
    mask = gs.explain(model, data, "saliency", index=data.val_mask)
    simoar = gs.score_explanations(model, data, mask, index=data.val_mask, num_samples=400).score.mean()
    expected = expected_flips(new, before, data.y[data.val_mask]) | {"val/simoar": float(simoar)}
    assert {key: logged[key] for key in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("source", [swept("full"), "sampled", swept("lazy"), "generator"])
@short_vgae()
def test_fitting_a_node_model_is_undisturbed(source):
    def run(*callbacks):
        torch.manual_seed(2)
        data, model = node_graph(), NodeNet(features=-1 if source == "lazy" else 4)
        train = sampled(data, data.train_mask, shuffle=True) if source == "sampled" else DataLoader([data])
        train = (data for _ in range(3)) if source == "generator" else train
        trainer = make_trainer(*callbacks, num_sanity_val_steps=0, max_epochs=1)
        trainer.fit(model, train, DataLoader([data]))
        return model, ours(trainer.callback_metrics)

    watched, logged = run(gs.ChurnCallback(), gs.OARCallback({"a": "saliency", "b": explanation.CXPlain(1)}))
    assert same_weights(watched, run()[0]) and logged["val/churn"] > 0 and logged["val/oar/b"] != 0


@short_vgae()
def test_pygs_data_module_for_graphs():
    trainer = make_trainer(gs.ChurnCallback(), gs.OARCallback(), max_epochs=1)
    model = GraphNet()
    before = probs(model)
    trainer.fit(model, LightningDataset(graphs(24), graphs(13, start=100), batch_size=6))
    assert trainer.callback_metrics["val/churn"] == pytest.approx(
        expected_flips(probs(model), before, VAL.y)["val/churn"]
    )


@short_vgae()
def test_several_loaders_and_several_callbacks_of_one_class(tmp_path):
    model, old = GraphNet(), GraphNet()
    callbacks = gs.ChurnCallback(), gs.ChurnCallback(old), gs.OARCallback(), gs.OARCallback("random")
    trainer = make_trainer(*callbacks)
    trainer.fit(model, loaders()[0], [DataLoader(graphs(3)), loaders()[1]])
    logged = ours(trainer.callback_metrics)
    assert logged["val/churn/reference/dataloader_idx_1"] == pytest.approx(
        expected_flips(probs(model), probs(old), VAL.y)["val/churn"]
    )
    assert {
        "val/churn/dataloader_idx_0",
        "val/oar/saliency/dataloader_idx_0",
        "val/oar/random/dataloader_idx_1",
    } <= logged.keys()
    trainer.save_checkpoint(tmp_path / "both.ckpt")
    assert (
        len(torch.load(tmp_path / "both.ckpt", weights_only=True)["callbacks"]) == 3
    )  # a fixed reference has no state
    twins = make_trainer(
        gs.OARCallback(ood=None), gs.OARCallback(ood=None, ratio=0.3), gs.OARCallback(ood=None, name="x")
    )
    logged = twins.validate(model, loaders()[1], verbose=False)[0]
    assert logged["val/simoar/x"] == logged["val/simoar/saliency"] != logged["val/simoar/saliency_2"]


@pytest.mark.parametrize(
    ("name", "key"), [("churn", "val/churn"), swept("disagreement", "val/disagreement"), swept("oar", "val/oar")]
)
@short_vgae()
def test_they_serve_as_monitors(name, key, tmp_path):
    best, curves = ModelCheckpoint(tmp_path, monitor=key), Curves()
    stop = EarlyStopping(key, min_delta=5, patience=2)
    make_trainer(CALLBACKS[name](), best, stop, curves, max_epochs=9, enable_checkpointing=True).fit(
        GraphNet(), *loaders()
    )
    assert len(curves.rows) == 3 and best.best_model_score == min(row[key] for row in curves.rows)
    assert GraphNet.load_from_checkpoint(best.best_model_path, weights_only=True).training


def test_every_n_epochs_logs_at_the_first_validation_but_not_in_the_sanity_check():
    epochs = []

    def explainer(model, batch):
        epochs.append(model.current_epoch)
        return batch.edge_truth

    make_trainer(
        gs.OARCallback(explainer, None, every_n_epochs=3), EarlyStopping("val/simoar", patience=9), max_epochs=7
    ).fit(GraphNet(), *loaders())
    assert epochs == [0, 2, 5]


@pytest.mark.parametrize("every", [swept(1), 2])
@short_vgae()
def test_a_resumed_run_has_the_curves_of_an_unbroken_one(every, tmp_path):
    def run(max_epochs, path=None, train=24):
        torch.manual_seed(0)
        curves, saver = Curves(), ModelCheckpoint(tmp_path / str(max_epochs), "last")
        oar = gs.OARCallback(every_n_epochs=every, train_graphs=graphs(train))
        trainer = make_trainer(gs.ChurnCallback(), oar, saver, curves, max_epochs=max_epochs, enable_checkpointing=True)
        trainer.fit(
            GraphNet(dropout=0, lr=0.1), DataLoader(graphs(24), 8), loaders()[1], ckpt_path=path, weights_only=True
        )
        return curves.rows

    # Other graphs for the VGAE in the second half show that it comes from the checkpoint.
    assert run(2) + run(4, tmp_path / "2" / "last.ckpt", train=5) == run(4)


@short_vgae()
def test_validate_then_fit():
    model, trainer = GraphNet(), make_trainer(gs.ChurnCallback(GraphNet()), gs.OARCallback())
    with pytest.warns(UserWarning, match="learns from the evaluated graphs"):
        trainer.validate(model, loaders()[1], verbose=False)
    trainer.fit(model, *loaders())
    expected = gs.score_explanations(model, VAL, gs.explain(model, VAL, "saliency"), ood=gs.fit_ood(graphs(24)))
    assert trainer.callback_metrics["val/oar"] == pytest.approx(float(expected.score.mean()), abs=1e-6)


def test_batches_without_labelled_rows():
    class Quiet(GraphNet):
        def validation_step(self, data): ...

    model, old, items = Quiet(), GraphNet(), graphs(13, start=100)
    unlabelled = [graph.update({"y": torch.tensor([-100])}) for graph in graphs(5)]

    def run(items):
        callbacks = gs.ChurnCallback(old), gs.DisagreementCallback([old]), gs.OARCallback(ood=None)
        return ours(make_trainer(*callbacks).validate(model, DataLoader(items, 5), verbose=False)[0])

    assert run(unlabelled + items) == pytest.approx(run(items), abs=1e-6)
    with pytest.warns(UserWarning, match="is NaN"):
        assert all(map(math.isnan, run(unlabelled).values()))


@pytest.mark.parametrize("stance", ["force_eager", swept("default")])
def test_a_compiled_module(stance):
    class Silent(GraphNet):  # torch cannot trace Lightning's `log`
        def training_step(self, data, batch_idx):
            return self.loss(data)

        def validation_step(self, data, batch_idx):
            return self.loss(data)

    def run(compiled):
        torch.manual_seed(0)
        model, trainer = Silent(dropout=0), make_trainer(gs.ChurnCallback(), gs.OARCallback(ood=None))
        trainer.fit(
            torch.compile(model, backend="eager") if compiled else model,
            DataLoader(graphs(8), 8),
            DataLoader(graphs(9), 9),
        )
        return ours(trainer.callback_metrics)

    with torch.compiler.set_stance(stance):
        assert run(True) == pytest.approx(run(False), abs=1e-5)


@short_vgae()
def test_a_pytorch_lightning_trainer():
    class Legacy(pytorch_lightning.LightningModule):
        forward, loss, configure_optimizers = GraphNet.forward, GraphNet.loss, GraphNet.configure_optimizers
        training_step, validation_step = GraphNet.training_step, GraphNet.validation_step

        def __init__(self, source):
            super().__init__()
            self.first, self.second, self.norm, self.head = source.first, source.second, source.norm, source.head
            self.dropout, self.lr = source.dropout, source.lr

    def run(wrap, trainer_class):
        torch.manual_seed(0)
        trainer = make_trainer(
            *(CALLBACKS[name]() for name in ("churn", "disagreement", "oar")), trainer_class=trainer_class
        )
        trainer.fit(wrap(GraphNet()), *loaders())
        return ours(trainer.callback_metrics)

    assert run(Legacy, pytorch_lightning.Trainer) == run(lambda model: model, L.Trainer)


def test_tensorboard_gets_pictures_and_other_loggers_scalars(tmp_path):
    board, table = TensorBoardLogger(tmp_path), CSVLogger(tmp_path, "csv")
    trainer = make_trainer(gs.DisagreementCallback(), gs.OARCallback(ood=None), logger=[board, table], max_epochs=3)
    trainer.fit(gs.EnsembleModule(GraphNet, 3), *loaders())
    events = EventAccumulator(board.log_dir, {"images": 0, "histograms": 0}).Reload()
    assert events.Scalars("val/simoar")[-1].value == trainer.callback_metrics["val/simoar"]
    assert [len(events.Images(f"val/{key}")) for key in ("disagreement_pairs", "explanations")] == [1, 1]
    histogram = events.Histograms("val/item_instability")[-1].histogram_value
    assert histogram.num == 13 and histogram.bucket[0] / 13 == pytest.approx(
        trainer.callback_metrics["val/stable_fraction"]
    )
    assert "val/disagreement_mae" in (tmp_path / "csv" / "version_0" / "metrics.csv").read_text()


def test_bad_setups():
    class Unusual(SingleDeviceStrategy): ...

    with pytest.raises(NotImplementedError, match="refuses Unusual"):
        make_trainer(gs.ChurnCallback(), strategy=Unusual()).fit(GraphNet(), *loaders())
    with pytest.raises(ValueError, match="at least two members"):
        make_trainer(gs.DisagreementCallback()).fit(GraphNet(), *loaders())
    with pytest.warns(gs.GNNStabWarning, match="`members` has 4 classes and `module` 3"):
        make_trainer(gs.DisagreementCallback([GraphNet(4)])).fit(GraphNet(), *loaders())
    with pytest.raises(ValueError, match="no true edges under 'motif'"):
        make_trainer(gs.OARCallback(ood=None, truth_key="motif")).fit(GraphNet(), *loaders())
    with pytest.raises(TypeError, match="unexpected keyword argument 'ration'"):
        gs.OARCallback(ration=0.2)


def test_a_model_that_cannot_be_called_fails_in_the_sanity_check_not_after_an_epoch():
    trainer = make_trainer(gs.ChurnCallback(adapter=gs.ModelAdapter(level="node")))
    with pytest.raises(ValueError, match="`level` is 'node'"):
        trainer.fit(GraphNet(), *loaders())
    assert trainer.global_step == 0


@pytest.mark.parametrize("in_place", [swept(False), True])
@short_vgae()
def test_a_model_that_changes_its_batch_is_measured_like_one_that_does_not(in_place):
    class Pure(GraphNet):
        def forward(self, data):
            return super().forward(self.scaled(data), data.edge_index, data.batch)

        def scaled(self, data):
            return 2 * data.x + 1

        def loss(self, data):
            return torch.nn.functional.cross_entropy(self(data), data.y)

    class Changing(Pure):
        def scaled(self, data):
            data.x = data.x.mul_(2).add_(1) if in_place else 2 * data.x + 1
            return data.x

    def run(factory):
        oar = gs.OARCallback({"a": "saliency", "b": explanation.GNNExplainer(3)}, num_samples=4)
        ensemble, trainer = (
            gs.EnsembleModule(factory, 2),
            make_trainer(gs.ChurnCallback(), gs.DisagreementCallback(), oar),
        )
        trainer.fit(ensemble, *loaders(8, 6))
        alone = make_trainer(gs.ChurnCallback(ensemble.members[1]), oar).test(
            ensemble.members[0], loaders(8, 6)[1], verbose=False
        )
        return {key: float(value) for key, value in trainer.callback_metrics.items()} | alone[0]

    assert run(Changing) == run(Pure)


@pytest.mark.parametrize("averaging_first", [swept(True), False])
def test_the_weights_that_validation_runs_on_are_measured(averaging_first):
    class Watched(GraphNet):
        def on_validation_batch_start(self, batch, batch_idx):
            if batch_idx == 0:
                history.append(GraphNet(norm=False))
                history[-1].load_state_dict(self.state_dict())

    history, curves, other = [], Curves(), GraphNet()
    averaging = [
        pytest.importorskip("lightning.pytorch.callbacks.weight_averaging").WeightAveraging(avg_fn=get_ema_avg_fn(0.8))
    ]
    watching = [gs.ChurnCallback(), gs.DisagreementCallback([other]), gs.OARCallback(ood=None)]
    callbacks = averaging + watching if averaging_first else watching + averaging
    trainer = make_trainer(*callbacks, curves, max_epochs=4, num_sanity_val_steps=0)
    trainer.fit(Watched(lr=0.2, norm=False), *loaders())
    for row, old, new in zip(curves.rows[1:], history, history[1:], strict=False):
        expected = expected_flips(probs(new), probs(old), VAL.y)
        expected["val/disagreement_mae"] = float((probs(new) - probs(other)).abs().mean())
        expected["val/simoar"] = float(gs.score_explanations(new, VAL, gs.explain(new, VAL, "saliency")).score.mean())
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert len(curves.rows) == len(history) == 4


@pytest.mark.parametrize("kind", ["attribute", swept("buffer")])
def test_a_head_that_the_step_chooses_is_the_one_measured(kind):
    class TwoTasks(GraphNet):
        def forward(self, x, edge_index, batch):
            return super().forward(x, edge_index, batch) * (1, -3)[int(self.task)]

        def validation_step(self, data, batch_idx, dataloader_idx=0):
            self.task = dataloader_idx if kind == "attribute" else self.task.fill_(dataloader_idx)

    model, old = TwoTasks(), GraphNet()
    model.register_buffer("task", torch.tensor(0)) if kind == "buffer" else setattr(model, "task", 0)
    trainer = make_trainer(gs.ChurnCallback(old), gs.DisagreementCallback([old]), gs.OARCallback(ood=None))
    logged = trainer.validate(model, [loaders()[1], loaders()[1]], verbose=False)
    assert model.task == 1
    for task in range(2):
        model.validation_step(None, 0, task)
        churn = expected_flips(probs(model), probs(old), VAL.y)["val/churn"]
        simoar = float(gs.score_explanations(model, VAL, gs.explain(model, VAL, "saliency")).score.mean())
        found = [logged[task][f"val/{key}/dataloader_idx_{task}"] for key in ("churn", "disagreement", "simoar")]
        assert found == pytest.approx([churn, churn, simoar], abs=1e-6)


@short_vgae()
@pytest.mark.sweep
def test_scripted_layers():
    def run(script, *callbacks):
        L.seed_everything(1)
        model, trainer = GraphNet(), make_trainer(*callbacks)
        model.norm, model.head = script(model.norm), script(model.head)
        trainer.fit(model, *loaders())
        assert model.norm.training and model.head.weight.requires_grad
        return model, ours(trainer.callback_metrics)

    watched, logged = run(torch.jit.script, gs.ChurnCallback(), gs.OARCallback())
    assert same_weights(watched, run(torch.jit.script)[0]) and logged["val/churn"] > 0
    assert logged == pytest.approx(run(lambda layer: layer, gs.ChurnCallback(), gs.OARCallback())[1], abs=1e-4)
