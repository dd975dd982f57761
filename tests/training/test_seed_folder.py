import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EMAWeightAveraging
from support.graphs import graph, loaders
from support.members import Plain
from support.models import GraphNet, same_weights
from support.processes import run_script
from support.sweeps import swept
from support.varied import fit_varied
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab import zoo

STORED = Path(__file__).parents[1] / "stored"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    run_script("-m", "support.varied", folder, PYTHONHASHSEED="1")
    return folder


def test_an_unchanged_model_resumes_in_another_process(filled):
    folder = shutil.copytree(filled, "seeds")
    assert len(fit_varied(folder, seeds=3).members) == 3
    assert contents(filled).items() < contents(folder).items()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"dropout": 0.5}, "head.dropout"),
        ({"act": torch.tanh}, "act was 'relu' and is now 'tanh'"),
        ({"weights": (1.0, 1.01, 1.0)}, "weights"),
        ({"frozen": True}, "'trained' and is now 'frozen'"),
        ({"smoothing": 0.05}, "trial batch"),
        ({"gain": 1.1}, "start of model.head.lins.0.weight"),
        ({"warm_up": 6}, "schedule"),
        ({"max_lr": 0.2}, "optimiser"),
        ({"names": "abce"}, "names"),
    ],
)
def test_a_changed_model_is_refused(change, named, filled):
    before = contents(filled)
    with pytest.raises(ValueError, match=f"another configuration: .*{named}"):
        fit_varied(filled, **change)
    assert contents(filled) == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"act": lambda x: F.leaky_relu(x, 0.1)}, {"act": lambda x: F.leaky_relu(x, 0.2)}),
        swept({"needs_a_fit": True}, {"needs_a_fit": True, "smoothing": 0.05}),
        swept(*({"callbacks": [EMAWeightAveraging(decay=decay)], "lazy": False} for decay in (0.9, 0.5))),
    ],
)
def test_changes_that_no_name_shows(first, second):
    fit_varied("seeds", **first)
    fit_varied("seeds", **first)
    with pytest.raises(ValueError, match="another configuration"):
        fit_varied("seeds", **second)


def fit(factory, *data, folder="seeds", **options):
    return gs.fit_seeds(factory, *data, seeds=2, dirpath=folder, max_epochs=1, progress=False, **options)


def test_one_changed_item_among_many_is_refused():
    items = [graph(0) for _ in range(600)]
    fit(Plain, DataLoader(items, 300))
    items[1].x[0, 0] += 1e-3
    with pytest.raises(ValueError, match="another configuration: the digest of all train data"):
        fit(Plain, DataLoader(items, 300))


def decaying(factor, needs_a_fit=False):
    class Decaying(Plain):
        def on_train_start(self):
            self.started = True

        def training_step(self, data, batch_idx):
            assert not needs_a_fit or self.started
            return self.loss(data)

        def on_train_batch_end(self, *args):
            self.head.weight.data *= factor

    return Decaying


def test_a_change_that_the_trial_step_cannot_show_is_named():
    first = fit(decaying(0.9), loaders(8)[0])
    with pytest.warns(UserWarning, match="the code of Decaying.on_train_batch_end has changed"):
        assert same_weights(first, fit(decaying(0.5), loaders(8)[0]))


def test_without_a_trial_step_any_changed_method_is_refused():
    fit(decaying(0.9, needs_a_fit=True), loaders(8)[0])
    with pytest.raises(ValueError, match="another configuration: the code of Decaying.on_train_batch_end"):
        fit(decaying(0.5, needs_a_fit=True), loaders(8)[0])


def test_a_module_that_can_be_neither_read_nor_tried_resumes_with_a_warning():
    scope = {"Plain": Plain, "__name__": "typed"}
    exec(
        "class Typed(Plain):\n def training_step(self, data): return self.loss(self.trainer.train_dataloader and data)",
        scope,
    )
    fit(scope["Typed"], loaders(8)[0])
    with pytest.warns(UserWarning, match="no source and no trial step"):
        fit(scope["Typed"], loaders(8)[0])


