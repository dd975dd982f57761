"""Distillation written by hand, as a research script would have it."""

import copy

import lightning as L
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader

from support.graphs import graphs
from support.models import GraphNet, make_trainer


class Student(GraphNet):
    """With SGD, the weights show the size of a gradient, which Adam would hide."""

    def logits(self, data):
        return self(data.x.to(self.dtype), data.edge_index, data.batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class ByHand(L.LightningModule):
    """Trains the model with ``loss(model, batch)`` in place of its own step."""

    def __init__(self, model, loss):
        super().__init__()
        self.model, self.loss = model, loss

    def training_step(self, batch):
        return self.loss(self.model, batch)

    def configure_optimizers(self):
        return self.model.configure_optimizers()


def seeded(build, seed=0):
    torch.manual_seed(seed)
    return build()


def fit(module, loader=None, *callbacks, ckpt_path=None, **options):
    torch.manual_seed(1)
    loader = DataLoader(graphs(12), 4, shuffle=True) if loader is None else loader
    trainer = make_trainer(*callbacks, limit_val_batches=0, **options)
    trainer.fit(module, loader, ckpt_path=ckpt_path)
    return trainer


def answers(teacher, call):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return call(copy.deepcopy(teacher).eval())


def kl(logits, goal_logits, temperature=1.0):
    """For each row."""
    student, teacher = ((each.double() / temperature).log_softmax(-1) for each in (logits, goal_logits))
    return temperature**2 * F.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)


def graph_loss(teacher, weight=16.0, temperature=1.0):
    def loss(model, data):
        logits, goal = model.logits(data), answers(teacher, lambda own: own.logits(data))
        return (F.cross_entropy(logits, data.y) + weight * kl(logits, goal, temperature).mean()) / (1 + weight)

    return loss


def assert_same_weights(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=tolerance, rtol=tolerance)


def assert_trains_as_by_hand(build, callback, loss, loader=None, tolerance=1e-5, **options):
    student, expected = seeded(build), seeded(build)
    trainer = fit(student, loader, callback, **options)
    fit(ByHand(expected, loss), loader, **options)
    assert_same_weights(student, expected, tolerance)
    assert not all(map(torch.equal, student.parameters(), seeded(build).parameters()))
    return trainer
