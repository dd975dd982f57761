"""A plain ``nn.Module`` and a loss as a LightningModule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from .._checks import warn
from ..data import Stage
from ..model import ModelAdapter, Rows, or_default, raw_output, read_rows, task_of, unwrap
from ._ranks import count_ranks, log_mean
from .members import overrides

Loss = Callable[[Tensor, Tensor], Tensor]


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


def labelled_rows(adapter: ModelAdapter, batch: Any, shape: Sequence[int], stage: Stage) -> Rows:
    """The adapter's ``mask`` names rows to evaluate, so training never follows it."""
    found = read_rows(replace(adapter, mask=None) if stage == "train" else adapter, batch, shape, stage)
    if found.labels is None:
        raise ValueError(
            f"The loss needs labels for an output of shape {list(shape)}, and the {stage} batch has none among "
            f"{sorted(found.store.keys())}. Name them with `adapter=ModelAdapter(target=...)`."
        )
    if stage == "train":
        _check_held_out(found, adapter.mask)
    return found


def _check_held_out(found: Rows, own_mask: str | None) -> None:
    store, level = found.store, found.adapter.level
    if level == "node" and "batch_size" in store and "n_id" in store:
        test_mask = store.get("test_mask")
        if isinstance(test_mask, Tensor) and len(test_mask) == store.num_nodes and bool(test_mask[found.rows].any()):
            warn(
                "The seeds of a training batch include nodes of `test_mask`, which are trained on. Give the loader "
                "`input_nodes=data.train_mask`."
            )
        return
    if level != "graph" and "train_mask" in store:
        return
    usual = [key for key in ("val_mask", "test_mask") if key in store and level != "graph"]
    held_out = [key for key in usual if level == "node" or len(store[key]) == found.num_rows]
    held_out += [own_mask] if own_mask is not None and own_mask in store else []
    if held_out:
        remedy = "Give each split a loader of its own." if level == "graph" else "Add a `train_mask` to the graph."
        raise ValueError(f"Every labelled {level} would be trained on, those of `{held_out[0]}` too. {remedy}")


def mean_loss(loss: Loss, output: Tensor, found: Rows) -> tuple[Tensor, int]:
    """The loss of a whole ``[rows, columns]`` output, and how many labels it is the mean over. Without any it is 0."""
    assert found.labels is not None
    output, labels = output[found.rows], found.labels
    known = task_of(found.adapter).is_labelled(labels)
    count = int(known.sum())
    if not count:
        return output.sum(), 0
    if labels.shape != output.shape:  # one class for each row
        return _mean(loss(output, labels.squeeze(1))), count
    labels = labels.to(output.dtype)
    if count == known.numel():
        return _mean(loss(output.squeeze(1), labels.squeeze(1))), count
    return _mean_of_known(loss, output, labels, known), count


def _mean_of_known(loss: Loss, output: Tensor, labels: Tensor, known: Tensor) -> Tensor:
    """An unreduced loss keeps its columns, which may have weights. Any other gets the known entries alone."""
    each = loss(output, labels.masked_fill(~known, 0))
    if isinstance(each, Tensor) and each.shape == known.shape:
        return each[known].mean()
    try:
        return _mean(loss(output[known], labels[known]))
    except (RuntimeError, IndexError) as error:
        raise ValueError(
            f"Some labels are missing, so the loss got the others as a flat vector, and failed: {error} If it needs "
            "the columns, as with a `pos_weight`, let it return a value for each entry: `reduction='none'`."
        ) from error


def _mean(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"`loss` must return a tensor; it returned a {type(value).__name__}.")
    return value.mean()
