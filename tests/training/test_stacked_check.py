"""Stacked calls are compared with one member's own while they run, and the comparison itself changes nothing."""

import logging
import random
import re
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.loggers import CSVLogger
from support import programs, styles
from support.models import GraphNet, make_trainer
from support.operations import StepOperations
from support.runners import DATA, assert_alike, calls_of, fit, state_of
from support.styles import Net, with_step
from support.sweeps import sample_of, swept
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import to_dense_adj, to_dense_batch

import lightning_gnnstab as gs
from lightning_gnnstab._compat import stacked_values
from lightning_gnnstab.model.stacking import Schedule, StackedCall, _layer, _rules, _stack

pytestmark = pytest.mark.usefixtures("float64")
quick = partial(fit, size=4, max_epochs=1, limit_val_batches=0)
GIN = partial(Net, conv=styles.gin)


def plainly(factory, **options):
    with gs.no_shortcuts():
        return quick(factory, "stacked", **options)


def checking(monkeypatch, always):
    monkeypatch.setattr(Schedule, "is_due", lambda self, path: always)


def assert_caught(factory, named, **options):
    with pytest.raises(NotImplementedError, match=f"on its own differs from the stacked one in .*{named}"):
        quick(factory, "stacked", **options)
    with pytest.warns(UserWarning, match=f"in turn, not stacked: .* on its own differs .*{named}"):
        found = quick(factory, "auto", **options)
    assert_alike(found, plainly(factory, **options))


def by_identity(step, **attributes):
    """A ``Net`` whose training loss is ``step(self, data, loss, factor)``.

    Each member's factor is kept outside it. No rule can know of that, so in a stack all get the first one's.
    """
    factors = {}
    kind = with_step(lambda self, data, loss: step(self, data, loss, factors[self]), **attributes)

    def build():
        member = kind()
        factors[member] = 1 + float(torch.rand(()))
        return member

    return build


def doing(act):
    def step(self, data, loss, factor):
        act(self, loss, factor)
        return loss

    return step


def scaled_gradient(self, data, loss, factor):
    return factor * (loss - loss.detach()) + loss.detach()


UNSEEN = [
    (by_identity(lambda self, data, loss, factor: loss + factor), r"the loss\."),
    (by_identity(scaled_gradient), "the gradient of `first"),
    (
        by_identity(doing(lambda self, loss, factor: self.sums.add_(factor)), sums=lambda: torch.full((2,), 1e9)),
        "`sums`",
    ),
    swept(by_identity(doing(lambda self, loss, factor: setattr(self, "seen", [str(factor)]))), r"`seen\[0\]`"),
    swept(by_identity(doing(lambda self, loss, factor: self.log("factor", factor))), "the logged `factor`"),
    swept(by_identity(doing(lambda self, loss, factor: self.log(str(factor), loss))), "the logged `1"),
    swept(
        by_identity(doing(lambda self, loss, factor: self.mean.update(factor)), mean=styles.MeanMetric),
        "`mean.mean_value`",
    ),
    swept(
        with_step(lambda self, data, loss: (setattr(self, "old", self.head.bias.detach()), loss)[1]),
        "a view of `head.bias`",
    ),
]


@pytest.mark.parametrize(("factory", "named"), UNSEEN)
def test_a_difference_that_no_rule_knows_is_named_and_auto_loses_nothing(factory, named):
    assert_caught(factory, named)


def counting(self, data, loss):
    self.counts += data.y.bincount(minlength=3)
    return loss


def freezing(self, data, loss):
    self.head.bias.requires_grad = False
    return loss


def without_the_flags(monkeypatch):
    monkeypatch.setattr(_stack, "_set_flag", lambda *args: None)
    return with_step(freezing), r"`head\.bias\.requires_grad`"


def without_writing_back(monkeypatch):
    monkeypatch.setattr(StackedCall, "write_back", lambda *args: None)
    return GIN, r"`first\.nn\.1\.running_mean`"


def without_assignments(monkeypatch):
    monkeypatch.setattr(_layer.StackedLayer, "_assign", lambda *args: None)
    return with_step(lambda self, data, loss: (self.norm.eval(), loss)[1]), r"`norm\.training`"


def without_the_rule_for_requires_grad(monkeypatch):
    monkeypatch.setattr(_rules, "_NOT_VMAPS_OWN", _rules._NOT_VMAPS_OWN - _rules._OF_THE_VALUES)
    return styles.Logging, "the loss"


def with_a_wrong_kernel(monkeypatch):
    monkeypatch.setitem(_rules.KERNELS, torch.Tensor.scatter_add_, lambda into, *args: into)
    return Net, "the loss"


