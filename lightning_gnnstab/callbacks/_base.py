"""What the callbacks share: the evaluation loops, running a model on their batches, and log keys."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from ..core._adapter import ModelAdapter, Predictions, or_default, predict
from ..core._binding import private_copy
from ..core._isolation import device_of, isolated, unwrap, weights_of
from ..core._labels import UNLABELLED
from ..core._loading import on_device
from ..core._rows import Stage
from ..stability import EnsembleModule
from ..stability._analysis import stack_logits
from ._ranks import Padding, check_strategy, without_padding

Weights = dict[str, Tensor]
Weighted = tuple[nn.Module, Weights | None]
"""A model, and the weights that stand in for its own."""
_COLLECTED_VALUES = 2**21


def models_in(module: nn.Module) -> list[nn.Module]:
    """An ensemble's members, or the module itself."""
    module = unwrap(module)
    return list(module.members) if isinstance(module, EnsembleModule) else [module]


def _as_items(by_batch: Sequence[Sequence[Predictions]]) -> tuple[Tensor, Tensor | None]:
    logits = torch.cat([stack_logits(predictions) for predictions in by_batch], 1).flatten(1, 2)
    targets = [predictions[0].target for predictions in by_batch if predictions[0].target is not None]
    if not targets:
        return logits, None
    target = torch.cat(targets).flatten()
    return logits[:, target != UNLABELLED], target[target != UNLABELLED]


def listed_loaders(loaders: Any) -> list[Any]:
    if isinstance(loaders, Mapping):
        return list(loaders.values())
    several = isinstance(loaders, list | tuple) and loaders and not hasattr(loaders[0], "stores")
    return list(loaders) if several else [loaders]


class Seen(NamedTuple):
    batch: Any
    real: int | None
    """How many of its items are no padding, if not all."""


def _size(batch: Any) -> int:
    stores = getattr(batch, "stores", ())
    return sum(value.numel() for store in stores for value in store.values() if isinstance(value, Tensor))


class EvaluationCallback(Callback):
    """Runs ``_begin``, ``_measure`` and ``_end`` in validation and test, but not in the sanity check.

    Small batches are collected and measured together, since isolating a model costs as much as running it on one.
    """

    def __init__(self, adapter: ModelAdapter | None, name: str | None) -> None:
        self.adapter, self.name = or_default(adapter), name
        self._stage: Stage = "val"
        self._loaders: list[Any] = []
        self._paddings: list[Padding] = []
        self._seen: list[Seen] = []
        self._seen_size = self._loader = 0
        self._evaluated: list[tuple[nn.Module, Weights]] = []
        self._settled = self.adapter
        self._suffix = name
        self._untouched: Any = None
        self._logged: dict[str, float] = {}
        self._running, self._device = False, torch.device("cpu")

    def _label(self) -> str | None:
        """What tells this callback from another of its class that has no ``name``."""
        return None

    def _is_due(self, trainer: Trainer) -> bool:
        return not trainer.sanity_checking

    def _rehearse(self, model: nn.Module, batch: Any) -> None:
        """In the sanity check nothing is logged, but what cannot work fails then and not after an epoch."""
        self._predict(model, None, [Seen(batch, None)])

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        raise NotImplementedError

    def _measure(self, module: LightningModule, seen: list[Seen], loader: int) -> None:
        raise NotImplementedError

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        raise NotImplementedError

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        check_strategy(trainer, type(self).__name__)
        family = [each for each in trainer.callbacks if type(each) is type(self)]  # type: ignore[attr-defined]
        suffixes = [each.name or (each._label() if len(family) > 1 else None) for each in family]
        place = family.index(self)
        earlier = suffixes[:place].count(suffixes[place])  # Lightning would average equal keys
        self._suffix = f"{suffixes[place] or ''}_{earlier + 1}".lstrip("_") if earlier else suffixes[place]
        self._settled = self.adapter

    def _note_weights(self, module: LightningModule) -> None:
        """Keep those that the steps evaluate: weight averaging swaps them out again before the epoch's end."""
        if not self._evaluated:
            self._evaluated = [(model, weights_of(model)) for model in models_in(module)]

    def _flush(self, module: LightningModule) -> None:
        seen, self._seen, self._seen_size = self._seen, [], 0
        if seen:
            self._measure(module, seen, self._loader)

    def _predict(self, model: nn.Module, weights: Weights | None, seen: list[Seen]) -> list[Predictions]:
        found = []
        with isolated(model, weights=weights) as eager:
            device = device_of(eager, self._device)
            for batch, real in seen:
                predictions = predict(self._settled, eager, on_device(batch, device), self._stage)
                self._settled = predictions.adapter
                found.append(without_padding(batch, predictions, real))
        return found

    def _items(self, models: Sequence[Weighted], seen: list[Seen]) -> Iterator[tuple[Tensor, Tensor | None]]:
        """``[models, items, classes]`` logits and the target of the labelled items, for each run of like batches."""
        by_batch = zip(*(self._predict(model, weights, seen) for model, weights in models), strict=True)
        for _, alike in groupby(by_batch, lambda found: (found[0].logits.shape[1:], found[0].target is None)):
            yield _as_items(list(alike))

    def _key(self, name: str, loader: int) -> str:
        place = f"dataloader_idx_{loader}" if len(self._loaders) > 1 else None
        return "/".join(part for part in (self._stage, name, self._suffix, place) if part)

    def _log(self, module: LightningModule, values: Mapping[str, Tensor], loader: int) -> None:
        for name, value in values.items():
            self._logged[self._key(name, loader)] = float(value)
            # Every rank has this value already; `sync_dist` only keeps Lightning from warning.
            module.log(self._key(name, loader), value.to(module.device), sync_dist=True, add_dataloader_idx=False)

    def _start(self, trainer: Trainer, module: LightningModule, stage: Stage, loaders: Any) -> None:
        self._running = self._is_due(trainer)
        if self._running:
            self._stage, self._loaders, self._device = stage, listed_loaders(loaders), module.device
            self._paddings = [Padding(loader, trainer) for loader in self._loaders]
            self._seen, self._seen_size, self._evaluated = [], 0, []
            self._begin(trainer, module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(trainer, pl_module, "val", trainer.val_dataloaders)

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(trainer, pl_module, "test", trainer.test_dataloaders)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        # The step may change the batch. We run after it all the same, so that it creates any lazy weights.
        self._untouched = private_copy(batch) if self._running or trainer.sanity_checking else None

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        batch, self._untouched = self._untouched, None
        if self._running:
            self._note_weights(pl_module)
            if dataloader_idx != self._loader:
                self._flush(pl_module)
            self._seen.append(Seen(batch, self._paddings[dataloader_idx].advance(batch)))
            self._loader, self._seen_size = dataloader_idx, self._seen_size + _size(batch)
            if not isinstance(batch, Data | HeteroData) or self._seen_size > _COLLECTED_VALUES:
                self._flush(pl_module)
        elif trainer.sanity_checking and batch_idx == 0:
            self._stage, self._device = "val", pl_module.device
            self._rehearse(models_in(pl_module)[0], batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._running:
            self._note_weights(pl_module)
            self._flush(pl_module)
            self._end(trainer, pl_module)
            self._loaders, self._evaluated = [], []

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
