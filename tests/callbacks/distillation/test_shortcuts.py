"""Kept answers and reused passes give way to the plain way, and scales that depend on the mode are found."""

import copy
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback
from support.distilling import Student, answers, assert_trains_as_by_hand, fit, graph_loss, kl, seeded
from support.distilling_programs import Program
from support.graphs import graphs, node_graph, sampled
from support.models import NodeNet, make_trainer
from support.sweeps import sample_of
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.utils import dropout_edge

import lightning_gnnstab as gs

OLD, SIGN = seeded(Student, 7), 1


@pytest.mark.filterwarnings("ignore:.*on other inputs than the batch holds")
@pytest.mark.parametrize("seed", sample_of(range(120), range(13)))
def test_generated_programs_train_as_their_hand_written_loss(seed, float64):
    Program(seed).check(plain=seed % 4 == 3)


def counting(model):
    calls = []
    model.first.register_forward_hook(lambda *_: calls.append(1))
    return calls


def test_the_switch_keeps_and_reuses_nothing(monkeypatch):
    monkeypatch.setenv("GNNSTAB_NO_SHORTCUTS", "1")
    teacher, student = copy.deepcopy(OLD), seeded(Student)
    asked, passes = counting(teacher), counting(student)
    steps = fit(student, None, gs.DistillationCallback(teacher)).global_step
    assert len(asked) == steps and len(passes) == 4 * steps  # two of them tell the scale
    assert_trains_as_by_hand(Student, gs.DistillationCallback(OLD), graph_loss(OLD))


def test_a_change_that_cannot_be_seen_is_caught_by_a_spot_check():
    teacher, hidden, asked = copy.deepcopy(OLD), [1.0], []
    teacher.head.register_forward_hook(lambda module, inputs, out: asked.append(1) or out * hidden[0])
    change = LambdaCallback(on_train_epoch_end=lambda *_: hidden.__setitem__(0, -3.0))
    with pytest.warns(gs.GNNStabWarning, match="no longer gives the answers that were kept"):
        fit(Student(), DataLoader(graphs(4), 4), gs.DistillationCallback(teacher), change, max_epochs=12)
    assert len(asked) == 1 + 1 + 3


def test_an_output_that_the_step_changes_unseen_is_not_reused():
    class Clipping(Student):
        def training_step(self, data):
            logits = self.logits(data)
            logits.data.clamp_(-0.05, 0.05)
            return F.cross_entropy(logits, data.y)

    def loss(model, data):
        term = kl(model.logits(data), answers(OLD, lambda own: own.logits(data))).mean()
        return (model.training_step(data) + 16 * term) / 17

    assert_trains_as_by_hand(lambda: Clipping(dropout=0, norm=False), gs.DistillationCallback(OLD), loss)


class Scaled(Student):
    """It ships ``restore`` of what it is trained on."""

    def __init__(self, restore, noise=0.0):
        super().__init__(dropout=0, norm=False)
        self.restore, self.noise = Restore(restore), noise

    def forward(self, x, edge_index, batch):
        return self.restore(super().forward(x, dropout_edge(edge_index, self.noise, training=self.training)[0], batch))

    def training_step(self, data):
        return self.logits(data).sum() * 0


class Restore(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, out):
        return out if self.training else self.function(out)


VALUES = gs.ModelAdapter(task="regression", target="values")


def valued(count=12):
    return [graph.update({"values": torch.randn(1, 3), "uid": f"g{n}"}) for n, graph in enumerate(graphs(count))]


def first_terms(student, teacher, batch_size=4, **options):
    distil, loader = gs.DistillationCallback(teacher, log_validation=True, **options), DataLoader(valued(), batch_size)
    student.configure_optimizers = lambda: torch.optim.SGD(student.parameters(), 0.0)
    trainer = make_trainer(distil, max_epochs=1, num_sanity_val_steps=0)
    trainer.fit(student, loader, loader)
    return [float(trainer.callback_metrics[f"{stage}/distillation"]) for stage in ("train", "val")]


@pytest.mark.filterwarnings("error::lightning_gnnstab.GNNStabWarning")
@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize(
    ("restore", "adapter"),
    [
        (lambda out: 400 + torch.tensor([50.0, -2.0, 0.1]) * out, VALUES),
        (torch.expm1, VALUES),
        (lambda out: out.clamp(min=0), VALUES),
        (lambda out: out.softmax(1), None),
        (lambda out: out / 2.5, None),
    ],
)
def test_a_copy_of_the_teacher_has_no_loss(restore, adapter, batch_size):
    teacher = Scaled(restore)
    assert first_terms(copy.deepcopy(teacher), teacher, batch_size, adapter=adapter) == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("noise", [0.0, 1e-9])
def test_the_teachers_unit_is_brought_to_the_students_training_scale(recorded, noise):
    teacher, student = Scaled(lambda out: 380 + 60 * out), Scaled(lambda out: 400 + 50 * out, noise)
    nn.init.zeros_(student.head.weight), nn.init.zeros_(student.head.bias)
    expected = float(
        ((answers(teacher, lambda own: own.logits(Batch.from_data_list(valued()))) - 400) / 50).square().mean()
    )
    given = gs.record_predictions(teacher, valued(), id_key="uid", adapter=VALUES) if recorded else teacher
    assert first_terms(student, given, adapter=VALUES) == pytest.approx([expected] * 2, rel=1e-3)


