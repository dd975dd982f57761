"""Logging a mean over items, where batches and ranks hold different numbers of them."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor


def count_ranks() -> int:
    """It needs no Trainer."""
    running = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if running else 1


def log_mean(module: LightningModule, name: str, mean: Tensor, count: int) -> None:
    """Log, for the epoch, a batch's mean over ``count`` items.

    Lightning averages the ranks' counts as integers, and rounds down. A multiple of the ranks leaves no remainder.
    """
    module.log(name, mean, on_step=False, on_epoch=True, batch_size=count * count_ranks(), sync_dist=True)
