"""Models that carry state from one batch to the next, against plain loops and against their own steps."""

import copy
from collections import deque

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback
from support.models import Curves, make_trainer
from support.sweeps import crossed, sample_of
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch_geometric.data import Data, TemporalData
from torch_geometric.loader import DataLoader, TemporalDataLoader
from torch_geometric.nn import GCNConv, TGNMemory
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

import lightning_gnnstab as gs

NODES, WIDTH = 40, 6


def snapshots(count, first=0):
    random = torch.Generator().manual_seed(first)
    graphs = [
        Data(
            x=torch.randn(NODES, WIDTH, generator=random),
            edge_index=torch.randint(NODES, (2, 60), generator=random),
            y=torch.randint(3, (NODES,), generator=random),
            key=torch.arange(NODES) + NODES * step,
        )
        for step in range(first, first + count)
    ]
    return DataLoader(graphs, 1)


class Hidden(L.LightningModule):
    """An attribute that ``forward`` replaces, and that each loop resets."""

    def __init__(self):
        super().__init__()
        self.conv, self.cell, self.head = GCNConv(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3, False)
        self.said = []
        self.build()
        self.reset()

    def build(self):
        pass

    def reset(self):
        self.h = torch.zeros(NODES, WIDTH)

    def mixed(self, data, h):
        return (self.conv(data.x, data.edge_index) + 3 * self.cell(h)).tanh()

    def forward(self, data):
        h = self.mixed(data, self.h)
        self.h = h.detach()
        return self.head(h)

    def step(self, batch, index):
        return self(batch)

    def on_train_epoch_start(self):
        self.reset()

    def on_validation_epoch_start(self):
        self.reset()

    def training_step(self, batch, index):
        return F.cross_entropy(self.step(batch, index), batch.y)

    def validation_step(self, batch, index):
        out = self.step(batch, index)
        self.log("val_loss", F.cross_entropy(out, batch.y), batch_size=1)
        self.said.append(out.argmax(1))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


class FromTraining(Hidden):
    def on_validation_epoch_start(self):
        """Validation goes on where training ended."""


class ResetInStep(FromTraining):
    def step(self, batch, index):
        if index == 0:
            self.reset()
        return self(batch)


class InLargeBuffer(Hidden):
    def build(self):
        self.register_buffer("table", torch.zeros(2**14, WIDTH))

    def reset(self):
        self.table.zero_()

    def forward(self, data):
        h = self.mixed(data, self.table[:NODES].clone())
        self.table[:NODES] = h.detach()
        return self.head(h)


class InWindow(Hidden):
    def reset(self):
        self.window = deque([torch.zeros(NODES, WIDTH)], 2)

    def forward(self, data):
        h = self.mixed(data, sum(self.window))
        self.window.append(h.detach())
        return self.head(h)


class Box:
    h = None


class InObject(Hidden):
    def reset(self):
        self.box = Box()

    def forward(self, data):
        h = self.mixed(data, torch.zeros(NODES, WIDTH) if self.box.h is None else self.box.h)
        self.box.h = h.detach()
        return self.head(h)


class EvolvingWeight(FromTraining):
    def build(self):
        self.evolving = nn.Parameter(torch.eye(WIDTH), requires_grad=False)

    def forward(self, data):
        self.evolving.data = (self.evolving + data.x[:WIDTH]).tanh()
        return self.head(self.mixed(data, data.x @ self.evolving))


class LastInput(Hidden):
    """Its first answer is the same when it is asked twice."""

    def reset(self):
        self.last = None

    def forward(self, data):
        last, self.last = data.x if self.last is None else self.last, data.x
        return self.head(self.mixed(data, last))


class HandedIn(Hidden):
    """The step keeps the state, and ``forward`` has none."""

    adapter = gs.ModelAdapter(forward=lambda module, data: module(data, module.h)[0])

    def forward(self, data, h):
        h = self.mixed(data, h)
        return self.head(h), h.detach()

    def step(self, batch, index):
        out, self.h = self(batch, self.h)
        return out


