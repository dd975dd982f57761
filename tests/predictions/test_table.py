"""Every form of reference, data and task through every entry point, against a plain loop."""

import json
from dataclasses import dataclass
from pathlib import Path

import lightning as L
import pytest
import torch
from support import one_way
from support.models import make_trainer
from support.one_way import DATA, PROBLEMS, answers, graphs, net
from support.sweeps import crossed
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs
from lightning_gnnstab.cli import main

pytestmark = pytest.mark.filterwarnings("error::lightning_gnnstab.GNNStabWarning")


@dataclass
class Reference:
    given: object
    members: list
    """Each is a list of the models that it averages."""
    is_recorded: bool = False

    @property
    def models(self):
        return [model for member in self.members for model in member]


def checkpoint(model, prefix=""):
    weights = {prefix + name: value for name, value in model.state_dict().items()}
    saved = {"state_dict": weights, "pytorch-lightning_version": L.__version__}
    torch.save(saved | {"hyper_parameters": dict(model.hparams), "hparams_name": "kwargs"}, "old.ckpt")
    return "old.ckpt"


def record(problem, models):
    return gs.record_predictions(
        models, DataLoader(graphs(problem, 9), 4), id_key="uid", adapter=PROBLEMS[problem].adapter
    )


def folder(result):
    gs.save_result(result, "release")
    return Path("release")


REFERENCES = {
    "module": lambda problem, a, b: Reference(a, [[a]]),
    "list": lambda problem, a, b: Reference([a, b], [[a], [b]]),
    "ensemble": lambda problem, a, b: Reference(gs.EnsembleModule.from_members([a, b]), [[a], [b]]),
    "average": lambda problem, a, b: Reference(gs.average([a, b], adapter=PROBLEMS[problem].adapter), [[a, b]]),
    "checkpoint": lambda problem, a, b: Reference(checkpoint(a), [[a]]),
    "compiled checkpoint": lambda problem, a, b: Reference(Path(checkpoint(b, "_orig_mod.")), [[b]]),
    "record": lambda problem, a, b: Reference(record(problem, a), [[a]], True),
    "folder": lambda problem, a, b: Reference(folder(record(problem, a)), [[a]], True),
    "recorded ensemble": lambda problem, a, b: Reference(record(problem, [a, b]), [[a], [b]], True),
}


def for_trainer(data, batch_size=2):
    if isinstance(data, Data):
        return torch.utils.data.DataLoader([data], batch_size=None, collate_fn=lambda graph: graph)
    return DataLoader(data, batch_size) if isinstance(data, list) else data


def logged(callback, model, data):
    found = make_trainer(callback).test(model, for_trainer(data), verbose=False)[0]
    return {key.removeprefix("test/"): value for key, value in found.items()}


def by_log_keys(summary):
    names = {m: m if m == "churn" or "flips" in m else f"churn_{m}" for m in summary if m != "lost_positives"}
    return {key: summary[measure].mean for measure, key in names.items()}


def assert_change(found, problem, new, reference):
    expected = one_way.change(problem, answers(problem, [new]), answers(problem, reference.models))
    assert 0 < next(iter(expected.values())) < 1
    assert found == pytest.approx(expected, abs=1e-5)


def assert_disagreement(found, problem, new, reference):
    expected = one_way.disagreement(problem, [[new], *reference.members])
    assert 0 < expected < 1
    assert found["top_k_overlap" if problem == "ranking" else "disagreement"] == pytest.approx(expected, abs=1e-5)


def compare_release(problem, new, reference, data, adapter):
    change = gs.compare_release(new, reference.given, data, adapter=adapter)
    assert_change(by_log_keys(change.summary), problem, new, reference)
    assert not change.num_new and not change.num_vanished
    measure = "top_k_overlap" if problem == "ranking" else "churn"
    limit, value = f"{'min' if problem == 'ranking' else 'max'}_{measure}", change.summary[measure].mean
    stricter = value + (0.001 if problem == "ranking" else -0.001)
    assert [gs.check_release(change, **{limit: bound})[-1].passed for bound in (value, stricter)] == [True, False]


