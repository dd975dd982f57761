"""What goes with stacked members: checkpoints, noise, memory, precision, the callbacks, and the count of operations."""

import warnings
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from support import styles
from support.graphs import batch_of, loaders
from support.models import GraphNet, make_trainer, same_weights
from support.operations import StepOperations
from support.runners import DATA, assert_alike, calls_of, fit, state_of
from support.stock import STOCK
from support.stock_checks import check_stacked_or_refused
from support.sweeps import sample_of, swept
from torch import nn
from torch_geometric.nn import global_add_pool

import lightning_gnnstab as gs
from lightning_gnnstab import zoo
from lightning_gnnstab.model.stacking import _rules

GIN = partial(styles.Net, conv=styles.gin)
in_float64 = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("factory", [GIN, swept(partial(zoo.GIN, 4, 3))])
def test_fifty_members_take_at_most_three_times_the_operations_of_one_model(factory):
    def operations(module):
        counter = StepOperations()
        make_trainer(counter, max_epochs=1, gradient_clip_val=1.0).fit(module, loaders()[0])
        return counter.counted.all.total()

    plain = operations(factory())
    few, many = (operations(gs.EnsembleModule(factory, size, runner="stacked")) for size in (5, 50))
    assert few == many <= 3 * plain
    assert operations(gs.EnsembleModule(factory, 5)) > 4 * plain


@in_float64
@pytest.mark.parametrize(
    ("before", "after"), [("stacked", "stacked"), swept("stacked", "sequential"), swept("sequential", "stacked")]
)
def test_a_run_goes_on_under_either_runner(before, after):
    options = {"ensemble": {"patience": 5}, "gradient_clip_val": 0.3}
    saving = partial(ModelCheckpoint, ".", "first")
    fit(GIN, before, callbacks=[saving], max_epochs=1, enable_checkpointing=True, **options)
    resumed, unbroken = fit(GIN, after, path="first.ckpt", **options), fit(GIN, "sequential", **options)
    torch.testing.assert_close(state_of(*resumed[:2]), state_of(*unbroken[:2]), atol=1e-9, rtol=1e-7)


@in_float64
def test_on_an_untested_lightning_members_log_in_the_plain_way(monkeypatch):
    quick = partial(fit, styles.Logging, "stacked", max_epochs=1)
    expected = quick()
    monkeypatch.setattr("lightning.pytorch.__version__", "2.99.0")
    monkeypatch.delattr("lightning_gnnstab.training.lockstep._logs.log_like_first")
    assert_alike(quick(), expected)


@in_float64
def test_members_stay_ordinary_modules(tmp_path):
    ensemble, batch = fit(GIN, "stacked")[0].eval(), next(iter(DATA[1]))
    torch.save(ensemble.members[1].state_dict(), "one.pt")
    alone = GIN().eval()
    alone.load_state_dict(torch.load("one.pt"))
    assert torch.equal(alone.logits(batch), ensemble(batch.x, batch.edge_index, batch.batch)[1])
    for value in ensemble.members[1].state_dict().values():  # so that its file holds no other member
        assert value.untyped_storage().nbytes() == value.nbytes


@in_float64
def test_each_member_draws_its_own_dropout_and_a_rerun_draws_the_same():
    first, again = (fit(GraphNet, "stacked", ensemble={"vary": ["train"]})[0] for _ in range(2))
    assert same_weights(first, again)
    assert len({float(member.head.weight.detach().sum()) for member in first.members}) == 3


@pytest.mark.parametrize("runner", ["sequential", "stacked"])
def test_on_a_cpu_one_seed_twice_gives_no_disagreement(runner):
    ensemble, (train, val) = gs.EnsembleModule(GraphNet, 2, vary=(), runner=runner), loaders()
    make_trainer().fit(ensemble, train, val)
    assert gs.analyze_stability(ensemble, val).summary["mae"].mean == pytest.approx(0, abs=1e-5)