@pytest.mark.parametrize(
    "remove",
    [
        without_writing_back,
        without_the_flags,
        *map(swept, (without_assignments, without_the_rule_for_requires_grad, with_a_wrong_kernel)),
    ],
)
def test_a_stacking_rule_that_is_removed_is_caught_by_the_check(remove, monkeypatch):
    factory, named = remove(monkeypatch)
    assert_caught(factory, named)


def test_a_new_path_is_checked_at_once():
    late = by_identity(lambda self, data, loss, factor: loss * factor if self.global_step > 3 else loss)
    assert_caught(late, "the last check that agreed was at call 1", max_epochs=2)


def test_a_difference_on_an_old_path_is_met_at_a_later_check():
    late = by_identity(lambda self, data, loss, factor: loss * (factor if self.global_step > 3 else 1.0))
    with pytest.raises(NotImplementedError, match="at call 25, member 2 .* agreed was at call 1"):
        quick(late, "stacked", max_epochs=9)


def test_a_loop_over_the_graphs_is_not_checked_at_every_step():
    schedule, checked = Schedule(), []
    for call in range(1, 201):
        path = ["linear", *["select", "sum"] * call, *["relu"] * (call > 150)]
        if schedule.is_due(path):
            schedule.conclude(path, 1, [])
            checked.append(call)
    assert checked == [*range(1, 9), 25, 125, 151]


def test_a_validation_step_is_checked_too():
    class Validating(Net):
        def validation_step(self, data, batch_idx):
            self.log("val_loss", self.loss(data) + id(self) % 1009, batch_size=1)

    with pytest.raises(NotImplementedError, match="validation_step`: .* in the logged `val_loss`"):
        fit(Validating, "stacked")


def test_testing_and_predicting_are_checked_in_inference_mode():
    class Confusing(Net):
        def on_test_epoch_start(self):
            self.confusions = torch.zeros(9, dtype=torch.long)

        def test_step(self, data, batch_idx):
            self.confusions.index_add_(0, 3 * data.y + self.logits(data).argmax(1), torch.ones_like(data.y))

        def predict_step(self, data, batch_idx):
            return {"logits": self.logits(data) * self.factors[id(self)], "y": data.y}

    def run(factors):
        ensemble = gs.EnsembleModule(Confusing, 3, runner="stacked")
        Confusing.factors = dict(zip(map(id, ensemble.members), factors, strict=True))
        make_trainer().test(ensemble, DATA[1], verbose=False)
        return [member.confusions for member in ensemble.members], make_trainer().predict(ensemble, DATA[1])

    with gs.no_shortcuts():
        expected = run([2, 2, 2])
    torch.testing.assert_close(run([2, 2, 2]), expected)
    with pytest.raises(NotImplementedError, match="predict_step`: .* in what the step returns at `logits`"):
        run([1, 2, 3])


def noisy(self, data, loss):
    logits = F.dropout(self.logits(data), 0.5)
    drawn = torch.bernoulli(logits.detach().sigmoid()) + torch.normal(logits.detach(), 1.0) + torch.randn_like(logits)
    drawn = drawn + torch.empty_like(logits).bernoulli_(logits.detach().sigmoid()) + torch.randn_like(logits.t()).t()
    return F.cross_entropy(logits + drawn + torch.rand(3), data.y)


def test_a_step_with_noise_is_checked_with_the_same_noise():
    quick(with_step(noisy), "stacked")
    with pytest.raises(NotImplementedError, match="on its own differs from the stacked one in the loss"):
        quick(by_identity(lambda self, data, loss, factor: factor * noisy(self, data, loss)), "stacked")


SEEN, NOTES, STEPS = [], {}, 0


def note(batch_idx):
    NOTES[len(NOTES)] = batch_idx
    logging.getLogger("a user's").error("step %s", batch_idx)


class Talkative(styles.WithMetrics):
    """Its step draws, and reaches all that it can."""

    calls = 0

    def __init__(self):
        super().__init__()
        self.norm, self.losses = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout()), []
        self.register_buffer("counts", torch.zeros(3, dtype=torch.long))

    def on_train_start(self):
        self.head.bias.register_hook(lambda gradient: SEEN.append("hook"))

    def training_step(self, data, batch_idx):
        global STEPS
        STEPS, Talkative.calls = STEPS + 1, Talkative.calls + 1
        note(batch_idx)
        print("step", batch_idx)
        self.logger.log_metrics({"graphs": data.num_graphs}, step=self.global_step)
        loss = counting(self, data, super().training_step(data, batch_idx))
        self.losses.append(loss.item())
        return loss