def recorded_candidate(problem, new, reference, data, adapter):
    candidate = gs.record_predictions(new, data, id_key="uid", adapter=PROBLEMS[problem].adapter)
    if isinstance(reference.given, str | Path) and not reference.is_recorded:
        with pytest.raises(ValueError, match="no module tells its class"):
            gs.compare_release(candidate, reference.given, data)
        return
    change = gs.compare_release(candidate, reference.given, None if reference.is_recorded else data)
    assert_change(by_log_keys(change.summary), problem, new, reference)


def churn_callback(problem, new, reference, data, adapter):
    found = logged(gs.ChurnCallback(reference.given, adapter=adapter, ensemble="average"), new, data)
    assert found.pop("churn_matched", None) == (1 if reference.is_recorded else None)
    assert_change(found, problem, new, reference)


def examine(problem, new, reference, data, adapter):
    twins = [new, net(problem, 0)]
    result = gs.examine(twins, data, explainers=[], reference=reference.given, adapter=PROBLEMS[problem].adapter)
    assert_change(result.flips, problem, new, reference)


def analyze_stability(problem, new, reference, data, adapter):
    summary = gs.analyze_stability([new, reference.given], data, adapter=adapter, statistics=False).summary
    assert_disagreement({measure: estimate.mean for measure, estimate in summary.items()}, problem, new, reference)


def disagreement_callback(problem, new, reference, data, adapter):
    assert_disagreement(
        logged(gs.DisagreementCallback(reference.given, adapter=adapter), new, data), problem, new, reference
    )


def distillation_callback(problem, new, reference, data, adapter):
    """The task's loss is 0, so at the weight 1 a step's loss is half the term."""
    sizes = []

    class Weighs(L.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            rows = int(batch.test_mask.sum()) if reference.is_recorded and "test_mask" in batch else len(module(batch))
            sizes.append((rows, 2 * float(outputs["loss"])))

    trainer = make_trainer(gs.DistillationCallback(reference.given, 1.0, adapter=adapter), Weighs(), max_epochs=1)
    trainer.fit(new, for_trainer(data))
    found = sum(rows * term for rows, term in sizes) / sum(rows for rows, _ in sizes)
    assert found == pytest.approx(one_way.distillation(problem, new, reference.models, reference.is_recorded), rel=1e-3)


DOORS = [
    compare_release,
    recorded_candidate,
    churn_callback,
    examine,
    analyze_stability,
    disagreement_callback,
    distillation_callback,
]


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize(("form", "data", "problem"), crossed(REFERENCES, DATA, PROBLEMS))
def test_every_door_gives_the_plain_loops_answer(door, form, data, problem):
    new, reference = net(problem, 0), REFERENCES[form](problem, net(problem, 1, "max"), net(problem, 2))
    # A record brings its own task, threshold and labels' name.
    door(problem, new, reference, DATA[data](problem), None if reference.is_recorded else PROBLEMS[problem].adapter)


@pytest.mark.parametrize(("form", "problem"), crossed(["checkpoint", "compiled checkpoint"], PROBLEMS))
def test_the_commands_give_it_too(form, problem):
    new, reference = net(problem, 0), REFERENCES[form](problem, net(problem, 1, "max"), net(problem, 2))
    model = f"--model={{class_path: support.one_way.Net, init_args: {json.dumps(dict(new.hparams))}}}"
    data = f"--data={{class_path: support.one_way.Module, init_args: {{problem: {problem}}}}}"
    adapter = {name: value for name, value in vars(PROBLEMS[problem].adapter).items() if value is not None}
    recording = [f"--checkpoints={reference.given}", "--id_key=uid", f"--adapter={json.dumps(adapter)}", "--device=cpu"]
    assert main(["record", model, data, *recording, "--out=release"]) == 0
    limit = "--min_top_k_overlap=0" if problem == "ranking" else "--max_churn=1"
    gating = [f"--checkpoints={checkpoint(new)}", limit, "--min_items=1", "--out=change", "--device=cpu"]
    assert main(["gate", "release", model, data, *gating]) == 0
    assert_change(by_log_keys(gs.load_result("change").summary), problem, new, reference)
