"""Seeded programs of a student's step and a teacher's habits, each beside its hand-written loss.

``python tests/support/distilling_programs.py 500``, with ``tests`` on the path, runs that many.
"""

import copy
import logging
import random
import sys
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv

import lightning_gnnstab as gs
from support.models import make_trainer

ARGS, SHIFT = SimpleNamespace(gain=1.0), 0.0
DTYPES = (torch.float32, torch.float64, torch.int64, torch.int8, torch.bool)


class Net(nn.Module):
    def __init__(self, habits, dtype):
        super().__init__()
        self.habits, self.gain, self.history, self.unit = habits, 1.0, [], None
        self.table = nn.Embedding(5, 4, max_norm=0.5 if "max_norm" in habits else None)
        self.conv, self.head = GraphConv(4, 6), nn.Linear(6, 3)
        self.norm = nn.BatchNorm1d(6) if "norm" in habits else nn.Identity()
        self.register_buffer("count", torch.zeros((), dtype=dtype))
        self.register_buffer("order", torch.arange(3), persistent=False)
        self.plain = torch.zeros(3)

    def forward(self, x, edge_index, kind):
        if "counts" in self.habits:
            self.count += True
        if "remembers" in self.habits:
            self.history.append(len(x))
        if "clips" in self.habits:
            self.head.weight.data.clamp_(-0.2, 0.2)
        if "writes its input" in self.habits:
            x += 1
        hidden = self.norm(self.conv(x + self.table(kind), edge_index)).tanh()
        out = self.head(F.dropout(hidden, 0.3 * ("dropout" in self.habits), self.training))[:, self.order]
        out = out * self.gain * (1 + 0.1 * (float(self.count) + len(self.history))) + self.plain
        out = out * ARGS.gain + SHIFT * torch.arange(3) if "reads globals" in self.habits else out
        return out if self.training or self.unit is None else out * self.unit[0] + self.unit[1]


def plain_step(module, call):
    return call()


def pseudo_labels_first(module, call):
    module.net.eval()
    call().argmax(1)
    module.net.train()
    return call()


def a_pass_without_gradient_first(module, call):
    with torch.no_grad():
        call()
    return call()


def a_pass_with_another_gain_first(module, call):
    module.net.gain = 3.0
    call().detach()
    module.net.gain = 1.0
    return call()


def a_frozen_pass_first(module, call):
    module.net.head.requires_grad_(False)
    call().detach()
    module.net.head.requires_grad_(True)
    return call()


def a_metric_pass_last(module, call):
    out = call()
    module.net.eval()
    call()
    module.net.train()
    return out


STEPS = (
    plain_step,
    pseudo_labels_first,
    a_pass_without_gradient_first,
    a_pass_with_another_gain_first,
    a_frozen_pass_first,
    a_metric_pass_last,
)
WRITES = (
    lambda x: x.mul_(0.5),
    lambda x: x.data.add_(1),
    lambda x: x.numpy().__setitem__(0, 7),
)
CHANGES = (
    lambda teacher, student: None,
    lambda teacher, student: [
        p.data.lerp_(q.data.to(p), 0.5) for p, q in zip(teacher.parameters(), student.parameters(), strict=True)
    ],
    lambda teacher, student: setattr(teacher.head.bias, "data", teacher.head.bias.data + torch.arange(3)),
    lambda teacher, student: teacher.head.weight.detach().numpy().__imul__(-1),
    lambda teacher, student: teacher.load_state_dict(student.state_dict(), strict=False),
    lambda teacher, student: setattr(teacher, "gain", teacher.gain * 0.7),
    lambda teacher, student: teacher.history.append(0),
    lambda teacher, student: teacher.count.data.add_(True),
    lambda teacher, student: teacher.order.data.copy_(teacher.order.roll(1)),
    lambda teacher, student: teacher.plain.data.add_(torch.arange(3)),
    lambda teacher, student: setattr(teacher, "head", copy.deepcopy(student.head).to(teacher.head.weight)),
    lambda teacher, student: setattr(ARGS, "gain", ARGS.gain * -0.9),
    lambda teacher, student: globals().update(SHIFT=SHIFT + 0.5),
)


