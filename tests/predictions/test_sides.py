"""Each side is read in its own way, and classes are aligned between releases."""

import math
from dataclasses import replace

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from support.models import make_trainer
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import lightning_gnnstab as gs

pytestmark = pytest.mark.filterwarnings("error::lightning_gnnstab.GNNStabWarning")
ANIMALS = ["cat", "dog", "eel", "fox", "gnu"]
NODES = 120


class Fixed(L.LightningModule):
    def __init__(self, out):
        super().__init__()
        self.out = torch.nn.Parameter(out)

    def forward(self, x, edge_index):
        return self.out * 1

    def training_step(self, batch, batch_idx):
        return 0 * self(batch.x, batch.edge_index).sum()

    def test_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def graph_with(y):
    edges = torch.randint(NODES, (2, 300))
    return Data(x=torch.ones(NODES, 1), edge_index=edges, y=y, uid=[f"n{n}" for n in range(NODES)])


def release(names, truth):
    """A model that is mostly right, its graph and its adapter. An animal without a class counts as the first."""
    y = torch.tensor([names.index(animal) if animal in names else 0 for animal in truth])
    model = Fixed(2 * F.one_hot(y, len(names)) + torch.randn(NODES, len(names)))
    return model, graph_with(y), gs.ModelAdapter(class_names=names)


def logged(callback, model, graph):
    return make_trainer(callback).test(model, DataLoader([graph]), verbose=False)[0]


def distilled(callback, model, graph):
    trainer = make_trainer(callback, max_epochs=1)
    trainer.fit(model, DataLoader([graph]))
    return float(trainer.callback_metrics["train/distillation"])


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    "now",
    [["fox", "cat", "dog", "eel"], ["cat", "gnu", "dog", "eel", "fox"], ["fox", "cat", "eel"], ["gnu", "eel", "cat"]],
)
def test_named_classes_may_be_reordered_added_and_dropped(now, recorded):
    then, truth = ANIMALS[:4], [ANIMALS[n % 5] for n in range(NODES)]
    (old, old_graph, old_adapter), (new, graph, adapter) = release(then, truth), release(now, truth)
    said = [[names[c] for c in model.out.argmax(1)] for names, model in ((then, old), (now, new))]
    rows = list(zip(*said, [now[c] for c in graph.y], strict=True))
    churn, negative = sum(a != b for a, b, _ in rows) / NODES, sum(a == y != b for a, b, y in rows) / NODES
    reference = gs.record_predictions(old, old_graph, id_key="uid", adapter=old_adapter) if recorded else old
    own = None if recorded else old_adapter

    change = gs.compare_release(new, reference, graph, adapter=adapter, reference_adapter=own)
    assert (change.summary["churn"].mean, change.summary["negative_flips"].mean) == pytest.approx((churn, negative))
    assert [change.class_names[c] for c in change.to_frame()["reference"]] == said[0] and not change.relabelled
    found = logged(gs.ChurnCallback(reference, adapter=adapter, reference_adapter=own), new, graph)
    assert (found["test/churn"], found["test/negative_flips"]) == pytest.approx((churn, negative))
    flips = gs.examine(
        [new, Fixed(new.out.detach())],
        graph,
        explainers=[],
        reference=reference,
        adapter=adapter,
        reference_adapter=own,
    ).flips
    assert flips["churn"] == pytest.approx(churn)

    shared = [name for name in then if name in now]
    goal, student = (
        m.out.detach()[:, [names.index(n) for n in shared]].log_softmax(1) for names, m in ((then, old), (now, new))
    )
    term = distilled(gs.DistillationCallback(reference, adapter=adapter, teacher_adapter=own), new, graph)
    assert term == pytest.approx(float((goal.exp() * (goal - student)).sum(1).mean()), rel=1e-4)


def test_without_names_extra_classes_are_appended_and_it_is_said():
    truth = [ANIMALS[n % 3] for n in range(NODES)]
    (old, _, _), (new, graph, _) = release(ANIMALS[:3], truth), release(ANIMALS[:4], truth)
    with pytest.warns(gs.GNNStabWarning, match="`reference` has 3 classes and `candidate` 4.* appended"):
        change = gs.compare_release(new, old, graph)
    assert change.summary["churn"].mean == pytest.approx(float((new.out.argmax(1) != old.out.argmax(1)).float().mean()))


