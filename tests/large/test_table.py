"""Each of PyG's loaders in each job, against a plain loop over the same batches."""

import copy
from functools import partial

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from support.models import make_trainer
from support.samplers import KINDS, Seen, answers, churn, first_pass, graph, outputs
from torch.nn.utils import parameters_to_vector
from torch_geometric import loader as pyg

import lightning_gnnstab as gs

pytestmark = pytest.mark.filterwarnings("ignore:.*recorded without `id_key`", "ignore:Using '.*Sampler' without")


@pytest.fixture(params=[pytest.param(n, marks=[pytest.mark.extras] * k.needs_extras) for n, k in KINDS.items()])
def kind(request):
    return KINDS[request.param]


def names_in(table):
    columns = [name for name in ("source", "destination") if name in table] or ["id"]
    return list(map(tuple, table[columns + ["time"] * ("time" in table)].values.tolist()))


def data_for(kind):
    source = kind.source()
    is_module = isinstance(source, L.LightningDataModule)
    return {"datamodule": source} if is_module else {"train_dataloaders": source, "val_dataloaders": kind.source()}


def fit(kind, model, *callbacks, **options):
    trainer, seen, data = make_trainer(*callbacks, num_sanity_val_steps=1, **options), Seen(), data_for(kind)
    trainer.callbacks.append(seen)
    torch.manual_seed(5)
    trainer.fit(model, **data)
    return {key: float(value) for key, value in trainer.callback_metrics.items()}, seen


def weights(model):
    return parameters_to_vector(model.parameters()).detach()


def test_analysis(kind):
    members, batches = [kind.net(0), kind.net(1)], first_pass(kind)
    first, second = (answers(model, batches) for model in members)
    result = gs.analyze_stability(members, kind.source())
    assert len(result.ids) == len(first) and result.summary["disagreement"].mean == pytest.approx(churn(first, second))
    table = result.to_frame()
    found = list(zip(names_in(table), table["member_1"], table["target"], strict=True))
    assert {(name, *pair) for name, pair in second.items() if name[0] != "drawn"} <= set(found)
    assert (result.sampling_noise is not None) == kind.draws
    if result.level == "node" and kind.data is graph:
        whole = graph()
        whole.test_mask = torch.ones_like(whole.test_mask)
        expected = gs.analyze_stability([KINDS["neighbours"].net(seed) for seed in (0, 1)], whole).statistics
        assert len(expected) == 4
        for name, values in expected.items():
            torch.testing.assert_close(result.statistics[name], values[result.ids])


def test_a_record_and_its_gate(kind, tmp_path):
    old, new, batches = kind.net(0), kind.net(1), first_pass(kind)
    then, now = (answers(model, batches, negatives=False) for model in (old, new))
    gs.save_result(gs.record_predictions(old, kind.source()), tmp_path / "release")
    record = gs.load_result(tmp_path / "release")
    table = record.to_frame()
    assert len(table) == len(then) and dict(zip(names_in(table), table["answer"], strict=True)) == {
        name: own[0] for name, own in then.items()
    }
    assert record.num_negatives == len(answers(old, batches)) - len(then)
    change = gs.compare_release(new, tmp_path / "release", kind.source())
    assert (change.num_matched, change.num_new, change.num_negatives) == (len(then), 0, record.num_negatives)
    assert set(names_in(change.changed())) == {name for name in then if then[name] != now[name]}
    verdict = gs.check_release(change, max_churn=0.0)[-1]
    assert not verdict and verdict.value == pytest.approx(churn(then, now))
    assert ("sampling alone" in verdict.reason) == kind.draws


def test_two_live_models(kind):
    old, new, batches = kind.net(0), kind.net(1), first_pass(kind)
    then, now = answers(old, batches), answers(new, batches)
    change = gs.compare_release(new, old, kind.source())
    lost = sum(then[name][0] == label != answer for name, (answer, label) in now.items())
    assert change.num_matched == len(then) and change.same_batches
    assert change.summary["churn"].mean == pytest.approx(churn(then, now))
    assert change.summary["negative_flips"].mean == pytest.approx(lost / len(now))