@pytest.mark.parametrize("vary", [["init", "train"], swept(["init"])])
def test_the_check_leaves_no_trace(vary, monkeypatch, capsys, caplog, tmp_path):
    def all_of_a_run(is_checked):
        checking(monkeypatch, is_checked)
        SEEN.clear(), NOTES.clear(), caplog.clear()
        steps, calls, logger = STEPS, Talkative.calls, CSVLogger(tmp_path)
        with calls_of(nn.BatchNorm1d) as passes:
            ensemble, trainer, rows = fit(
                Talkative, "stacked", logger=logger, ensemble={"vary": vary}, callbacks=[gs.DisagreementCallback]
            )
        drawn = torch.rand(1).item(), random.random(), np.random.rand()
        said = [record.message for record in caplog.records if record.name == "a user's"]
        outside = list(SEEN), dict(NOTES), said, STEPS - steps, Talkative.calls - calls, capsys.readouterr().out
        written = (tmp_path / logger.log_dir / "metrics.csv").read_text()
        return (
            state_of(ensemble, trainer),
            (rows, [m.losses for m in ensemble.members], drawn, outside, written),
            len(passes),
        )

    checked, unchecked = all_of_a_run(True), all_of_a_run(False)
    torch.testing.assert_close(checked[0], unchecked[0], atol=0, rtol=0)
    assert checked[1] == unchecked[1] and checked[2] >= 2 * unchecked[2]


@pytest.mark.parametrize("kept", [torch.Tensor.item, swept(torch.Tensor.detach)])
def test_a_record_outside_the_members_gets_each_ones_values(kept):
    record = []
    recording = with_step(lambda self, data, loss: (record.append({"loss": kept(loss)}), loss)[1])
    with pytest.warns(UserWarning, match=r"in turn, not stacked: .* is put into `record\[0\]\.loss`"):
        quick(recording, "auto")
    found = list(record)
    record.clear()
    plainly(recording)
    assert found == record and len(found) == 4 * len(DATA[0])


def test_a_tie_that_rounding_decides_is_no_difference():
    class Tied(Net):
        def __init__(self):
            super().__init__()
            self.rival = self.head.weight.detach().sum()

        def training_step(self, data, batch_idx):
            rounding = -1e-15 if stacked_values(self.rival) is None else 1e-15
            self.log("is_ahead", (self.head.weight.sum() + rounding > self.rival).double(), batch_size=1)
            return self.loss(data)

    stacked, in_turn = (run(Tied, limit_train_batches=1)[2][0] for run in (partial(quick, runner="stacked"), plainly))
    assert (stacked["member_3/is_ahead"], in_turn["member_3/is_ahead"]) == (1, 0)


def test_between_checks_a_step_waits_for_nothing_more_than_one_model_does():
    def counted(module):
        make_trainer(counter := StepOperations(), max_epochs=1).fit(module, DATA[0])
        return counter.counted.waiting.total()

    assert counted(gs.EnsembleModule(GIN, 4, runner="stacked")) <= counted(GIN())


def test_a_stacked_prediction_is_checked():
    class Shifted(Net):
        def forward(self, x, edge_index, batch):
            return super().forward(x, edge_index, batch) * factors[self]

    members = [Shifted() for _ in range(3)]
    factors = {member: 1.0 + place for place, member in enumerate(members)}
    ensemble = gs.EnsembleModule.from_members(members, runner="stacked")
    with pytest.warns(UserWarning, match="predict in turn, not stacked: .*member 2 .* differs .* in the output"):
        found = gs.analyze_stability(ensemble, DATA[1])
    with gs.no_shortcuts():
        assert torch.equal(found.probs, gs.analyze_stability(ensemble, DATA[1]).probs)


def test_without_shortcuts_nothing_is_stacked(monkeypatch):
    run = partial(fit, GraphNet, callbacks=[gs.DisagreementCallback], gradient_clip_val=0.1)
    expected = run("sequential")
    for name in ("torch.func.vmap", "torch._foreach_copy_"):
        monkeypatch.setattr(name, None)
    with gs.no_shortcuts():
        found = run("stacked")
    torch.testing.assert_close(state_of(*found[:2]), state_of(*expected[:2]), atol=0, rtol=0)
    assert found[2] == expected[2]


class Transformer(Net):
    """Dense padding of learned features, and attention with a mask and a learned bias."""

    def __init__(self):
        super().__init__(partial(torch.optim.SGD, momentum=0.5))
        self.qkv, self.bias = nn.Linear(6, 18), nn.Embedding(2, 2)
        self.block, self.gps = nn.TransformerEncoderLayer(6, 2, 8, 0.0, batch_first=True), pyg.GPSConv(6, None, 2)

    def forward(self, x, edge_index, batch):
        rows, real = to_dense_batch(self.gps(self.first(x, edge_index), edge_index, batch), batch)
        bias = self.bias(to_dense_adj(edge_index, batch).bool().long()).permute(0, 3, 1, 2)
        parts = self.qkv(rows).unflatten(-1, (3, 2, 3)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*parts, bias.masked_fill(~real[:, None, None], -torch.inf))
        rows = self.block(rows + attended.transpose(1, 2).flatten(2), src_key_padding_mask=~real)
        return self.head((rows * real.unsqueeze(-1)).sum(1))


