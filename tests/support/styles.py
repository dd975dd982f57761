"""Modules in other people's styles, for comparing the runners. None draws dropout."""

import random
from functools import partial

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch_geometric import nn as pyg
from torchmetrics import Accuracy, F1Score, MeanMetric, MetricCollection


class Net(L.LightningModule):
    def __init__(self, optimizer=optim.Adam, conv=pyg.GraphConv, norm=nn.Identity, lr=0.05, scale=1.0):
        super().__init__()
        self.first, self.norm, self.second, self.head = conv(4, 6), norm(6), conv(6, 6), nn.Linear(6, 3)
        self.optimizer, self.lr, self.scale = optimizer, lr, scale

    def forward(self, x, edge_index, batch):
        x = self.norm(self.first(x.to(self.dtype), edge_index).tanh())
        return self.scale * self.head(pyg.global_mean_pool(self.second(x, edge_index).tanh(), batch))

    def logits(self, data):
        return self(data.x, data.edge_index, data.batch)

    def loss(self, data):
        return F.cross_entropy(self.logits(data), data.y)

    def training_step(self, data, batch_idx):
        loss = self.loss(data)
        self.log("train_loss", loss, batch_size=data.num_graphs)
        return loss

    def validation_step(self, data, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(data), batch_size=data.num_graphs)

    def configure_optimizers(self):
        return self.optimizer(self.parameters(), lr=self.lr)


def gin(before, after):
    layers = nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(), nn.Linear(after, after)
    return pyg.GINConv(nn.Sequential(*layers), train_eps=True)


def with_step(step, **attributes):
    """A ``Net`` with copies of these attributes, whose training loss is ``step(self, data, loss)``."""

    class Styled(Net):
        def __init__(self):
            super().__init__()
            for name, make in attributes.items():
                setattr(self, name, make())

        def training_step(self, data, batch_idx):
            return step(self, data, self.loss(data))

    return Styled


def differing(factory, **values):
    """A factory whose members take these values in turn."""

    def build():
        build.count += 1
        return factory(**{name: own[build.count % len(own)] for name, own in values.items()})

    build.count = -1
    return build


class Grouped(Net):
    def configure_optimizers(self):
        weights, biases = ([p for p in self.parameters() if (p.dim() > 1) == wanted] for wanted in (True, False))
        optimizer = optim.AdamW([{"params": weights, "weight_decay": 0.3}, {"params": biases, "lr": 0.01}], 0.05)
        cycle = optim.lr_scheduler.OneCycleLR(optimizer, [0.05, 0.01], self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": cycle, "interval": "step"}]


class Plateau(Net):
    def on_train_epoch_end(self):
        self.log("rate", self.optimizers().param_groups[0]["lr"])

    def configure_optimizers(self):
        optimizer = optim.Adam(self.parameters(), 0.1, weight_decay=0.01)
        plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}


class Normalised(optim.SGD):
    """Not element-wise, although its base class is."""

    def step(self, closure=None):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad /= parameter.grad.norm()
        return super().step(closure)


def muon(parameters, lr):
    return optim.Muon([p for p in parameters if p.dim() == 2], lr)


class Logging(Net):
    def training_step(self, data, batch_idx):
        loss = self.loss(data)
        self.log("plain", loss, True, None, True, True)
        self.log("number", loss.item())
        self.log("largest", loss, on_step=False, on_epoch=True, reduce_fx="max")
        self.log_dict({"sum": loss, "common": data.x.sum(), "epoch": float(self.current_epoch)}, reduce_fx="sum")
        if batch_idx == 1:
            self.log("rare", loss, on_epoch=True)
        loss += 0.1 * sum(
            p.square().sum() for p in self.parameters() if p.requires_grad and isinstance(p, nn.Parameter)
        )
        return {"loss": loss, "twice": [2 * loss.detach()]}

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.log("from_outputs", outputs["twice"][0] + outputs["loss"])

    def validation_step(self, data, batch_idx, dataloader_idx=0):
        loss = self.loss(data)
        self.log("val_loss", loss, batch_size=data.y.new_tensor(data.num_graphs))
        self.log("val_summed", loss, on_step=True, reduce_fx="sum")


class WithMetrics(Net):
    def __init__(self):
        super().__init__()
        self.accuracy, self.mean = Accuracy("multiclass", num_classes=3), MeanMetric()
        self.several = MetricCollection({"val_f1": F1Score("multiclass", num_classes=3, average="macro")})

    def training_step(self, data, batch_idx):
        logits = self.logits(data)
        self.log("batch_accuracy", self.accuracy(logits, data.y))
        self.log("accuracy", self.accuracy, on_step=False, on_epoch=True)
        return F.cross_entropy(logits, data.y)

    def validation_step(self, data, batch_idx):
        self.mean.update(self.loss(data))
        self.several.update(self.logits(data), data.y)
        self.log_dict(self.several)

    def on_validation_epoch_end(self):
        self.log("val_loss", self.mean.compute())
        self.mean.reset()


