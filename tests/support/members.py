"""Modules that reach for their Trainer, or hold what a factory may give to all. None draws dropout."""

import lightning as L
import pytorch_lightning
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler
from torch_geometric.nn import GraphConv, Linear, global_mean_pool


class Parts:
    """What a module of either Lightning package needs."""

    def __init__(self):
        super().__init__()
        self.backbone, self.head = GraphConv(4, 8), nn.Linear(8, 3)

    def forward(self, data):
        return self.head(global_mean_pool(self.backbone(data.x, data.edge_index).tanh(), data.batch))

    def loss(self, data):
        return F.cross_entropy(self(data), data.y)

    def training_step(self, data, batch_idx):
        return self.loss(data)

    def validation_step(self, data, batch_idx):
        self.log("val_loss", self.loss(data), batch_size=data.num_graphs)

    def configure_optimizers(self):
        return torch.optim.Adam([p for p in self.parameters() if p.requires_grad], 0.1)


class Plain(Parts, L.LightningModule):
    pass


class Standalone(Parts, pytorch_lightning.LightningModule):
    def on_validation_epoch_end(self):
        self.trainer.optimizers[0].param_groups[0]["lr"] *= 0.9

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}


class SetsItsRate(Plain):
    def on_train_epoch_end(self):
        self.trainer.optimizers[0].param_groups[0]["lr"] *= 0.5
        self.trainer.strategy.optimizers[0].param_groups[-1]["lr"] += 0.01
        self.optimizers().optimizer.param_groups[0]["weight_decay"] += 0.01


class ReadsItsLoss(Plain):
    def on_train_epoch_end(self):
        self.optimizers().param_groups[0]["lr"] = float(self.trainer.callback_metrics["val_loss"]) / 20


class StepsItsScheduler(Plain):
    def on_train_batch_end(self, *args):
        self.trainer.lr_scheduler_configs[0].scheduler.step()

    def lr_scheduler_step(self, scheduler, metric):
        assert scheduler is self.lr_schedulers()
        self.optimizers().param_groups[0]["lr"] *= 1.5

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)]


class UnfreezesItself(Plain):
    def __init__(self):
        super().__init__()
        self.backbone.requires_grad_(False)

    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.backbone.requires_grad_()
            self.trainer.optimizers[0].add_param_group({"params": self.backbone.parameters(), "lr": 0.01})


class EndsTheFit(Plain):
    def on_train_epoch_end(self):
        self.trainer.should_stop = self.current_epoch == 1


class WithUnusedLazyLayer(Plain):
    def __init__(self):
        super().__init__()
        self.edge_encoder = Linear(-1, 8)


class Given(Plain):
    """Takes its metrics and a frozen encoder with BatchNorm from outside."""

    def __init__(self, metrics, encoder):
        super().__init__()
        self.metrics, self.encoder = metrics, encoder

    def forward(self, data):
        data.x = self.encoder(data.x)
        return super().forward(data)

    def validation_step(self, data, batch_idx):
        logits = self(data)
        self.metrics.update(logits, data.y)
        self.log_dict(self.metrics, batch_size=data.num_graphs)
        self.log("val_loss", F.cross_entropy(logits, data.y), batch_size=data.num_graphs)


class Holding(Plain):
    """Calls ``use(self.held)`` at each step."""

    def __init__(self, held, use):
        super().__init__()
        self.held, self.use = held, use

    def training_step(self, data, batch_idx):
        self.use(self.held)
        return self.loss(data)
