"""A plain ``nn.Module`` and a loss as a LightningModule."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from ..data import Stage
from ..model import ModelAdapter, or_default, raw_output, unwrap
from ._labelled_loss import labelled_rows, mean_loss
from ._ranks import count_ranks, log_mean
from .members import overrides


class _ModelCall:
    """Calls a wrapper's model, and has the signature of its ``forward``, by which arguments are taken from a batch."""

    def __init__(self, wrapper: "SupervisedModule") -> None:
        self.wrapper = wrapper

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return unwrap(self.wrapper.model).forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapper.model(*args, **kwargs)


class _ModelsForward:
    """No property, since DDP assigns to ``forward``."""

    def __get__(self, wrapper: "SupervisedModule | None", owner: type) -> Any:
        return self if wrapper is None else _ModelCall(wrapper)


class SupervisedModule(LightningModule):
    """Trains a plain module with a loss on each stage's labelled rows.

    Those are the graphs or links of a batch, the nodes of ``train_mask``, ``val_mask`` or ``test_mask``, or the seeds
    of a sampled batch, without missing labels. It logs ``train_loss``, ``val_loss`` and ``test_loss``, each the mean
    over an epoch's labels. It is called as the model is and has its public attributes, so one adapter serves both.

    Args:
        model: The module to train. Build it inside the ``factory``, so that each seed starts from its own weights.
        loss: ``(output, labels) -> loss``, as a mean or unreduced. It gets ``[rows, classes]`` with ``[rows]``
            integers; ``[rows]`` with floats of that shape for one column; and ``[rows, labels]`` with floats of that
            shape for several labels or targets. If some of those are missing, an unreduced loss is averaged over the
            others, and any other loss gets the known ones as a flat vector.
        adapter: How to call the model and find the labels. Its ``mask`` serves validation and test, never training.
            With an ``output_index``, that column alone is trained.
        optimizer: Builds the optimiser from the parameters: a class, or ``partial(AdamW, weight_decay=0.1)``.
        lr: The learning rate; by default the optimiser's own.

    Attributes:
        model: The module that was given.
        adapter: The one that was given, with the level and the task once a batch has shown them.

    Example:
        >>> from torch_geometric.nn import GCNConv
        >>> module = SupervisedModule(GCNConv(4, 3), nn.functional.cross_entropy, lr=0.01)
        >>> module(torch.ones(2, 4), torch.tensor([[0, 1], [1, 0]])).shape
        torch.Size([2, 3])
    """

    forward = _ModelsForward()
    carries_adapter = True

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        *,
        adapter: ModelAdapter | None = None,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.Adam,
        lr: float | None = None,
    ) -> None:
        super().__init__()
        _check_arguments(model, loss, optimizer, lr)
        self.model, self.loss, self.adapter = model, loss, or_default(adapter)
        self.optimizer, self.lr = optimizer, lr

    def __getattr__(self, name: str) -> Any:
        """An adapter's ``forward`` may name the model's own methods, such as ``encode``."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "model" or name.startswith("_") or not hasattr(self.model, name):
                raise
            return getattr(self.model, name)

    def _step(self, batch: Any, stage: Stage) -> tuple[Tensor, int]:
        """The loss, and the number of labels behind it."""
        output = raw_output(self.adapter, self, batch)
        rows = labelled_rows(self.adapter, batch, output.shape, stage)
        if (settled := replace(rows.adapter, mask=self.adapter.mask)) != self.adapter:
            self.adapter = settled  # a later batch may be too small to tell
        loss, count = mean_loss(self.loss, output, rows)
        log_mean(self, f"{stage}_loss", loss, count)
        return loss, count

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        loss, count = self._step(batch, "train")
        return loss if count or count_ranks() > 1 else None  # the other ranks wait for a gradient

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return raw_output(self.adapter, self, batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer(self.parameters(), **{} if self.lr is None else {"lr": self.lr})


def _check_arguments(model: Any, loss: Any, optimizer: Any, lr: float | None) -> None:
    if overrides(unwrap(model), "training_step"):
        raise TypeError(f"{type(model).__name__} has a `training_step`, which would not run. Use it without a wrapper.")
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"`loss` must take (output, labels), as `F.mse_loss` and `nn.MSELoss()` do; got {loss!r}.")
    if not callable(optimizer):
        raise TypeError(
            f"`optimizer` must build an optimiser, as the class `torch.optim.Adam` does; got an instance of "
            f"{type(optimizer).__name__}."
        )
    if lr is not None and isinstance(optimizer, partial) and "lr" in optimizer.keywords:
        raise ValueError("Both `lr` and `optimizer` set the learning rate. Leave one out.")