def test_callbacks(kind):
    old, model, plain = kind.net(0), kind.net(1), kind.net(1)
    record, then = gs.record_predictions(old, kind.source()), answers(old, first_pass(kind), negatives=False)
    callbacks = [gs.ChurnCallback(old, name="live"), gs.ChurnCallback(record, name="kept"), gs.ChurnCallback()]
    logged, seen = fit(kind, model, *callbacks, gs.DisagreementCallback([old]), max_epochs=1)
    _, unwatched = fit(kind, plain, max_epochs=1)
    assert torch.equal(weights(model), weights(plain))
    keys = [batch.keys() for batch in (seen.validated[0], unwatched.validated[0]) if hasattr(batch, "keys")]
    assert not keys or sorted(keys[0]) == sorted(keys[1])
    now, live = answers(model, seen.validated), answers(old, seen.validated)
    assert logged["val/churn/live"] == logged["val/disagreement"] == pytest.approx(churn(live, now))
    assert logged["val/churn/kept"] == pytest.approx(churn(then, now))
    assert logged["val/churn"] == pytest.approx(churn(answers(kind.net(1), seen.validated), now))
    assert ("val/sampling_churn/kept" in logged) == ("val/sampling_churn" in logged) == kind.draws


@pytest.mark.parametrize("recorded", [False, True])
def test_distillation(kind, recorded):
    teacher, student, plain, known = kind.net(0), kind.net(1), kind.net(1), {}
    for batch in first_pass(kind):
        rows, names, _ = kind.read(batch)
        for name, out in zip(names, outputs(teacher, batch)[rows].detach(), strict=True):
            known.setdefault(name, out)
    given = gs.record_predictions(teacher, kind.source()) if recorded else teacher
    _, seen = fit(kind, student, gs.DistillationCallback(given, 3.0), limit_val_batches=0)
    optimizer = plain.configure_optimizers()
    for batch in seen.trained:
        out = outputs(plain, batch)
        taught, goals = out, outputs(teacher, batch).detach()
        if recorded:
            rows, names, _ = kind.read(batch)
            pairs = [
                (row, known[name]) for row, name in zip(rows.tolist(), names, strict=True) if name and name in known
            ]
            taught, goals = out[[row for row, _ in pairs]], torch.stack([goal for _, goal in pairs])
        if out.dim() == 1:
            taught, goals = (torch.stack([torch.zeros_like(own), own], 1) for own in (taught, goals))
        term = F.kl_div(taught.log_softmax(1), goals.softmax(1), reduction="batchmean")
        optimizer.zero_grad()
        ((plain.loss(batch, out) + 3 * term) / 4).backward()
        optimizer.step()
    torch.testing.assert_close(weights(student), weights(plain), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("runner", ["sequential", "auto"])
def test_an_ensemble(kind, runner):
    ensemble = gs.EnsembleModule(partial(kind.net, None), 2, runner=runner)
    alone = [copy.deepcopy(member) for member in ensemble.members]
    logged, seen = fit(kind, ensemble, gs.DisagreementCallback(), max_epochs=1)
    for member, plain in zip(ensemble.members, alone, strict=True):
        optimizer = plain.configure_optimizers()
        for batch in seen.trained:
            optimizer.zero_grad()
            plain.training_step(batch, 0).backward()
            optimizer.step()
        torch.testing.assert_close(weights(member), weights(plain), atol=1e-5, rtol=1e-4)
    assert logged["val/disagreement"] == pytest.approx(churn(*(answers(own, seen.validated) for own in alone)))


def test_seeds_fitted_one_after_the_other_and_resumed(kind, tmp_path):
    def run():
        options = {"seeds": 2, "max_epochs": 1, "progress": False, "dirpath": tmp_path / "seeds"}
        return list(map(weights, gs.fit_seeds(partial(kind.net, None), **data_for(kind), **options).members))

    first, files = run(), lambda: {path: path.stat().st_mtime_ns for path in (tmp_path / "seeds").glob("*.ckpt")}
    written = files()
    assert not torch.equal(*first) and all(map(torch.equal, first, run())) and files() == written and written


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda data: pyg.DataListLoader([data, data], 2), "DataListLoader serves lists.*`DataLoader`"),
        pytest.param(
            lambda data: pyg.NeighborSampler(data.edge_index, [2], batch_size=9),
            "NeighborSampler serves.*`NeighborLoader`",
            marks=pytest.mark.extras,
        ),
    ],
)
def test_loaders_without_graphs_are_refused_by_name(make, remedy):
    members = [KINDS["neighbours"].net(seed) for seed in (0, 1)]
    for job in (gs.analyze_stability, gs.record_predictions):
        with pytest.raises(NotImplementedError, match=remedy):
            job(members, make(graph()))
    with pytest.raises(NotImplementedError, match=remedy):
        make_trainer(gs.ChurnCallback(members[0])).validate(members[1], make(graph()))