class Remembering(Net):
    """Python state that its steps write, and its hooks read."""

    def __init__(self):
        super().__init__()
        self.outputs, self.steps, self.last, self.best = [], 0, None, 9.0
        self.register_buffer("average", torch.zeros(()))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))
        self.offset = torch.randn(3)

    def training_step(self, data, batch_idx):
        self.steps += 1
        self.seen += data.num_graphs
        loss = F.cross_entropy(self.logits(data) + self.offset, data.y) / self.steps
        self.average = 0.9 * self.average + 0.1 * loss.detach()
        self.last = loss.item()
        with torch.no_grad():
            self.offset *= 0.9
        return loss * (1 + self.average)

    def validation_step(self, data, batch_idx):
        self.outputs.append({"logits": self.logits(data), "y": data.y})

    def on_validation_epoch_end(self):
        logits, y = (torch.cat([output[key] for output in self.outputs]) for key in ("logits", "y"))
        self.outputs.clear()
        self.best = min(self.best, float(F.cross_entropy(logits, y)))
        self.log_dict({"val_loss": self.best, "last": self.last or 0.0, "steps": float(self.steps)})


class Tied(Net):
    def __init__(self):
        super().__init__()
        self.second.lin_root.weight = self.second.lin_rel.weight
        self.again, self.listed, self.activation = self.second, [self.head], lambda x: self.again.lin_rel(x).tanh()
        nn.utils.parametrizations.weight_norm(self.head)

    def forward(self, x, edge_index, batch):
        x = self.again(self.activation(self.first(x.to(self.dtype), edge_index)), edge_index)
        return self.listed[0](pyg.global_add_pool(x, batch))


class Lazy(Net):
    def __init__(self):
        super().__init__()
        self.first, self.head, self.unused = pyg.SAGEConv(-1, 6), nn.LazyLinear(3), pyg.Linear(-1, 2)
        self.late = pyg.Linear(-1, 3)
        nn.init.zeros_(self.unused.bias), nn.init.zeros_(self.late.bias)  # PyG leaves them unset until the first call

    def loss(self, data):
        logits = self.logits(data)
        return F.cross_entropy(self.late(logits) if self.global_step > 2 else logits, data.y)


class Sometimes(Net):
    """Its parameters take different numbers of steps, and one is frozen for a while."""

    def __init__(self):
        super().__init__(partial(optim.AdamW, weight_decay=0.2))
        self.extra = nn.Linear(3, 3)

    def on_train_epoch_start(self):
        self.first.requires_grad_(self.current_epoch != 1)

    def training_step(self, data, batch_idx):
        if self.global_step == 1 and batch_idx == 1:
            return None
        return F.cross_entropy(self.extra(self.logits(data)) if batch_idx else self.logits(data), data.y)


class Meddling(Net):
    """Its hooks reach into the gradients, the weights, the optimiser's state and the batch."""

    def on_train_start(self):
        self.head.bias.register_hook(lambda gradient: gradient * gradient.abs().sum())

    def on_train_batch_start(self, batch, batch_idx):
        batch.x = 2 * batch.x

    def on_before_optimizer_step(self, optimizer):
        self.head.weight.grad.mul_(self.head.weight.grad.norm())

    def on_train_epoch_end(self):
        self.head.weight.data = 0.9 * self.head.weight.data
        state = self.optimizers().state
        if self.current_epoch == 0:
            state[self.head.weight]["step"].zero_()
        else:
            del state[self.head.bias]


class Cached(Net):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.SGConv(4, 6, K=2, cached=True), pyg.GCNConv(6, 6, cached=True)


class TopK(Net):
    def __init__(self):
        super().__init__()
        self.pool = pyg.TopKPooling(6)

    def forward(self, x, edge_index, batch):
        x, _, _, batch, _, _ = self.pool(self.first(x.to(self.dtype), edge_index), edge_index, batch=batch)
        return self.head(pyg.global_add_pool(x, batch))


class Meter:
    def __init__(self):
        self.count, self.sizes = 0, torch.zeros(2)

    def add(self, size):
        self.count += 1
        self.sizes += size
        return self.count + float(self.sizes[0])


class Augmenting(Net):
    def on_train_batch_start(self, batch, batch_idx):
        batch.x = batch.x + torch.randn_like(batch.x)


class ScalingItsLoss(Net):
    def on_before_backward(self, loss):
        self.log("seen", loss)


def swallowing(self, data, loss):
    try:
        return loss if loss > 1.1 else 2 * loss
    except Exception:
        return loss


def averaging(self, data, loss):
    self.losses.append(loss.detach())
    return loss / sum(self.losses)


def adding_up(self, data, loss):
    self.total += loss.item()
    return loss


def by_a_second_way():
    member = with_step(lambda self, data, loss: loss + self.penalised[0].square().sum())()
    member.penalised = [member.head.weight]
    return member


def drawing(self, data, loss):
    return loss * random.random()