def test_a_scale_that_cannot_be_bridged_draws_a_warning():
    class Mixed(Scaled):
        def forward(self, x, edge_index, batch):
            out = Student.forward(self, x + self.training * torch.randn_like(x), edge_index, batch)
            return out if self.training else 400 + 50 * out

    record = gs.record_predictions(Scaled(torch.exp), valued(), id_key="uid", adapter=VALUES)
    with pytest.warns(gs.GNNStabWarning, match="no slope and offset lead from one to the other"):
        first_terms(Scaled(torch.exp), record)
    with pytest.warns(gs.GNNStabWarning, match="Give the scaling a layer of its own"):
        first_terms(Mixed(torch.exp), record)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_teacher_of_another_dtype(dtype):
    teacher, loose = copy.deepcopy(OLD).to(dtype), 1e-5 if dtype == torch.float64 else 1e-2
    assert_trains_as_by_hand(Student, gs.DistillationCallback(teacher), graph_loss(OLD), tolerance=loose)


def test_a_teacher_with_a_smaller_table_gets_advice():
    class Table(NodeNet):
        def __init__(self, size):
            super().__init__()
            self.table = nn.Embedding(size, 4)

        def forward(self, x, edge_index):
            return super().forward(self.table(torch.arange(len(x))), edge_index)

    graph = node_graph()
    with pytest.raises(IndexError) as raised:
        fit(Table(graph.num_nodes), DataLoader([graph]), gs.DistillationCallback(Table(graph.num_nodes - 5)))
    assert "in the teacher" in raised.value.__notes__[0] and "record_predictions" in raised.value.__notes__[0]


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(("rows", "is_sampled"), [("train", False), ("val_mask", False), ("train", True)])
def test_the_chosen_rows_alone_are_distilled(rows, is_sampled, recorded):
    class Nodes(NodeNet):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def training_step(self, data):
            return 0 * self(data.x, data.edge_index).sum()

    old, graph = seeded(Nodes, 7), node_graph()
    graph.uid, graph.everyone = torch.arange(graph.num_nodes) * 7, torch.ones_like(graph.train_mask)
    teacher = (
        gs.record_predictions(old, graph, id_key="uid", adapter=gs.ModelAdapter(mask="everyone")) if recorded else old
    )

    def loss(model, data):
        chosen = torch.arange(data.batch_size) if is_sampled else data["train_mask" if rows == "train" else rows]
        whole = answers(
            old, lambda own: own(graph.x, graph.edge_index)[data.uid // 7] if recorded else own(data.x, data.edge_index)
        )
        return 16 * kl(model(data.x, data.edge_index)[chosen], whole[chosen]).mean() / 17

    loader = sampled(graph, graph.train_mask) if is_sampled else DataLoader([graph])
    assert_trains_as_by_hand(Nodes, gs.DistillationCallback(teacher, rows=rows), loss, loader)
    with pytest.raises(ValueError, match="`rows` must be 'all', 'train' or a mask among"):
        fit(Nodes(), loader, gs.DistillationCallback(teacher, rows="trian"))


def test_churn_checks_the_answers_that_it_kept():
    """The earlier weights answer as the model does, with today's value of a global."""
    model, curves = seeded(Student), []
    model.configure_optimizers = lambda: torch.optim.SGD(model.parameters(), 0.0)
    model.norm, loader = nn.Identity(), DataLoader(graphs(8), 1)
    model.head.register_forward_hook(lambda module, inputs, out: out * SIGN)
    flip = LambdaCallback(
        on_train_epoch_start=lambda *_: globals().update(SIGN=-SIGN),
        on_validation_end=lambda trainer, _: curves.append(float(trainer.callback_metrics["val/churn"])),
    )
    make_trainer(gs.ChurnCallback(), flip, max_epochs=4, num_sanity_val_steps=0).fit(model, loader, loader)
    assert curves[0] == 0 and curves[2:] == [0, 0]


@pytest.mark.parametrize("every_step", [False, True])
def test_a_scale_that_changes_during_the_fit_is_followed(every_step):
    class Running(Student):
        def __init__(self):
            super().__init__(dropout=0, norm=False)
            self.register_buffer("mean", torch.zeros(3))
            self.steps = 0

        def forward(self, x, edge_index, batch):
            out = super().forward(x, edge_index, batch)
            return out if self.training else out + self.mean

        def training_step(self, data):
            self.steps += 1
            self.mean.data.add_(3.0 * (every_step or self.steps == 7))
            return 0 * self.logits(data).sum()

    def loss(model, data):
        own = model.training_step(data)
        goal = answers(OLD, lambda teacher: teacher.logits(data)) - model.mean
        return (own + 0.1 * F.mse_loss(model.logits(data), goal)) / 1.1

    callback = gs.DistillationCallback(OLD, 0.1, adapter=VALUES)
    assert_trains_as_by_hand(Running, callback, loss, DataLoader(valued(), 4), tolerance=1e-3, max_epochs=3)


def test_a_pass_under_a_passing_hook_is_not_reused():
    class Mixing(Student):
        steps = 0

        def training_step(self, data):
            self.steps += 1
            with (
                self.first.register_forward_hook(lambda _, inputs, out: out.roll(1, 0))
                if self.steps > 2
                else nullcontext()
            ):
                return F.cross_entropy(self.logits(data), data.y)

    def loss(model, data):
        term = kl(model.logits(data), answers(OLD, lambda own: own.logits(data))).mean()
        return (model.training_step(data) + 16 * term) / 17

    assert_trains_as_by_hand(lambda: Mixing(dropout=0, norm=False), gs.DistillationCallback(OLD), loss)