@in_float64
def test_members_that_do_not_fit_are_stacked_in_groups(monkeypatch):
    quick = partial(fit, GIN, size=6, limit_val_batches=0)
    with calls_of(styles.Net) as together:
        expected = quick("stacked")
    monkeypatch.setattr(_rules, "host_budget", lambda: 200_000)
    with calls_of(styles.Net) as grouped:
        found = quick("stacked")
    assert_alike(found, expected)
    assert 2 * len(together) <= len(grouped) < 6 * len(together)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, *map(swept, (nn.LayerNorm, nn.PReLU, partial(nn.GroupNorm, 2)))])
def test_mixed_precision(norm):
    class Typed(styles.Net):
        def loss(self, data):
            hidden = self.norm(self.first(data.x, data.edge_index))
            logits = self.head(global_add_pool(hidden, data.batch))
            loss = nn.functional.cross_entropy(logits, data.y)
            assert (hidden.dtype, logits.dtype, loss.dtype) == (torch.bfloat16, torch.bfloat16, torch.float32)
            return loss

    def moved(runner):
        ensemble = gs.EnsembleModule(partial(Typed, torch.optim.SGD, norm=norm), 3, runner=runner)
        before = nn.utils.parameters_to_vector(ensemble.parameters()).detach()
        make_trainer(precision="bf16-mixed", max_epochs=1).fit(ensemble, *loaders())
        return nn.utils.parameters_to_vector(ensemble.parameters()).detach() - before

    stacked, in_turn = moved("stacked"), moved("sequential")
    assert stacked.dtype == torch.float32 and (stacked - in_turn).norm() < 0.1 * in_turn.norm()


@in_float64
def test_auto_stacks_only_where_that_is_faster():
    with pytest.warns(UserWarning, match="in turn, not stacked: on a CPU, fewer than 4 members"):
        fit(GIN, "auto", max_epochs=1)
    wide = styles.with_step(lambda self, data, loss: loss * torch.ones(2**18).mean())
    with pytest.warns(UserWarning, match="in turn, not stacked: on a CPU, members with tensors of more than"):
        fit(wide, "auto", size=4, max_epochs=1)
    with calls_of(styles.Net) as calls, warnings.catch_warnings():
        warnings.filterwarnings("error", ".*in turn")
        fit(GIN, "auto", size=4, max_epochs=1)
    checks = 2  # one member takes the first training step and the first validation step on its own too
    assert len(calls) == len(DATA[0]) + len(DATA[1]) + checks


@in_float64
def test_the_callbacks_and_the_analysis_predict_with_stacked_members():
    callbacks, found, counts = [gs.ChurnCallback, gs.DisagreementCallback], {}, {}
    for runner in ("stacked", "sequential"):
        with calls_of(styles.Net) as calls:
            run = fit(GIN, runner, callbacks=callbacks, size=4)
            found[runner], counts[runner] = (run, gs.analyze_stability(run[0], DATA[1])), len(calls)
    assert_alike(found["stacked"][0], found["sequential"][0])
    assert found["stacked"][0][2][-1]["val/churn"] > 0
    torch.testing.assert_close(found["stacked"][1].probs, found["sequential"][1].probs)
    checks = 5  # the first call of the two steps, the two callbacks and the analysis
    assert counts["sequential"] == 4 * (counts["stacked"] - checks)
    assert same_weights(found["stacked"][0][0], fit(GIN, "stacked", size=4)[0])


def test_members_that_cannot_be_stacked_predict_in_turn():
    members, batch = [styles.TopK() for _ in range(2)], batch_of(6)
    with pytest.warns(UserWarning, match="predict in turn, not stacked"):
        found = gs.analyze_stability(gs.EnsembleModule.from_members(members, runner="stacked"), batch)
    assert torch.equal(found.probs, gs.analyze_stability(members, batch).probs)


def test_distillation_is_named():
    trainer = make_trainer(gs.DistillationCallback(GraphNet()))
    with pytest.raises(NotImplementedError, match="as DistillationCallback"):
        trainer.fit(gs.EnsembleModule(GraphNet, 2, runner="stacked"), *loaders())


@pytest.mark.parametrize(
    "name", sample_of(STOCK, ["GCNConv", "GATv2Conv", "RGCNConv", "PNAConv", "GPSConv", "GraphUNet"])
)
def test_a_stock_model_is_stacked_rightly_or_refused(name):
    check_stacked_or_refused(name, STOCK[name])