def test_renumbered_classes_fail_with_that_reason():
    truth = [ANIMALS[n % 3] for n in range(NODES)]
    (old, old_graph, named), (new, graph, adapter) = release(ANIMALS[:3], truth), release(["eel", "cat", "dog"], truth)
    record, said = gs.record_predictions(old, old_graph, id_key="uid"), "changed wholesale: 120 of 120"
    with pytest.warns(gs.GNNStabWarning, match=said):
        change = gs.compare_release(new, record, graph)
    (failed,) = [verdict for verdict in gs.check_release(change, max_churn=1) if not verdict.passed]
    assert said in failed.reason
    assert all(verdict.passed for verdict in gs.check_release(change, max_churn=1, allow_relabelled=True))
    with pytest.warns(gs.GNNStabWarning, match=said):
        assert math.isnan(logged(gs.ChurnCallback(record), new, graph)["test/negative_flips"])
    with pytest.raises(ValueError, match=said):
        distilled(gs.DistillationCallback(record), new, graph)
    # A record without names can be given them later.
    assert not gs.compare_release(new, record, graph, adapter=adapter, reference_adapter=named).relabelled


def test_labels_that_were_mended_here_and_there_are_no_relabelling():
    old, graph, _ = release(ANIMALS[:3], [ANIMALS[n % 3] for n in range(NODES)])
    record = gs.record_predictions(old, graph, id_key="uid")
    graph.y[::4] = (graph.y[::4] + 1) % 3
    assert not gs.compare_release(old, record, graph).relabelled


def test_named_targets_are_aligned_and_one_sided_ones_left_out():
    old, new, y = Fixed(torch.randn(NODES, 3)), Fixed(torch.randn(NODES, 2)), torch.randn(NODES, 2)
    names = [gs.ModelAdapter(task="regression", class_names=each) for each in (["c", "a"], ["a", "b", "c"])]
    with pytest.warns(gs.GNNStabWarning, match=r"target\(s\) b are not on every side"):
        change = gs.compare_release(new, old, graph_with(y), adapter=names[0], reference_adapter=names[1])
    assert change.summary["mae"].mean == pytest.approx(float((new.out - old.out[:, [2, 0]]).detach().abs().mean()))


def test_each_side_has_its_own_scale_and_threshold():
    old, new, graph = Fixed(torch.rand(NODES)), Fixed(3 * torch.randn(NODES)), graph_with(torch.arange(NODES) % 2)
    theirs, ours = gs.ModelAdapter(output="probs", threshold=0.8), gs.ModelAdapter(threshold=0.3)
    churn = float(((old.out >= 0.8) != (new.out.sigmoid() >= 0.3)).float().mean())
    for reference, own in ((old, theirs), (gs.record_predictions(old, graph, id_key="uid", adapter=theirs), None)):
        options = {"adapter": ours, "reference_adapter": own}
        assert gs.compare_release(new, reference, graph, **options).summary["churn"].mean == pytest.approx(churn)
        assert logged(gs.ChurnCallback(reference, **options), new, graph)["test/churn"] == pytest.approx(churn)


@pytest.mark.parametrize(
    ("theirs", "ours", "reason"),
    [
        ({"task": "regression"}, {"task": "classification"}, "`task` of `reference` is 'regression'"),
        ({"class_names": ["a", "b"]}, {"class_names": ["c", "d"]}, "They share none"),
        ({"class_names": ["a", "b"], "threshold": 0.2}, {"class_names": ["b", "a"]}, "positives are not the same"),
        ({}, {"class_names": ["a", "b", "c"]}, "3 names, but the output of `candidate` has 2"),
    ],
)
def test_sides_that_cannot_mean_the_same_are_refused(theirs, ours, reason):
    model, graph = Fixed(3 * torch.randn(NODES, 2)), graph_with(None)
    adapters = [replace(gs.ModelAdapter(task="classification"), **each) for each in (theirs, ours)]
    record = gs.record_predictions(model, graph, id_key="uid", adapter=adapters[0])
    with pytest.raises(ValueError, match=reason):
        gs.compare_release(model, record, graph, adapter=adapters[1])


