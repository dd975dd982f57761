"""A user's loss on the labelled rows of a stage."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from .._checks import warn
from ..data import Stage
from ..model import ModelAdapter, Rows, read_rows, task_of

Loss = Callable[[Tensor, Tensor], Tensor]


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