def table(size):
    return lambda: torch.zeros(size, dtype=torch.long)


def voting(self, data, loss):
    self.counts.index_add_(0, self.logits(data).argmax(1), torch.ones_like(data.y))
    return loss * self.counts[:3].double().std()


def choosing_rows(self, data, loss):
    self.chosen.data[self.global_step] = True
    return loss + self.head.bias[self.chosen].sum()


def unfreezing(self, data, loss):
    self.head.requires_grad_(self.global_step != 1)
    return self.loss(data)


class Reordering(Net):
    """Its index tables start equal, and a hook parts them in a way that leaves no mark."""

    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.arange(3))

    def loss(self, data):
        return F.cross_entropy(self.logits(data)[:, self.order], data.y)

    def on_train_batch_end(self, *args):
        self.order.numpy()[:] = self.head.bias.argsort().numpy()


def scattering(self, data, loss):
    """Along the columns, by each member's own index and by a common one, and of common values."""
    logits = self.logits(data)
    sums = torch.zeros(logits.shape).scatter_add_(-1, logits.argsort(1)[:, :2], logits[:, 1:])
    sums.scatter_add_(1, data.y.view(-1, 1), logits[:, :1]).scatter_add_(
        0, data.y.view(-1, 1) * 0, data.y.view(-1, 1) / 2
    )
    return loss + (sums * torch.arange(3)).square().mean()


STACKED = {
    "scattered sums": with_step(scattering),
    "a graph transformer": Transformer,
    "counts of labels": with_step(counting, counts=table(3)),
    "a large table of votes": with_step(voting, counts=table(2**16 + 1)),
    "a mask that is written through .data": with_step(choosing_rows, chosen=lambda: torch.zeros(3, dtype=torch.bool)),
    "flags": with_step(unfreezing),
    "tables that a hook parts": Reordering,
}


@pytest.mark.parametrize("name", STACKED)
def test_it_stacks_rightly_even_unchecked(name, monkeypatch):
    expected = plainly(STACKED[name])
    assert_alike(quick(STACKED[name], "stacked"), expected)
    checking(monkeypatch, False)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*performance drop")
        found = quick(STACKED[name], "stacked")
    assert_alike(found, expected)
    for ours, theirs in zip(found[0].members, expected[0].members, strict=True):
        assert torch.equal(getattr(ours, "counts", torch.ones(1)), getattr(theirs, "counts", torch.ones(1)))


@pytest.mark.parametrize("kind", [nn.GRU, swept(nn.LSTM)])
def test_a_recurrent_layer_is_refused_by_its_name(kind):
    reading = with_step(lambda self, data, loss: loss + self.rnn(data.x)[0].mean(), rnn=partial(kind, 4, 2))
    with pytest.raises(NotImplementedError, match=f"`rnn` is an `nn.{kind.__name__}`, which torch runs for one model"):
        quick(reading, "stacked")


def test_a_write_to_a_tensor_with_a_view_is_refused():
    def member():
        built = kind()
        built.first_two = built.counts[:2]
        return built

    kind = with_step(counting, counts=lambda: torch.zeros(3))
    with pytest.raises(NotImplementedError, match="`counts` is written to, and another tensor is a view of it"):
        quick(member, "stacked")


def test_what_this_torch_has_no_rule_for_goes_in_turn_and_its_version_is_named():
    reading_bits = with_step(lambda self, data, loss: loss * (1 + (self.head.bias.detach().view(torch.long) < 0).sum()))
    try:
        torch.func.vmap(lambda row: row.view(torch.long))(torch.ones(2, 2))
    except RuntimeError:
        with pytest.warns(UserWarning, match=f"in turn, not stacked: .*torch {re.escape(torch.__version__)} .*view"):
            found = quick(reading_bits, "auto")
    else:
        found = quick(reading_bits, "stacked")
    assert_alike(found, plainly(reading_bits))


def test_a_new_tensor_that_is_filled_beside_an_alias_is_refused():
    def filling(self, data, loss):
        filled = torch.zeros(3)
        alias = filled.detach()
        filled.copy_(self.head.bias.detach())
        return loss * (1 + alias.sum())

    with pytest.raises(NotImplementedError, match="whose memory another tensor shares"):
        quick(with_step(filling), "stacked")


@pytest.mark.parametrize("seed", sample_of(range(50), range(4, 9)))
def test_a_random_step_ends_as_in_plain_trainers(seed):
    programs.outcome_of(seed)