IN_FORWARD = [Hidden, InLargeBuffer, InWindow, InObject, EvolvingWeight, LastInput]
STYLES = [*IN_FORWARD, FromTraining, ResetInStep, HandedIn]


def made(style, seed):
    torch.manual_seed(seed)
    return style()


def share_changed(first, second):
    return pytest.approx(float((torch.cat(list(first)) != torch.cat(list(second))).float().mean()))


@torch.no_grad()
def in_a_loop(model, loader):
    model = copy.deepcopy(model).eval()
    return [model(batch).argmax(1) for batch in loader]


def all_of(model):
    held = [value for name in ("h", "window", "last") for value in [getattr(model, name, None)] if value is not None]
    tensors = [*model.state_dict().values(), *(part for value in held for part in value)]
    return torch.cat([tensor.detach().flatten().float() for tensor in tensors])


@pytest.mark.parametrize("style", sample_of(IN_FORWARD, [InLargeBuffer, InObject]))
def test_state_runs_on_through_a_pass_and_is_restored(style):
    old, new, loader = made(style, 0), made(style, 1), snapshots(5)
    before, expected = all_of(new), share_changed(in_a_loop(old, loader), in_a_loop(new, loader))
    record = gs.record_predictions(old, loader, id_key="key")
    assert record.to_frame()["answer"].tolist() == torch.cat(in_a_loop(old, loader)).tolist()
    assert gs.compare_release(new, record, loader).summary["churn"].mean == expected
    assert gs.compare_release(new, old, loader).summary["churn"].mean == expected
    assert gs.analyze_stability([old, new], loader).summary["disagreement"].mean == expected
    assert torch.equal(all_of(new), before) and new.training


def test_snapshots_without_a_loader_are_not_batched_in_silence():
    with pytest.raises(ValueError, match=r"LastInput carries state.*DataLoader\(snapshots, batch_size=1\)"):
        gs.record_predictions(made(LastInput, 0), list(snapshots(3).dataset))


def test_checkpoints_in_one_module_have_a_state_each(tmp_path):
    models, loader = [made(InLargeBuffer, seed) for seed in range(3)], snapshots(4)
    for seed in (1, 2):
        torch.save(models[seed].state_dict(), tmp_path / f"{seed}.pt")
    result = gs.analyze_stability([models[0], tmp_path / "1.pt", tmp_path / "2.pt"], loader)
    assert result.decisions.tolist() == [torch.cat(in_a_loop(model, loader)).tolist() for model in models]


@pytest.mark.parametrize("style", sample_of(IN_FORWARD, [LastInput]))
def test_stacked_members_with_state_predict_in_turn(style):
    ensemble, loader = gs.EnsembleModule(style, 2, runner="stacked"), snapshots(3)
    with pytest.warns(UserWarning, match="predict in turn"):
        result = gs.analyze_stability(ensemble, loader)
    assert result.decisions.tolist() == [torch.cat(in_a_loop(own, loader)).tolist() for own in ensemble.members]


@pytest.mark.parametrize("style", sample_of(STYLES, [FromTraining, ResetInStep]))
def test_churn_is_that_of_the_steps_own_answers(style):
    sanity = 2 * (STYLES.index(style) % 2)

    def fit(*callbacks):
        model = made(style, 0)
        make_trainer(*callbacks, max_epochs=3, num_sanity_val_steps=sanity).fit(model, snapshots(3), snapshots(4, 3))
        return model

    curves = Curves()
    plain, watched = fit(), fit(gs.ChurnCallback(adapter=getattr(style, "adapter", None)), curves)
    assert torch.equal(all_of(plain), all_of(watched)) and len(watched.said) == len(plain.said) == sanity + 12
    epochs = [plain.said[start : start + 4] for start in range(sanity, sanity + 12, 4)]
    assert [row["val/churn"] for row in curves.rows[1:]] == [share_changed(*epochs[at : at + 2]) for at in (0, 1)]
    assert curves.rows[1]["val/churn"] > 0