def stored_run(folder, factory=zoo.GIN):
    data = zoo.GraphDataModule(zoo.tr3(20))
    return gs.fit_seeds(
        partial(factory, 1, 3, 4), datamodule=data, seeds=3, dirpath=folder, max_epochs=1, progress=False
    )


def frozen_gin(*sizes):
    model = zoo.GIN(*sizes)
    model.head.requires_grad_(False)
    return model


def test_a_folder_of_version_1_is_watched_from_its_first_use_on():
    folder = shutil.copytree(STORED / "v1" / "seeds", "seeds")
    with pytest.warns(UserWarning, match="has no model.json"):
        stored_run(folder)
    with pytest.raises(ValueError, match="frozen"):
        stored_run(folder, frozen_gin)


@pytest.mark.filterwarnings("error:.*seeds")
@pytest.mark.parametrize("stored", ["v2/seeds", "seeds-v3"])
def test_a_folder_of_version_2_or_3_resumes(stored):
    folder = shutil.copytree(STORED / stored, "seeds")
    with pytest.raises(ValueError, match="frozen"):
        stored_run(folder, frozen_gin)
    assert len(stored_run(folder).members) == 3
    assert contents(STORED / stored).items() < contents(folder).items()


def test_a_lambda_of_version_2_is_compared_by_the_trial_step_and_then_by_its_text():
    folder = shutil.copytree(STORED / "seeds-v2-lambda", "seeds")
    with pytest.warns(UserWarning, match="model.act"), pytest.raises(ValueError, match="trial batch"):
        fit_varied(folder, act=lambda x: F.leaky_relu(x, 0.2))
    with pytest.warns(UserWarning, match="the functions in model.act are compared only by their names"):
        fit_varied(folder, act=lambda x: F.leaky_relu(x, 0.1))
    assert contents(STORED / "seeds-v2-lambda").items() < contents(folder).items()
    with pytest.raises(ValueError, match="another configuration: model.act"):
        fit_varied(folder, act=lambda x: F.leaky_relu(x, 0.1).clamp(max=1e6))


def test_folds_of_version_2_resume():
    folder = shutil.copytree(STORED / "seeds-v2-folds", "seeds")
    with pytest.raises(ValueError, match="another configuration: train data of fold 1"):
        fit(GraphNet, folds=[loaders(8), loaders(10)], patience=1)
    fit(GraphNet, folds=[loaders(8), loaders(9)], patience=1)
    assert contents(STORED / "seeds-v2-folds").items() < contents(folder).items()


def test_a_newer_or_damaged_record_is_named():
    folder = shutil.copytree(STORED / "seeds-v3", "seeds")
    Path("seeds/fingerprint.json").write_text("{")
    with pytest.raises(ValueError, match="no readable fingerprint.json"):
        stored_run(folder)
    Path("seeds/seeds.json").write_text('{"version": 4}')
    with pytest.raises(ValueError, match="format version 4"):
        stored_run(folder)


def test_runs_at_the_same_time_share_a_folder_if_they_share_a_configuration():
    meanwhile = []

    class Interrupted(GraphNet):
        def on_train_start(self):
            while meanwhile:
                meanwhile.pop()()

    def run(seeds, folder="seeds", lr=0.02):
        options = {"max_epochs": 1, "progress": False, "accelerator": "cpu"}
        return gs.fit_seeds(partial(Interrupted, lr=lr), loaders(8)[0], seeds=seeds, dirpath=folder, **options)

    def intrude():
        with pytest.raises(ValueError, match="is being filled by a run of another configuration"):
            run([0, 1], lr=0.5)
        run([1, 2, 3])

    meanwhile.append(intrude)
    run([0, 1])
    assert same_weights(run(4), run(4, "alone")) and not list(Path("seeds").glob(".run-*"))


def test_a_killed_run_without_seeds_leaves_the_folder_free():
    fit_varied("seeds")
    for path in Path("seeds").glob("*.ckpt"):
        path.unlink()
    Path("seeds/.run-killed.lock").touch()
    fit_varied("seeds", dropout=0.5)
    assert not list(Path("seeds").glob(".run-*"))
