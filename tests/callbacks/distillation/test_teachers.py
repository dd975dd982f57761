"""Every kind of teacher, task and input, against the loss written by hand."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback
from support.distilling import (
    ByHand,
    Student,
    answers,
    assert_same_weights,
    assert_trains_as_by_hand,
    fit,
    graph_loss,
    kl,
    seeded,
)
from support.graphs import batch_of, graphs, node_graph, sampled
from support.models import Curves, NodeNet, make_trainer, same_weights
from support.sweeps import swept
from support.tasks import (
    LinkNet,
    PropertyNet,
    Recommender,
    candidate_links,
    films,
    labelled_graphs,
    link_graph,
    with_gaps,
)
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

OLD, OTHER = seeded(Student, 7), seeded(Student, 8)


class Nodes(NodeNet):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def counted(teacher):
    teacher, calls = copy.deepcopy(teacher), []
    next(teacher.children()).register_forward_hook(lambda *_: calls.append(1))
    return teacher, calls


def test_a_checkpoint_teaches_as_its_module(tmp_path):
    torch.save({"state_dict": OLD.state_dict()}, tmp_path / "old.ckpt")
    assert_trains_as_by_hand(Student, gs.DistillationCallback(tmp_path / "old.ckpt"), graph_loss(OLD))


@pytest.mark.parametrize("form", ["list", swept("ensemble"), "checkpoint", swept("average")])
def test_several_teachers_teach_their_mean_probabilities(form, tmp_path):
    ensemble = gs.EnsembleModule.from_members([OLD, OTHER])
    torch.save({"state_dict": ensemble.state_dict()}, tmp_path / "both.ckpt")
    forms = {"list": [OLD, OTHER], "ensemble": ensemble, "checkpoint": tmp_path / "both.ckpt"}

    def loss(model, data):
        goal = sum(answers(each, lambda own: own.logits(data)).softmax(1) for each in (OLD, OTHER)).log()
        logits = model.logits(data)
        return (F.cross_entropy(logits, data.y) + 16 * kl(logits, goal).mean()) / 17

    teacher = forms.get(form) or gs.stability.average(ensemble)
    assert_trains_as_by_hand(Student, gs.DistillationCallback(teacher), loss)


def test_recorded_predictions_teach_the_items_that_they_know():
    items = graphs(12)
    for number, item in enumerate(items):
        item.name = f"graph {number}"
    recorded = gs.study.record_predictions(OLD, items[:3:-1], id_key="name")

    def loss(model, data):
        logits, known = model.logits(data), torch.tensor([int(name.split()[1]) > 3 for name in data.name])
        term = kl(logits, answers(OLD, lambda own: own.logits(data)))[known]
        return (F.cross_entropy(logits, data.y) + 16 * term.sum() / max(len(term), 1)) / 17

    assert_trains_as_by_hand(Student, gs.DistillationCallback(recorded), loss, DataLoader(items, 4))


def node_loss(teacher, correct_weight=0):
    def loss(model, data):
        logits, goal = model(data.x, data.edge_index), answers(teacher, lambda own: own(data.x, data.edge_index))
        extra = correct_weight * ((goal.argmax(1) == data.y) & data.train_mask)
        task = F.cross_entropy(logits[data.train_mask], data.y[data.train_mask])
        return (task + 16 * ((1 + extra) * kl(logits, goal)).mean()) / 17

    return loss


@pytest.mark.parametrize("correct_weight", [0, 3])
def test_every_node_is_distilled_and_the_teacher_runs_once(correct_weight):
    old = seeded(Nodes, 7)
    teacher, calls = counted(old)
    callback = gs.DistillationCallback(teacher, correct_weight=correct_weight)
    assert_trains_as_by_hand(Nodes, callback, node_loss(old, correct_weight), DataLoader([node_graph()]), max_epochs=4)
    assert len(calls) == 1


def test_sampled_batches():
    old, graph = seeded(Nodes, 7), node_graph()
    assert_trains_as_by_hand(Nodes, gs.DistillationCallback(old), node_loss(old), sampled(graph, graph.train_mask))


def test_held_out_labels_are_not_read():
    graph, scrambled, students = node_graph(), node_graph(), []
    scrambled.y = torch.where(graph.train_mask, graph.y, (graph.y + 1) % 3)
    for data in (graph, scrambled):
        students.append(seeded(Nodes))
        callback = gs.DistillationCallback(seeded(Nodes, 7), correct_weight=5, drop_edges=0.2, unlabelled=[data])
        fit(students[-1], DataLoader([data]), callback)
    assert same_weights(*students)


def test_shuffled_graphs_are_answered_once_and_spot_checked():
    teacher, calls = counted(OLD)
    assert_trains_as_by_hand(Student, gs.DistillationCallback(teacher), graph_loss(OLD), max_epochs=5)
    assert len(calls) == 3 + 2


def test_a_changed_input_or_teacher_is_asked_again():
    graph, old = node_graph(), seeded(Nodes, 7)

    def run(train):
        data, teacher = graph.clone(), copy.deepcopy(old)

        def change(trainer, _):
            with torch.no_grad():
                (data.x if trainer.current_epoch % 2 else teacher.second.lin.weight).mul_(-1)

        train(teacher, DataLoader([data]), LambdaCallback(on_train_epoch_end=change))

    student, expected = seeded(Nodes), seeded(Nodes)
    run(lambda teacher, *rest: fit(student, *rest, gs.DistillationCallback(teacher), max_epochs=4))
    run(lambda teacher, *rest: fit(ByHand(expected, node_loss(teacher)), *rest, max_epochs=4))
    assert_same_weights(student, expected)


def test_a_teacher_whose_answers_depend_on_batch_mates_is_not_cached_by_graph():
    class Centring(Student):
        def forward(self, x, edge_index, batch):
            return super().forward(x - 5 * x.mean(0), edge_index, batch)

    old = seeded(Centring, 7)
    assert_trains_as_by_hand(Student, gs.DistillationCallback(old), graph_loss(old), max_epochs=4)


def test_unlabelled_batches_take_turns():
    further = [batch_of(3, start=50), batch_of(2, start=60)]
    for batch in further:
        del batch.y
    turns = itertools.cycle(further)

    def loss(model, data):
        terms = [kl(model.logits(d), answers(OLD, lambda own, d=d: own.logits(d))).mean() for d in (data, next(turns))]
        return (model.loss(data) + 16 * sum(terms) / 2) / 17

    callback = gs.DistillationCallback(OLD, unlabelled=torch.utils.data.DataLoader(further, None))
    assert_trains_as_by_hand(partial(Student, dropout=0, norm=False), callback, loss)


def test_copies_lack_their_share_of_whole_edges_and_both_models_see_them():
    graph, old, seen = node_graph(0, 200, 1000), seeded(Nodes, 7), []
    student, expected, teacher = (
        seeded(partial(Nodes, dropout=0)),
        seeded(partial(Nodes, dropout=0)),
        copy.deepcopy(old),
    )
    teacher.first.register_forward_hook(lambda _, inputs, __: seen.append(inputs[1]))
    fit(student, DataLoader([graph]), gs.DistillationCallback(teacher, drop_edges=0.2, num_copies=2))
    copies = [edges for edges in seen if edges.size(1) < 2000]
    assert len({str(edges.tolist()) for edges in copies}) == 4
    for edges in copies:
        pairs = set(map(tuple, edges.t().tolist()))
        assert pairs == {(v, u) for u, v in pairs} and 1500 < len(pairs) < 1700

    def loss(model, data):
        inputs = [(data.x, edges) for edges in (data.edge_index, copies.pop(0), copies.pop(0))]
        terms = [kl(model(*each), answers(old, lambda own, each=each: own(*each))).mean() for each in inputs]
        return (model.loss(data, data.train_mask) + 16 * sum(terms) / 3) / 17

    fit(ByHand(expected, loss), DataLoader([graph]))
    assert_same_weights(student, expected)


def binary_kl(logits, goals):
    return kl(torch.stack([0 * logits, logits], -1), torch.stack([0 * goals, goals], -1))


def squared(values, goals):
    return (values - goals).square()


BINARY = torch.rand(12, 3, generator=torch.Generator().manual_seed(0)).round()
VALUES = torch.linspace(-2, 2.3, 36).view(12, 3)


@pytest.mark.parametrize(
    ("labels", "options", "term", "is_right"),
    [
        (BINARY[:, :1], {"threshold": 0.3}, binary_kl, lambda goal, y: (goal.sigmoid() >= 0.3) == y),
        (with_gaps(BINARY), {}, binary_kl, lambda goal, y: (goal > 0) == y),
        (VALUES, {"tolerance": 1.0}, squared, lambda goal, y: (goal - y).abs() <= 1),
    ],
    ids=["threshold", "multi-label", "regression"],
)
@pytest.mark.parametrize("correct_weight", [swept(0), 2])
def test_tasks(labels, options, term, is_right, correct_weight):
    build = partial(PropertyNet, labels.size(1))
    old = seeded(build, 7)

    def loss(model, data):
        goal = answers(old, lambda own: own(data)).view_as(data.y)
        each = term(model(data).view_as(data.y), goal) * (1 + correct_weight * is_right(goal, data.y))
        return (model.training_step(data) + 16 * each.mean()) / 17

    callback = gs.DistillationCallback(old, correct_weight=correct_weight, adapter=gs.ModelAdapter(**options))
    assert_trains_as_by_hand(build, callback, loss, DataLoader(labelled_graphs(labels), 4))


class Links(LinkNet):
    def scores(self, data):
        return self(data.x, data.edge_index, data.edge_label_index)

    def training_step(self, data):
        return F.binary_cross_entropy_with_logits(self.scores(data), data.edge_label)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.02)


class Films(Recommender):
    scores, configure_optimizers = Recommender.forward, Links.configure_optimizers

    def training_step(self, data):
        return F.binary_cross_entropy_with_logits(self(data), data["likes"].edge_label)


@pytest.mark.parametrize(("build", "data"), [(Links, link_graph(candidate_links())), (Films, films(candidate_links()))])
def test_a_ranking_is_distilled_through_its_scores(build, data):
    old = seeded(build, 7)

    def loss(model, batch):
        term = squared(model.scores(batch), answers(old, lambda own: own.scores(batch))).mean()
        return (model.training_step(batch) + 16 * term) / 17

    callback = gs.DistillationCallback(old, adapter=gs.ModelAdapter(task="ranking", top_k=3))
    assert_trains_as_by_hand(build, callback, loss, DataLoader([data]))


def test_the_term_on_validation_data_is_logged_and_changes_no_training():
    held_out, curves, students = batch_of(7, start=100), Curves(), [seeded(Student), seeded(Student)]
    for student, logs in zip(students, (False, True), strict=True):
        torch.manual_seed(1)
        trainer = make_trainer(gs.DistillationCallback(OLD, log_validation=logs), curves)
        trainer.fit(student, DataLoader(graphs(12), 4, shuffle=True), DataLoader(held_out.to_data_list(), 3))
    expected = kl(*(answers(each, lambda own: own.logits(held_out)) for each in (student, OLD))).mean()
    assert curves.rows[-1]["val/distillation"] == pytest.approx(float(expected), abs=1e-5)
    assert "val/distillation" not in curves.rows[0] and same_weights(*students)


def test_a_folder_of_seeds_notices_another_teacher_or_weight(tmp_path):
    def run(teacher, weight):
        options = {"callbacks": [gs.DistillationCallback(teacher, weight)], "max_epochs": 1, "progress": False}
        return gs.fit_seeds(Student, DataLoader(graphs(4), 4), seeds=2, dirpath=tmp_path, **options)

    assert same_weights(run(OLD, 4), run(copy.deepcopy(OLD), 4))
    for changed in ((OTHER, 4), (OLD, 5)):
        with pytest.raises(ValueError, match="another configuration"):
            run(*changed)


def test_unfit_teachers_are_named(tmp_path):
    student, broken = Student(), copy.deepcopy(OLD)
    torch.nn.init.constant_(broken.head.bias, torch.nan)
    for teacher, message in ((student, "shares weights"), (broken, "NaN")):
        with pytest.raises(ValueError, match=message):
            fit(student, None, gs.DistillationCallback(teacher))
    with pytest.raises(FileNotFoundError, match="none.ckpt, which does not exist"):
        gs.DistillationCallback(tmp_path / "none.ckpt")
    with pytest.raises(ValueError, match="`drop_edges` needs a teacher that can be run"):
        gs.DistillationCallback(gs.study.record_predictions(OLD, graphs(4)), drop_edges=0.1)
