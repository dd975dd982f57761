"""How many predictions changed since a reference."""

import warnings
from functools import cached_property, partial
from os import PathLike
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from .._compat import generate_state_key
from .._files import check_version
from ..model import (
    ModelAdapter,
    check_fit,
    has_lazy_weights,
    read_checkpoint,
    unwrap,
    weights_in,
    weights_of,
)
from ._base import models_in
from ._state_keys import StatefulCallback
from ._trackers import Changes, PerLoader

_VERSION = 1
Weights = dict[str, Tensor]


class ChurnCallback(StatefulCallback):
    """Logs ``churn``, ``negative_flips`` and ``positive_flips`` as shares of the evaluated items.

    Binary and multi-label tasks add ``churn_positive_overlap``. Regression logs ``churn_mae``, and the three shares if
    the adapter has a ``tolerance``. Ranking logs ``churn_top_k_overlap``.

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
        self._changes: list[PerLoader[Changes]] = []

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
        make = partial(Changes, trainer, module.device, len(models_in(module)))
        self._changes = [PerLoader(make, self.adapter) for _ in self._loaders]

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        if self._current is None and self._stage == "val":  # weight averaging swaps these out before `_end`
            self._current = self._weights(module)
        pairs = [
            (self._predict(model, batch, loader), self._predict(other, batch, loader, weights))
            for model, (other, weights) in zip(models_in(module), self._references, strict=False)
        ]
        first = pairs[0][0] if pairs else self._predict(models_in(module)[0], batch, loader)
        if (changes := self._changes[loader].of(first)) is not None and pairs:
            changes.add(pairs)

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self._references:
            warnings.warn(
                "ChurnCallback has no earlier weights to compare with outside `fit`, so churn is NaN. Pass a "
                "`reference`.",
                stacklevel=2,
            )
        for loader, changes in enumerate(each.settled(trainer) for each in self._changes):
            self._log(module, changes.compute() if self._references else changes.unknown(), loader)
        self._references, self._changes = [], []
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
