"""How many predictions changed since a reference."""

import math
import warnings
from collections import defaultdict
from functools import cached_property
from itertools import groupby
from os import PathLike
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from .._compat import generate_state_key
from .._files import check_version
from ..model import (
    Classification,
    ModelAdapter,
    check_fit,
    has_lazy_weights,
    read_checkpoint,
    stack_outputs,
    unwrap,
    weights_in,
    weights_of,
)
from ..stability import FlipMetrics
from ._base import labelled_items, models_in
from ._state_keys import StatefulCallback

_VERSION = 1
_BATCHES_PER_UPDATE = 16
Weights = dict[str, Tensor]


class ChurnCallback(StatefulCallback):
    """Logs ``churn``, ``negative_flips`` and ``positive_flips`` as shares of the evaluated items.

    Both models run on each batch, so loaders may shuffle or sample. On an ensemble it logs the mean over
    members.

    Args:
        reference: A module, or the path of a checkpoint of the running model. By default the weights of the
            previous validation, and for the first one those at the start of ``fit``.
        adapter: How to call the model.
        name: Appended to the keys, to tell two of these callbacks apart.

    Example:
        >>> trainer = Trainer(callbacks=[ChurnCallback()], logger=False)  # logs val/churn at each validation
    """

    def __init__(
        self,
        reference: str | PathLike | nn.Module | None = None,
        *,
        adapter: ModelAdapter | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(adapter, name)
        self._remember_arguments(locals())
        if reference is not None and not isinstance(reference, nn.Module | str | PathLike):
            raise TypeError(f"`reference` must be a module or a checkpoint's path; got {type(reference).__name__}.")
        self.reference = reference
        self._saved = weights_in(read_checkpoint(reference)) if isinstance(reference, str | PathLike) else None
        self._previous: list[Weights] | None = None
        self._current: list[Weights] | None = None
        self._references: list[tuple[nn.Module, Weights | None]] = []
        self._metrics: list[FlipMetrics] = []
        self._pending: dict[int, list[tuple[Tensor, Tensor | None]]] = defaultdict(list)

    def _label(self) -> str | None:
        return None if self.reference is None else "reference"

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if self.reference is pl_module:
            raise ValueError("`reference` is the running module, so churn would always be 0. Pass a copy.")
        if stage == "fit":
            self._previous = None  # a checkpoint is loaded after this

    def _weights(self, module: nn.Module) -> list[Weights] | None:
        return [weights_of(model) for model in models_in(module)] if self.reference is None else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._saved is not None:
            self._references_for(pl_module)  # a checkpoint that does not fit is refused before any training
        if self._previous is None and not has_lazy_weights(pl_module):
            self._previous = self._weights(pl_module)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self._previous is None:  # lazy layers have their weights only now
            self._previous = self._weights(pl_module)

    def _references_for(self, module: nn.Module) -> list[tuple[nn.Module, Weights | None]]:
        """For each model, the module to run as its reference and the weights that stand in."""
        models = models_in(module)
        if isinstance(self.reference, nn.Module):
            others = models_in(self.reference)
            if len(others) not in (1, len(models)):
                raise ValueError(f"`reference` has {len(others)} members, and the running module {len(models)}.")
            return [(other, None) for other in others * (len(models) // len(others))]
        if self._saved is None:
            return list(zip(models, self._previous, strict=True)) if self._previous else []
        if models[0] is unwrap(module) or not any(key.startswith("members.") for key in self._saved):
            check_fit(self._saved, models[0], self.reference)
            return [(model, self._saved) for model in models]
        check_fit(self._saved, unwrap(module), self.reference)
        return [(m, {key: self._saved[f"members.{i}.{key}"] for key in m.state_dict()}) for i, m in enumerate(models)]

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        self._references, self._current = self._references_for(module), None
        self._pending.clear()
        self._metrics = [FlipMetrics().to(module.device) for _ in self._loaders]

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        if self._current is None and self._stage == "val":  # weight averaging swaps these out before `_end`
            self._current = self._weights(module)
        for model, (other, weights) in zip(models_in(module), self._references, strict=False):
            new, old = self._predict(model, batch, loader), self._predict(other, batch, loader, weights)
            logits, target = labelled_items(stack_outputs([new, old]), new.labels)
            self._pending[loader].append((Classification.decide_columns(logits.mT), target))
        if len(self._pending[loader]) >= _BATCHES_PER_UPDATE:
            self._update(loader)

    def _update(self, loader: int) -> None:
        """Counting costs nearly as much as a small model's batch, so several are counted together."""
        for labelled, parts in groupby(self._pending.pop(loader, []), lambda part: part[1] is not None):
            labels, targets = zip(*parts, strict=True)
            new, old = torch.cat(labels, 1)
            self._metrics[loader].update(new, old, torch.cat(targets) if labelled else None)

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self._references:
            warnings.warn(
                "ChurnCallback has no earlier weights to compare with outside `fit`, so churn is NaN. Pass a "
                "`reference`.",
                stacklevel=2,
            )
        unknown = dict.fromkeys(("churn", "negative_flips", "positive_flips"), torch.tensor(math.nan))
        for loader, metric in enumerate(self._metrics):
            self._update(loader)
            self._log(module, metric.compute() if self._references else unknown, loader)
        self._references = []
        if self._stage == "val":
            self._previous, self._current = self._current or self._weights(module), None

    @cached_property
    def _key_text(self) -> str:  # Lightning reads the key at every hook
        fixed = id(self.reference) if isinstance(self.reference, nn.Module) else self.reference and str(self.reference)
        return generate_state_key(self, name=self.name, reference=fixed)

    def state_dict(self) -> dict[str, Any]:
        return {"version": _VERSION, "previous": self._previous} if self.reference is None else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, _VERSION, "ChurnCallback's state in this checkpoint")
        self._previous = state_dict["previous"]