@pytest.mark.parametrize("style", sample_of(STYLES, [LastInput, HandedIn]))
def test_each_reference_takes_its_own_steps(style):
    def validated(model, *callbacks):
        model = copy.deepcopy(model)
        return make_trainer(*callbacks).validate(model, snapshots(4, 3), verbose=False)[0], model.said

    old, new, adapter = made(style, 0), made(style, 1), getattr(style, "adapter", None)
    for model in (old, new):  # they are left in the middle of a sequence
        model.step(next(iter(snapshots(1, 9))), 0)
    before, (alone, said) = all_of(old), validated(new)
    twin = gs.ChurnCallback(copy.deepcopy(new), name="twin", adapter=adapter)
    others = gs.ChurnCallback(old, name="old", adapter=adapter), gs.DisagreementCallback([old], adapter=adapter)
    logged, _ = validated(new, twin, *others)
    assert logged["val/churn/twin"] == 0 and logged["val_loss"] == alone["val_loss"]
    assert logged["val/churn/old"] == logged["val/disagreement"] == share_changed(validated(old)[1], said)
    assert torch.equal(all_of(old), before) and not old.said


@pytest.mark.parametrize(("style", "runner"), crossed([Hidden, InLargeBuffer, HandedIn], ["sequential", "auto"]))
def test_an_ensembles_members_keep_their_own_state(style, runner):
    ensemble, callback = (
        gs.EnsembleModule(style, 2, runner=runner),
        gs.DisagreementCallback(adapter=getattr(style, "adapter", None)),
    )
    alone, trainer = [copy.deepcopy(own) for own in ensemble.members], make_trainer(callback, max_epochs=1)
    trainer.fit(ensemble, snapshots(3), snapshots(4, 3))
    for model in alone:
        make_trainer(max_epochs=1).fit(model, snapshots(3), snapshots(4, 3))
    assert float(trainer.callback_metrics["val/disagreement"]) == share_changed(*(own.said[-4:] for own in alone))


@pytest.mark.parametrize("style", sample_of([Hidden, InLargeBuffer, InWindow, EvolvingWeight, LastInput], [InWindow]))
def test_explanations_of_a_model_with_state_are_refused(style):
    model, (graph,) = made(style, 0), snapshots(1).dataset
    before = all_of(model)
    for _ in range(2):
        with pytest.raises(NotImplementedError, match=f"Explanations of {style.__name__}.*carries state"):
            gs.explain(model, graph, "saliency", index=[0])
    assert torch.equal(all_of(model), before)


def test_nor_are_those_of_a_model_whose_step_keeps_the_state():
    with pytest.raises(NotImplementedError, match="Explanations of HandedIn.*carries state"):
        make_trainer(gs.OARCallback(ood=None, adapter=HandedIn.adapter)).validate(made(HandedIn, 0), snapshots(2))


def test_a_plain_module_beside_a_model_with_state_draws_a_warning():
    reference = GCNConv(WIDTH, 3)
    with pytest.warns(UserWarning, match="GCNConv.*has no `validation_step`"):
        make_trainer(gs.ChurnCallback(reference)).validate(made(Hidden, 0), snapshots(2), verbose=False)


@pytest.mark.sweep
def test_state_that_begins_late_is_not_passed_over_in_silence():
    class Late(Hidden):
        def forward(self, data):
            return super().forward(data) if data.key[0] >= 10 * NODES else self.head(self.mixed(data, self.h))

    models, loader = [made(Late, seed) for seed in (0, 1)], snapshots(26)
    with pytest.warns(UserWarning, match="has begun to change it"):
        gs.analyze_stability(models, loader)
    with gs.no_shortcuts():
        assert (
            gs.analyze_stability(models, loader).decisions[1].tolist()
            == torch.cat(in_a_loop(models[1], loader)).tolist()
        )