def test_a_checkpoint_is_read_when_the_callback_is_made():
    """The run that it watches may write a checkpoint of the same name."""
    old, graph, _ = release(ANIMALS[:3], ["cat"] * NODES)
    new = Fixed(-old.out.detach())
    torch.save(old.state_dict(), "last.ckpt")
    callback = gs.ChurnCallback("last.ckpt")
    torch.save(new.state_dict(), "last.ckpt")
    assert logged(callback, new, graph)["test/churn"] == 1


class Plain(torch.nn.Module):
    def __init__(self, out):
        super().__init__()
        self.out = out

    forward = Fixed.forward


def wrapped(model, **adapter):
    return gs.SupervisedModule(Plain(model.out), F.cross_entropy, adapter=gs.ModelAdapter(**adapter))


def test_members_keep_their_own_names_and_an_average_aligns_them():
    truth = [ANIMALS[n % 3] for n in range(NODES)]
    (first, graph, adapter), (second, _, _) = release(["eel", "cat", "dog"], truth), release(ANIMALS[:3], truth)
    members, aligned = (
        [wrapped(first, class_names=adapter.class_names), wrapped(second, class_names=ANIMALS[:3])],
        second.out[:, [2, 0, 1]],
    )
    mean = (first.out.softmax(1) + aligned.softmax(1)) / 2
    torch.testing.assert_close(gs.average(members)(graph).exp(), mean)
    differ = float((first.out.argmax(1) != aligned.argmax(1)).float().mean())
    assert gs.analyze_stability([first, members[1]], graph, adapter=adapter).summary[
        "disagreement"
    ].mean == pytest.approx(differ)
    term = distilled(gs.DistillationCallback(members, adapter=adapter), Fixed(first.out.detach().clone()), graph)
    assert term == pytest.approx(float((mean * (mean.log() - first.out.log_softmax(1))).sum(1).mean()), rel=1e-4)
    with pytest.raises(ValueError, match="differ in their classes"):
        gs.average([members[0], wrapped(second, class_names=ANIMALS[1:4])])


def test_a_reference_is_called_as_its_like_and_a_wrapped_one_as_itself():
    old, new, graph = Fixed(torch.rand(NODES)), Fixed(torch.rand(NODES)), graph_with(torch.arange(NODES) % 2)
    options = {
        "adapter": gs.ModelAdapter(output="probs", threshold=0.3),
        "reference_adapter": gs.ModelAdapter(threshold=0.6),
    }
    churn = pytest.approx(float(((old.out >= 0.6) != (new.out >= 0.3)).float().mean()))
    assert gs.compare_release(new, old, graph, **options).summary["churn"].mean == churn
    assert logged(gs.ChurnCallback(old, **options), new, graph)["test/churn"] == churn
    of_logits = wrapped(Fixed(old.out.detach().logit()), threshold=0.6)
    assert gs.compare_release(new, of_logits, graph, adapter=options["adapter"]).summary["churn"].mean == churn


def test_members_share_the_threshold_that_is_given():
    old, new, graph = Fixed(3 * torch.randn(NODES)), Fixed(3 * torch.randn(NODES)), graph_with(torch.arange(NODES) % 2)
    record, adapter = (
        gs.record_predictions(old, graph, id_key="uid", adapter=gs.ModelAdapter(threshold=0.1)),
        gs.ModelAdapter(threshold=0.6),
    )
    differ = pytest.approx(float(((old.out.sigmoid() >= 0.6) != (new.out.sigmoid() >= 0.6)).float().mean()))
    assert gs.analyze_stability([new, record], graph, adapter=adapter).summary["disagreement"].mean == differ
    assert logged(gs.DisagreementCallback([record], adapter=adapter), new, graph)["test/disagreement"] == differ


def test_a_failed_verdict_is_false():
    old, graph, _ = release(ANIMALS[:3], [ANIMALS[n % 3] for n in range(NODES)])
    change = gs.compare_release(Fixed(-old.out.detach()), old, graph)
    assert all(gs.check_release(change, max_churn=1)) and not all(gs.check_release(change, max_churn=0.5))
