import os
from functools import partial
from pathlib import Path

import joblib
import lightning as L
import pytest
import torch
from support.graphs import graphs, loaders
from support.models import EdgeFeatureNet, GraphNet, Reporting, make_trainer, same_weights
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab._shortcuts import shortcuts_allowed


def run(folder, factory=GraphNet, data=None, **options):
    defaults = {"seeds": 3, "max_epochs": 2, "progress": False, "accelerator": "cpu"}
    return gs.fit_seeds(factory, *(data or loaders()), dirpath=folder, **defaults | options)


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.ckpt")}


def test_it_equals_lock_step(tmp_path):
    ensemble = gs.EnsembleModule(GraphNet, 3, patience=1)
    make_trainer(max_epochs=5).fit(ensemble, *loaders())
    assert same_weights(run(tmp_path, vary=["init", "train"], patience=1, max_epochs=5), ensemble)


@pytest.mark.parametrize("vary", [[], ["init"], ["train"], ["data"]])
def test_each_source_is_varied_or_held(vary, tmp_path):
    own_generator = DataLoader(graphs(24), 8, shuffle=True, generator=torch.Generator())
    assert same_weights(*run(tmp_path, data=[own_generator], seeds=2, vary=vary).members) == (not vary)


def test_every_seed_sees_the_same_random_split(tmp_path):
    splits = []

    class Splitting(L.LightningDataModule):
        def setup(self, stage):
            splits.append(torch.randperm(24)[:16].tolist())

        def train_dataloader(self):
            return DataLoader([graphs(24)[i] for i in splits[-1]], 8, shuffle=True)

    run(tmp_path, data=[None, None, Splitting()])
    assert len(splits) == 4 and all(split == splits[0] for split in splits)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    run("~/seeds", seeds=2, max_epochs=1)
    assert set(stamps(tmp_path / "home" / "seeds")) == {"seed_0.ckpt", "seed_1.ckpt"} and not Path("~").exists()


def test_manual_optimisation(tmp_path):
    class Manual(GraphNet):
        automatic_optimization = False

        def training_step(self, data, batch_idx):
            self.optimizers().zero_grad()
            self.manual_backward(self.loss(data))
            self.optimizers().step()

    assert same_weights(run(tmp_path / "manual", Manual), run(tmp_path / "automatic"))


@pytest.mark.parametrize("fault", [RuntimeError, KeyboardInterrupt])
def test_a_failure_or_a_kill_loses_no_finished_seed(fault, tmp_path):
    started = []

    class Flaky(GraphNet):
        def on_fit_start(self):
            started.append(1)
            if len(started) == 2:
                raise fault("out of luck")

    with pytest.raises((RuntimeError, SystemExit), match=r"Seed.s. \[1\] failed.*out of luck|^1$"):
        run(tmp_path, Flaky)
    kept = stamps(tmp_path)
    assert set(kept) == ({"seed_0.ckpt", "seed_2.ckpt"} if fault is RuntimeError else {"seed_0.ckpt"})
    ensemble = run(tmp_path, Flaky)
    assert len(started) == 4 and kept.items() <= stamps(tmp_path).items()
    assert same_weights(ensemble, run(tmp_path / "unbroken"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"factory": partial(GraphNet, dropout=0.1)}, "model.dropout"),
        ({"factory": partial(GraphNet, lr=0.1)}, "model.lr"),
        ({"max_epochs": 3}, "max_epochs"),
        ({"vary": ["init"]}, "vary"),
        ({"patience": 3}, "early stopping"),
        ({"data": (DataLoader(graphs(24, start=1), 8, shuffle=True), loaders()[1])}, "train data"),
    ],
)
def test_a_folder_of_another_configuration_is_refused(change, named, tmp_path):
    run(tmp_path, seeds=2)
    before = stamps(tmp_path)
    with pytest.raises(ValueError, match=f"another configuration: .*{named}"):
        run(tmp_path, **change)
    assert stamps(tmp_path) == before


def test_progress_is_shown(tmp_path, capsys):
    run(tmp_path, progress=True)
    assert "3/3" in capsys.readouterr().err


def with_workers():
    return [DataLoader(graphs(24), 8, shuffle=True, num_workers=1, persistent_workers=True)]


def test_threads_take_turns(tmp_path):
    with joblib.parallel_config(backend="threading"), pytest.warns(UserWarning, match="`n_jobs` is ignored: threads"):
        threaded = run(tmp_path / "threads", n_jobs=3)
    assert same_weights(threaded, run(tmp_path / "plain"))


class Unloadable(float):
    def __reduce__(self):
        return divmod, (1, 0)


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_on_cores_and_on_a_cluster(backend, tmp_path, monkeypatch, request):
    from distributed import Client

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)

    def plain():
        return gs.SupervisedModule(EdgeFeatureNet(), lambda out, y: torch.nn.functional.cross_entropy(out, y))

    def stabilized(**options):
        data, options = [DataLoader(graphs(8), 8)] * 3, {"num_seeds": 2, "shares": [], "weights": [1], **options}
        tried = gs.study.stabilize(GraphNet, data, reference=release, max_epochs=1, progress=False, **options)
        return {name: model.state_dict() for name, model in tried.models.items()}

    class Switched(GraphNet):
        def on_train_start(self):
            self.head.bias.data.fill_(100 if shortcuts_allowed() else -100)

    def had_shortcuts(name):
        return {bool(member.head.bias[0] > 0) for member in run(tmp_path / name, Switched, seeds=2, n_jobs=2).members}

    release = GraphNet()
    folds = [(DataLoader(graphs(8, start), 8), None) for start in (0, 8)]
    if backend == "dask":
        cluster = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        }
        client = Client(n_workers=1, threads_per_worker=2, **cluster)
        request.addfinalizer(client.close)
    with joblib.parallel_config(backend=backend):
        spread = run(tmp_path / "spread", Reporting, with_workers(), n_jobs=2)
        with pytest.raises(RuntimeError, match="failed: ZeroDivisionError"):
            run(tmp_path / "lost", partial(Reporting, lr=Unloadable(0.1)), n_jobs=2)
        wrapped = run(tmp_path / "wrapped", plain, [None], folds=folds, seeds=2, n_jobs=2)
        steadied = stabilized(n_jobs=2)
        with gs.no_shortcuts():  # the workers are running already
            assert had_shortcuts("without") == {False}
        assert had_shortcuts("with") == {True}
    torch.testing.assert_close(steadied, stabilized(), atol=1e-4, rtol=1e-3)
    expected = run(tmp_path / "wrapped here", plain, [None], folds=folds, seeds=2)
    torch.testing.assert_close(wrapped.state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-3)
    for far, near in zip(spread.members, run(tmp_path / "here", Reporting, with_workers()).members, strict=True):
        assert far.process != near.process == os.getpid()
        torch.testing.assert_close(list(far.parameters()), list(near.parameters()), atol=1e-4, rtol=1e-3)


def test_a_checkpoint_callback_and_a_factory_that_seeds_itself(tmp_path):
    def seeded():
        torch.manual_seed(12345)
        return GraphNet()

    with pytest.warns(UserWarning, match="identical weights"):
        run(tmp_path / "seeds", seeded, seeds=2, callbacks=L.pytorch.callbacks.ModelCheckpoint(tmp_path / "best"))
    assert len(stamps(tmp_path / "best")) == 2
