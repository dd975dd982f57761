"""The callback in Lightning's loop, against the loss written by hand."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from support.distilling import (
    Student,
    answers,
    assert_same_weights,
    assert_trains_as_by_hand,
    fit,
    graph_loss,
    kl,
    seeded,
)
from support.graphs import batch_of, graphs
from support.ignored import ignored_options
from support.models import same_weights
from support.sweeps import swept
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

OLD = seeded(Student, 7)
FURTHER = {"drop_edges": 0.3, "unlabelled": DataLoader(graphs(10, start=50), 2, shuffle=True)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"accumulate_grad_batches": 2},
        swept({"gradient_clip_val": 0.05}),
        {"precision": "bf16-mixed", "max_steps": 1, "tolerance": 2e-4},
        swept({"precision": "64-true"}),
    ],
    ids=lambda options: ",".join(options),
)
def test_it_trains_as_the_hand_written_loss(options):
    callback = gs.DistillationCallback(OLD, 3.0, temperature=2.0)
    assert_trains_as_by_hand(Student, callback, graph_loss(OLD, 3.0, 2.0), **options)


def test_the_loss_scale_of_half_precision_covers_the_term():
    def options():
        return {"plugins": MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 64.0)), "max_steps": 1}

    scaled, plain = seeded(Student), seeded(Student)
    fit(scaled, None, gs.DistillationCallback(OLD), **options())
    fit(plain, None, gs.DistillationCallback(OLD), max_steps=1)
    assert_same_weights(scaled, plain, 2e-3)
    assert not torch.allclose(scaled.head.weight, seeded(Student).head.weight, atol=1e-2)


def test_an_optimiser_that_calls_its_closure_many_times():
    class Newton(Student):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), 0.1, max_iter=3)

    assert_trains_as_by_hand(Newton, gs.DistillationCallback(OLD), graph_loss(OLD), tolerance=1e-3, max_steps=2)


def test_the_weight_follows_a_schedule_and_the_term_is_logged():
    weights, epochs, terms = [0.0, 1.0, 8.0], iter([0] * 3 + [1] * 3 + [2] * 3), []

    def loss(model, data):
        logits, weight = model.logits(data), weights[next(epochs)]
        terms.append(kl(logits, answers(OLD, lambda own: own.logits(data))).mean())
        return (F.cross_entropy(logits, data.y) + weight * terms[-1]) / (1 + weight)

    trainer = assert_trains_as_by_hand(Student, gs.DistillationCallback(OLD, weights.__getitem__), loss, max_epochs=3)
    logged = trainer.callback_metrics["train/distillation"]
    assert float(logged) == pytest.approx(float(torch.stack(terms[-3:]).mean().detach()), abs=1e-5)


def test_weight_zero_leaves_training_bit_identical():
    plain, distilled = seeded(Student), seeded(Student)
    fit(plain)
    state = torch.get_rng_state()
    fit(distilled, None, gs.DistillationCallback(OLD, 0, **FURTHER))
    assert same_weights(plain, distilled) and torch.equal(state, torch.get_rng_state())


def test_further_inputs_move_neither_the_generators_nor_running_statistics():
    class Still(Student):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    plain, distilled = seeded(Still), seeded(Still)
    fit(plain)
    state = torch.get_rng_state()
    fit(distilled, None, gs.DistillationCallback(OLD, **FURTHER))
    assert same_weights(plain, distilled) and torch.equal(state, torch.get_rng_state())
    assert "training_step" not in vars(distilled) and not any("forward" in vars(m) for m in distilled.modules())


def test_each_member_of_an_ensemble_learns_as_by_hand():
    class Written(Student):
        def training_step(self, data):
            return graph_loss(OLD)(self, data)

    found, expected = gs.EnsembleModule(Student, 3), gs.EnsembleModule(Written, 3)
    fit(found, None, gs.DistillationCallback(OLD), gradient_clip_val=0.5)
    fit(expected, gradient_clip_val=0.5)
    assert_same_weights(found, expected)


class Logged(LambdaCallback):
    def __init__(self):
        self.terms = []
        super().__init__(
            on_train_epoch_start=lambda trainer, _: torch.manual_seed(trainer.current_epoch),
            on_train_epoch_end=lambda trainer, _: self.terms.append(
                float(trainer.callback_metrics["train/distillation"])
            ),
        )


@pytest.mark.parametrize("build", [swept(partial(Student, dropout=0)), partial(gs.EnsembleModule, Student, 2)])
def test_a_resumed_run_has_the_curve_of_an_unbroken_one(build, tmp_path):
    def run(*callbacks, **options):
        model, logged = seeded(build), Logged()
        distil = gs.DistillationCallback(OLD, lambda epoch: 1.0 + epoch, **FURTHER)
        fit(model, DataLoader(graphs(12), 4), distil, logged, *callbacks, max_epochs=3, **options)
        return model, logged.terms

    unbroken, curve = run(ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1), enable_checkpointing=True)
    resumed, rest = run(ckpt_path=tmp_path / "epoch=0.ckpt")
    assert rest == pytest.approx(curve[1:], abs=1e-6)
    assert_same_weights(resumed, unbroken)


def test_the_teacher_stays_as_it_is_and_out_of_the_checkpoint(tmp_path):
    teacher = seeded(Student, 7)
    teacher.norm.eval()
    sizes = []
    for callbacks in ([], [gs.DistillationCallback(teacher, **FURTHER)]):
        fit(Student(), None, *callbacks).save_checkpoint(tmp_path / "last.ckpt")
        saved = torch.load(tmp_path / "last.ckpt", weights_only=True)
        sizes.append((tmp_path / "last.ckpt").stat().st_size)
    assert saved["state_dict"].keys() == teacher.state_dict().keys() and sizes[1] - sizes[0] < 300
    assert same_weights(teacher, OLD) and teacher.training and not teacher.norm.training
    assert all(weight.grad is None and weight.requires_grad for weight in teacher.parameters())


class ByKeyword(Student):
    def training_step(self, data):
        logits = self.forward(batch=data.batch, x=data.x, edge_index=data.edge_index)
        return {"loss": F.cross_entropy(logits, data.y), "logits": logits.detach()}


class InParts(Student):
    def training_step(self, data):
        return F.cross_entropy(Student.forward(self, data.x, data.edge_index, data.batch), data.y)


class ChangesItsOutput(Student):
    def training_step(self, data):
        return F.cross_entropy(self.logits(data).mul_(2) / 2, data.y)


class ChangesTheBatch(Student):
    def training_step(self, data):
        loss = F.cross_entropy(self(data.x.clone(), data.edge_index, data.batch), data.y)
        data.x.zero_()
        data.edge_index = None
        return loss


@pytest.mark.parametrize("style", [ByKeyword, InParts, ChangesItsOutput, ChangesTheBatch])
def test_steps_in_other_styles(style, recwarn):
    assert_trains_as_by_hand(style, gs.DistillationCallback(OLD), graph_loss(OLD))
    assert not [each for each in recwarn if each.category is gs.GNNStabWarning]


def test_a_compiled_module():
    student, expected = seeded(Student), seeded(Student)
    with torch.compiler.set_stance("force_eager"):  # Lightning still takes it apart as a compiled one
        fit(torch.compile(student), None, gs.DistillationCallback(OLD))
    fit(expected, None, gs.DistillationCallback(OLD))
    assert_same_weights(student, expected)


def test_the_steps_own_forward_is_reused():
    student, calls = Student(), []
    student.first.lin_rel.register_forward_hook(lambda *_: calls.append(1))
    assert fit(student, None, gs.DistillationCallback(OLD)).global_step == 6
    assert len(calls) == 6 + 1 + 2  # the first step is checked, and two passes tell the scale


def test_a_step_that_augments_its_batch_agrees_on_the_batch_as_it_came():
    class Augmenting(Student):
        def training_step(self, data):
            return F.cross_entropy(self(2 * data.x, data.edge_index, data.batch), data.y)

    def loss(model, data):
        term = kl(model.logits(data), answers(OLD, lambda own: own.logits(data))).mean()
        return (model.training_step(data) + 16 * term) / 17

    with pytest.warns(UserWarning, match="on other inputs than the batch holds"):
        assert_trains_as_by_hand(partial(Augmenting, dropout=0, norm=False), gs.DistillationCallback(OLD), loss)


def test_a_skipped_step_stays_skipped():
    class Skipping(Student):
        def training_step(self, data):
            return None

    student = seeded(Skipping)
    with pytest.warns(UserWarning, match="Nothing was distilled"):
        fit(student, None, gs.DistillationCallback(OLD))
    assert same_weights(student, seeded(Skipping))


def test_the_module_is_left_clean_after_an_exception():
    class Failing(Student):
        def training_step(self, data):
            raise KeyError(self.logits(data))

    student = Failing()
    with pytest.raises(KeyError):
        fit(student, None, gs.DistillationCallback(OLD))
    assert not any(vars(module).keys() & {"forward", "training_step"} for module in student.modules())


def test_a_copy_made_during_a_step_is_an_ordinary_module():
    copies = []
    copier = LambdaCallback(on_after_backward=lambda _, module: copies.append(copy.deepcopy(module)))
    fit(Student(dropout=0), None, gs.DistillationCallback(OLD), copier, max_steps=1)
    (own,), data = copies, batch_of(4)
    own.log = lambda *args, **kwargs: None
    assert torch.equal(own.training_step(data, 0), own.loss(data))


class Manual(Student):
    automatic_optimization = False


class Iterating(Student):
    def training_step(self, dataloader_iter):
        return self.loss(next(dataloader_iter)[0])


@pytest.mark.parametrize(("style", "named"), [(Manual, "manual optimisation"), (Iterating, "dataloader_iter")])
def test_steps_that_cannot_be_added_to_are_refused(style, named):
    with pytest.raises(NotImplementedError, match=named):
        fit(style(), None, gs.DistillationCallback(OLD))


@pytest.mark.parametrize(
    "options",
    [
        *({"weight": value} for value in (-1, float("nan"), float("inf"), True, "4")),
        {"temperature": 0},
        {"correct_weight": -1},
        {"drop_edges": 1.5},
        {"num_copies": 0},
        {"cache_bytes": -1},
        {"adapter": "graph"},
        {"unlabelled": iter([])},
    ],
    ids=lambda options: ",".join(options),
)
def test_bad_options_are_named(options):
    with pytest.raises((ValueError, TypeError), match=f"`{next(iter(options))}`"):
        gs.DistillationCallback(OLD, **options)


def test_a_schedule_that_gives_no_weight_and_copies_without_dropped_edges():
    with pytest.raises(ValueError, match="`weight` in epoch 1"):
        fit(Student(), None, gs.DistillationCallback(OLD, lambda epoch: -epoch))
    with ignored_options() as names:
        gs.DistillationCallback(OLD, num_copies=2)
    assert names == ["num_copies"]