@pytest.mark.parametrize("shortcuts", sample_of([True, False], [True]))
@pytest.mark.parametrize("style", sample_of([*IN_FORWARD, HandedIn], [InObject, HandedIn]))
def test_a_teachers_state_runs_on_through_each_epoch(style, shortcuts, monkeypatch):
    monkeypatch.setenv("GNNSTAB_NO_SHORTCUTS", str(int(not shortcuts)))
    teacher, student, plain = made(Hidden if style is HandedIn else style, 0), made(style, 1), made(style, 1)
    before, adapters = (
        all_of(teacher),
        {"adapter": getattr(style, "adapter", None), "teacher_adapter": gs.ModelAdapter()},
    )
    make_trainer(gs.DistillationCallback(teacher, 3.0, **adapters), limit_val_batches=0).fit(student, snapshots(4))
    optimizer = plain.configure_optimizers()
    for _ in range(2):
        plain.reset()
        running = copy.deepcopy(teacher)
        for index, batch in enumerate(snapshots(4)):
            out, goals = plain.step(batch, index), running(batch).detach().softmax(1)
            optimizer.zero_grad()
            (
                (F.cross_entropy(out, batch.y) + 3 * F.kl_div(out.log_softmax(1), goals, reduction="batchmean")) / 4
            ).backward()
            optimizer.step()
    torch.testing.assert_close(
        *(parameters_to_vector(own.parameters()) for own in (student, plain)), atol=1e-5, rtol=1e-4
    )
    assert torch.equal(all_of(teacher), before)


def test_a_teacher_with_state_answers_for_no_further_inputs():
    callback = gs.DistillationCallback(made(Hidden, 0), drop_edges=0.2)
    with pytest.raises(NotImplementedError, match="carries state.*`drop_edges`"):
        make_trainer(callback, limit_val_batches=0).fit(made(Hidden, 1), snapshots(3))


def test_a_teacher_with_state_is_not_changed_within_an_epoch():
    teacher = made(Hidden, 0)
    change = LambdaCallback(on_train_batch_end=lambda *_: teacher.head.weight.data.mul_(0.9))
    with pytest.raises(NotImplementedError, match="carries state.*between epochs"):
        make_trainer(gs.DistillationCallback(teacher), change, limit_val_batches=0).fit(made(Hidden, 1), snapshots(3))


@pytest.mark.parametrize("style", sample_of([InLargeBuffer, InWindow], [InWindow]))
def test_further_passes_leave_a_students_state_alone(style):
    def state_after(*callbacks):
        student = made(style, 1)
        student.configure_optimizers = lambda: torch.optim.SGD(student.parameters(), 0.0)
        make_trainer(*callbacks, max_epochs=1).fit(student, snapshots(3), snapshots(2, 3))
        return all_of(student), torch.cat(student.said)

    callback = gs.DistillationCallback(GCNConv(WIDTH, 3), drop_edges=0.2, log_validation=True)
    torch.testing.assert_close(state_after(callback), state_after(), rtol=0, atol=0)


class TGN(L.LightningModule):
    """After PyG's example: the step scores a link and a negative, and then tells the memory and the neighbours."""

    def __init__(self, nodes=20):
        super().__init__()
        self.memory = TGNMemory(nodes, 3, 8, 4, IdentityMessage(3, 8, 4), LastAggregator())
        self.neighbours, self.link, self.said = LastNeighborLoader(nodes, 2), nn.Bilinear(9, 9, 1, bias=False), []

    def forward(self, events):
        known = (self.neighbours.e_id[:20] >= 0).sum(1, keepdim=True)
        z = torch.cat([self.memory(torch.arange(20))[0], known / 10 + 0.01], 1)
        return self.link(z[events.src.repeat(2)], z[torch.cat([events.dst, events.neg_dst])]).flatten()

    def and_update(self, events):
        out = self(events)
        self.memory.update_state(events.src, events.dst, events.t, events.msg)
        self.neighbours.insert(events.src, events.dst)
        return out

    def on_train_epoch_start(self):
        self.memory.reset_state()
        self.neighbours.reset_state()

    def training_step(self, events, index):
        out = self.and_update(events)
        return F.binary_cross_entropy_with_logits(out, (torch.arange(len(out)) < len(events)).float())

    def on_train_batch_end(self, *args):
        self.memory.detach()

    def validation_step(self, events, index):
        self.said.append(self.and_update(events) > 0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 2.0)