class Program:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.seed, self.step, self.change = seed, STEPS[seed % len(STEPS)], CHANGES[seed % len(CHANGES)]
        self.write, self.from_step = rng.choice([*WRITES, *[None] * 6]), rng.choice([0, 1, 3])
        self.dtype, self.batch_size = rng.choice(DTYPES), rng.choice([2, 4])
        self.is_regression, self.is_single = rng.random() < 0.4, rng.random() < 0.2
        self.units = (
            [(rng.uniform(2, 50), rng.uniform(-400, 400)) for _ in range(2)]
            if self.is_regression and rng.random() < 0.6
            else [None] * 2
        )
        # A step that changes its batch needs a second pass, which only a model without state repeats exactly.
        own = () if self.write else ("norm", "dropout", "counts")
        self.student_habits = {habit for habit in own if rng.random() < 0.4} - ({"counts"} if self.units[0] else set())
        habits = ("norm", "dropout", "counts", "remembers", "clips", "max_norm", "writes its input")
        self.teacher_habits = (
            {habit for habit in habits if rng.random() < 0.35} - {"norm"}
            | {"reads globals"}
            | self.student_habits & {"norm"}
        )
        self.has_state = bool(self.teacher_habits & {"counts", "remembers"})
        """It then runs on through each epoch, and the teacher may be changed only between them."""

    def __repr__(self):
        return f"Program({self.seed})"

    def run(self, by_hand):
        """The student's and the teacher's states at the end."""
        ARGS.gain = 1.0
        globals().update(SHIFT=0.0)
        torch.manual_seed(self.seed)
        teacher, module = Net(self.teacher_habits, self.dtype), Student(self, Net(self.student_habits, self.dtype))
        module.net.unit, teacher.unit = self.units
        teacher = teacher.float() if self.is_single else teacher
        labels = (lambda n: torch.randn(n, 3)) if self.is_regression else (lambda n: torch.randint(3, (n,)))
        data = [
            Data(x=torch.randn(n, 4), edge_index=torch.randint(n, (2, 2 * n)), kind=torch.randint(5, (n,)), y=labels(n))
            for n in (4, 5, 6, 7)
        ]

        def change(trainer, *_):
            if trainer.global_step > self.from_step:
                self.change(teacher, module.net)

        hook = "on_train_epoch_end" if self.has_state else "on_train_batch_end"
        callbacks = [LambdaCallback(**{hook: change})]
        if by_hand:
            module.teachers = [teacher]
        else:
            callbacks.append(gs.DistillationCallback(teacher, 2.0))
        make_trainer(*callbacks, max_epochs=4).fit(module, DataLoader(data, self.batch_size, shuffle=True))
        return module.state_dict(), teacher.state_dict(), len(teacher.history)

    def check(self, plain=False):
        """In float64 as the default, where rounding cannot grow into a difference."""
        with gs.no_shortcuts() if plain else nullcontext():
            found = self.run(by_hand=False)
        torch.testing.assert_close(found, self.run(by_hand=True), atol=1e-6, rtol=1e-6)


class Student(L.LightningModule):
    teachers = ()

    def __init__(self, program, net):
        super().__init__()
        self.program, self.net = program, net

    def forward(self, x, edge_index, kind):
        return self.net(x, edge_index, kind)

    def training_step(self, batch, index):
        program, came = self.program, batch.clone()
        if program.write and self.global_step >= program.from_step:
            program.write(batch.x)
        call = self if program.seed % 5 else self.net
        out = program.step(self, lambda: call(batch.x, batch.edge_index, batch.kind))
        loss = F.mse_loss(out, batch.y) if program.is_regression else F.cross_entropy(out, batch.y)
        for teacher in self.teachers:
            out = self(came.x, came.edge_index, came.kind) if program.write else out
            if not index or not program.has_state:
                self.running = [copy.deepcopy(teacher).eval()]
            with torch.no_grad():
                goal = self.running[0](came.x.clone().to(teacher.head.weight), came.edge_index, came.kind)
            goal = (goal if self.net.unit is None else (goal - self.net.unit[1]) / self.net.unit[0]).to(out)
            kl = F.kl_div(out.log_softmax(1), goal.log_softmax(1), reduction="batchmean", log_target=True)
            loss = (loss + 2 * (F.mse_loss(out, goal) if program.is_regression else kl)) / 3
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.02)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    differing = []
    for seed in range(int(sys.argv[1])):
        try:
            Program(seed).check()
        except AssertionError:
            differing.append(seed)
    print(f"{len(differing)} of {sys.argv[1]} programs differ from the hand-written loss: {differing}")
    sys.exit(bool(differing))
