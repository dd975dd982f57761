"""The validation step's own pass serves the callbacks, unless it is not the one that they would make."""

from contextlib import nullcontext

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from support.graphs import loaders
from support.models import Curves, make_trainer
from support.sweeps import sample_of
from torch_geometric.nn import GCNConv, global_mean_pool

import lightning_gnnstab as gs

CALLS = []


class Inner(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.conv, self.gain = GCNConv(features, 3), torch.tensor([1.0, 1.0, 1.0])

    def forward(self, x, edge_index, batch):
        CALLS.append(None)
        return F.dropout(global_mean_pool(self.conv(x, edge_index), batch), 0.5, self.training) * self.gain


class Outer(L.LightningModule):
    def __init__(self, features, step):
        super().__init__()
        self.net, self.step = Inner(features), step

    def forward(self, x, edge_index, batch):
        return self.net(x, edge_index, batch)

    def training_step(self, data):
        return F.cross_entropy(self(data.x, data.edge_index, data.batch), data.y)

    def validation_step(self, data):
        self.step(self, data, (data.x, data.edge_index, data.batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 2.0)


def with_dropout(module, data, inputs):
    module.train()(*inputs)
    module.eval()


def with_another_gain(module, data, inputs):
    module.net.gain.neg_()
    module(*inputs)
    module.net.gain.neg_()


REUSED = {
    "whole": lambda module, data, inputs: module(*inputs),
    "part": lambda module, data, inputs: module.net.forward(*inputs),
    "changed afterwards": lambda module, data, inputs: module(*inputs).neg_(),
}
STEPS = REUSED | {
    "other inputs": lambda module, data, inputs: module(data.x.neg_(), *inputs[1:]),
    "dropout": with_dropout,
    "another gain": with_another_gain,
    "autocast": torch.autocast("cpu")(lambda module, data, inputs: module(*inputs)),
}


@pytest.mark.parametrize("name", sample_of(list(STEPS), ["part", "another gain"]))
def test_the_logs_are_those_without_shortcuts(name):
    def fit(context):
        torch.manual_seed(0)
        train, val = loaders()
        model, curves = Outer(train.dataset[0].num_features, STEPS[name]), Curves()
        callbacks = gs.ChurnCallback(Outer(train.dataset[0].num_features, None)), gs.ChurnCallback()
        CALLS.clear()
        with context:
            make_trainer(*callbacks, curves, max_epochs=3).fit(model, train, val)
        assert not {"forward", "validation_step"} & {*vars(model), *vars(model.net)}
        return curves.rows, len(CALLS)

    (rows, calls), (plain_rows, _) = fit(nullcontext()), fit(gs.no_shortcuts())
    assert rows == plain_rows and any(row["val/churn/reference"] for row in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning_gnnstab.model.StepPass.await_step", lambda self, name: None)
        assert (calls < fit(nullcontext())[1]) == (name in REUSED)