def stream(start, stop):
    random = torch.Generator().manual_seed(0)
    src, dst = torch.randint(10, (2, 120), generator=random) + torch.tensor([[0], [10]])
    events = TemporalData(src=src, dst=dst, t=torch.arange(120), msg=torch.randn(120, 3, generator=random))
    return TemporalDataLoader(events[start:stop], 20, neg_sampling_ratio=1.0)


@pytest.mark.parametrize("nodes", sample_of([20, 9000], [20]))
def test_tgn_is_recorded_with_its_memory_running_on(nodes):
    model, adapter = TGN(nodes), gs.ModelAdapter(forward=TGN.and_update)
    make_trainer(max_epochs=1, limit_val_batches=0).fit(model, stream(0, 60))
    memory, stored, neighbours = (
        model.memory.memory.clone(),
        dict(model.memory.msg_s_store),
        model.neighbours.e_id.clone(),
    )
    with pytest.raises(NotImplementedError, match="TGNMemory that its `forward` does not update"):
        gs.record_predictions(model, stream(60, 120))
    record = gs.record_predictions(model, stream(60, 120), adapter=adapter)
    assert torch.equal(model.memory.memory, memory) and torch.equal(model.neighbours.e_id, neighbours)
    assert all(model.memory.msg_s_store[node] is own for node, own in stored.items()) and model.memory.training
    with torch.no_grad():
        expected = torch.cat([model.eval().and_update(events)[:20] for events in stream(60, 120)])
    torch.testing.assert_close(record.outputs.flatten(), expected)
    assert record.num_negatives == 60 and record.times.tolist() == list(range(60, 120))


def test_tgns_churn_is_that_of_its_steps():
    def fit(*callbacks):
        model, held_out = (
            made(TGN, 0),
            torch.utils.data.DataLoader(list(stream(60, 120)), collate_fn=lambda one: one[0]),
        )
        make_trainer(*callbacks, num_sanity_val_steps=0).fit(model, stream(0, 60), held_out)
        return model

    curves = Curves()
    plain, watched = fit(), fit(gs.ChurnCallback(), curves)
    assert torch.equal(all_of(plain), all_of(watched))
    assert 0 < curves.rows[1]["val/churn"] == share_changed(plain.said[:3], plain.said[3:])


@pytest.mark.parametrize("argument", sample_of(["teacher_adapter", "adapter"], ["adapter"]))
def test_a_tgn_is_distilled_with_each_event_told_once(argument):
    teacher, student, plain, batches = made(TGN, 0), made(TGN, 1), made(TGN, 1), list(stream(0, 80))
    teacher.on_train_epoch_start()
    callback = gs.DistillationCallback(teacher, 3.0, **{argument: gs.ModelAdapter(forward=TGN.and_update)})
    loader = torch.utils.data.DataLoader(batches, collate_fn=lambda one: one[0])
    make_trainer(callback, limit_val_batches=0, max_epochs=1).fit(student, loader)
    optimizer, running = plain.configure_optimizers(), teacher.eval()
    plain.on_train_epoch_start()
    for events in batches:
        with torch.no_grad():
            goals = running.and_update(events).sigmoid()
        out = plain.and_update(events)
        loss = F.binary_cross_entropy_with_logits(out, (torch.arange(40) < 20).float())
        optimizer.zero_grad()
        ((loss + 3 * F.binary_cross_entropy_with_logits(out, goals)) / 4).backward()
        optimizer.step()
        plain.on_train_batch_end()
    assert student.neighbours.cur_e_id == 80
    torch.testing.assert_close(
        *(parameters_to_vector(own.parameters()) for own in (student, plain)), atol=1e-5, rtol=1e-4
    )
