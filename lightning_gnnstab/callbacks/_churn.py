"""How many predictions changed since a reference."""

from collections.abc import Sized
from functools import cached_property, partial
from itertools import cycle
from os import PathLike
from typing import Any, get_args

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from .._checks import check_choice, warn, warn_ignored
from .._compat import generate_state_key
from .._files import check_version
from ..data import Stage
from ..model import (
    ModelAdapter,
    Predictions,
    check_fit,
    has_lazy_weights,
    key_of_batch,
    read_checkpoint,
    settings_of,
    weights_by_member,
    weights_in,
    weights_of,
)
from ..stability import RecordedPredictions, RecordedReference, adapter_after
from ..training import gathered, models_in
from ._earlier_answers import EarlierAnswers
from ._pairing import Pairing, count_pairs, paired
from ._state_keys import StatefulCallback
from ._trackers import Changes, PerLoader

_VERSION = 1
Weights = dict[str, Tensor]


class ChurnCallback(StatefulCallback):
    """Logs ``churn``, ``negative_flips`` and ``positive_flips`` as shares of the evaluated items.

    Binary and multi-label tasks add ``churn_positive_overlap``. Regression logs ``churn_mae``, and the three shares if
    the adapter has a ``tolerance``. Ranking logs ``churn_top_k_overlap``.

    Both models answer for each batch, so loaders may shuffle or sample. On an ensemble it logs the mean over
    members.

    Args:
        reference: A module, the path of a checkpoint of the running model, or what ``record_predictions`` kept. By
            default the weights of the previous validation, and for the first one those at the start of ``fit``.
            Recorded items are matched by id, and ``churn_matched`` is the share of the evaluated ones that were found.
        adapter: How to call the model.
        name: Appended to the keys, to tell two of these callbacks apart.
        ensemble: If the reference is one, what each running model is compared with: its member at the same
            ``"position"``, its ``"average"``, or all its members, in ``"pairs"``.

    Example:
        >>> trainer = Trainer(callbacks=[ChurnCallback()], logger=False)  # logs val/churn at each validation
    """

    ensemble: Pairing = "position"

    def __init__(
        self,
        reference: str | PathLike | nn.Module | RecordedPredictions | None = None,
        *,
        adapter: ModelAdapter | None = None,
        name: str | None = None,
        ensemble: Pairing = "position",
    ) -> None:
        super().__init__(adapter, name)
        self._remember_arguments({"reference": reference, "adapter": adapter, "name": name, "ensemble": ensemble})
        if reference is not None and not isinstance(reference, nn.Module | str | PathLike | RecordedPredictions):
            raise TypeError(
                "`reference` must be a module, a checkpoint's path or recorded predictions; got "
                f"{type(reference).__name__}."
            )
        check_choice("ensemble", ensemble, get_args(Pairing))
        if reference is None and ensemble != "position":
            warn_ignored("ensemble", "without a `reference`, each member is compared with its own earlier weights")
        if isinstance(reference, RecordedPredictions):
            self.adapter = adapter_after(reference, self.adapter)
        self.reference, self.ensemble = reference, "position" if reference is None else ensemble
        self._saved = weights_in(read_checkpoint(reference)) if isinstance(reference, str | PathLike) else None
        self._previous: list[Weights] | None = None
        self._current: list[Weights] | None = None
        self._answers = EarlierAnswers()
        self._references: list[tuple[nn.Module, Weights | None]] = []
        self._changes: list[PerLoader[Changes]] = []
        self._recorded: dict[tuple[Stage, int], RecordedReference] = {}
        self._matched = torch.zeros(0, 2, dtype=torch.long)
        """For each loader, the evaluated rows that were recorded, and all of them."""

    def _label(self) -> str | None:
        return None if self.reference is None else "reference"

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if self.reference is pl_module:
            raise ValueError("`reference` is the running module, so churn would always be 0. Pass a copy.")
        self._recorded, self._answers = {}, EarlierAnswers()
        if stage == "fit":
            self._previous = None  # a checkpoint is loaded after this

    def _weights(self, module: nn.Module) -> list[Weights] | None:
        return [weights_of(model) for model in models_in(module)] if self.reference is None else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.reference is not None:  # one that does not fit is refused before any training
            self._count_pairs(pl_module, self._references_for(pl_module))
        if self._previous is None and not has_lazy_weights(pl_module):
            self._previous = self._weights(pl_module)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self._previous is None:  # lazy layers have their weights only now
            self._previous = self._weights(pl_module)

    def _references_for(self, module: nn.Module) -> list[tuple[nn.Module, Weights | None]]:
        """The modules to run as the reference, each with the weights that stand in."""
        models = models_in(module)
        if isinstance(self.reference, nn.Module):
            return [(other, None) for other in models_in(self.reference)]
        if self._saved is None:
            return list(zip(models, self._previous, strict=True)) if self.reference is None and self._previous else []
        has_own_members = any(key.startswith("members.") for key in models[0].state_dict())
        is_one_model = has_own_members and self._saved.keys() == models[0].state_dict().keys()
        saved = [self._saved] if is_one_model else weights_by_member(self._saved) or [self._saved]
        by_position = self.ensemble == "position" and len(saved) in (1, len(models))
        carriers = models if by_position else [models[0]] * len(saved)
        references = list(zip(carriers, cycle(saved), strict=False))
        for model, weights in references:
            check_fit(weights, model, self.reference)
        return list(references)

    def _count_pairs(self, module: nn.Module, references: Sized) -> int:
        size = len(self.reference.outputs) if isinstance(self.reference, RecordedPredictions) else len(references)
        return count_pairs(self.ensemble, len(models_in(module)), size)

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        self._references, self._current = self._references_for(module), None
        make = partial(Changes, trainer, module.device, self._count_pairs(module, self._references))
        self._changes = [PerLoader(make, self.adapter) for _ in self._loaders]
        self._matched = torch.zeros(len(self._loaders), 2, dtype=torch.long)

    def _recorded_for(self, recorded: RecordedPredictions, found: Predictions, loader: int) -> RecordedReference:
        if (self._stage, loader) not in self._recorded:
            self._recorded[self._stage, loader] = RecordedReference(recorded, found.adapter)
        return self._recorded[self._stage, loader]

    def _dry_run(self, model: nn.Module, batch: Any, loader: int) -> None:
        found = self._predict(model, batch, loader)
        if isinstance(self.reference, RecordedPredictions):
            self._recorded_for(self.reference, found, loader).of_batch(batch, found)

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        if self._current is None and self._stage == "val":  # weight averaging swaps these out before `_end`
            self._current = self._weights(module)
        new = self._predict_each(models_in(module), batch, loader)
        if isinstance(self.reference, RecordedPredictions):
            matches = [self._recorded_for(self.reference, own, loader).of_batch(batch, own) for own in new]
            self._matched[loader] += torch.tensor([len(matches[0][0].rows), len(new[0].rows)])
            new, old = [own for own, _ in matches], matches[0][1]
        else:
            others, weights = [other for other, _ in self._references], [own for _, own in self._references]
            old = self._earlier(module, batch, loader, new) or self._predict_each(others, batch, loader, weights)
        if (changes := self._changes[loader].of(new[0])) is not None and old:
            changes.add(paired(self.ensemble, new, old))

    def _earlier(self, module: nn.Module, batch: Any, loader: int, new: list[Predictions]) -> list[Predictions] | None:
        if self.reference is not None or self._stage != "val":
            return None
        settings = [settings_of(model, found.adapter) for model, found in zip(models_in(module), new, strict=True)]
        parts = (key_of_batch(batch), *settings)
        return self._answers.exchange(None if None in parts else (loader, self._num_real, *parts), new)

    def _share_matched(self, trainer: Trainer, recorded: RecordedPredictions, loader: int) -> Tensor:
        matched, evaluated = torch.stack(gathered(trainer, self._matched[loader])).sum(0)
        if evaluated and not matched:
            warn(
                f"None of the {int(evaluated):,} items of the stage {self._stage!r} is among those recorded for the "
                f"stage {recorded.stage!r}, so churn is NaN. Record the items that the Trainer evaluates."
            )
        return matched / evaluated

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        is_known = self.reference is not None or bool(self._references)
        if not is_known:
            warn(
                "ChurnCallback has no earlier weights to compare with outside `fit`, so churn is NaN. Pass a "
                "`reference`."
            )
        for loader, changes in enumerate(each.settled(trainer) for each in self._changes):
            if isinstance(self.reference, RecordedPredictions):
                self._log(module, {"churn_matched": self._share_matched(trainer, self.reference, loader)}, loader)
            self._log(module, changes.compute() if is_known else changes.unknown(), loader)
        self._references, self._changes = [], []
        if self._stage == "val":
            self._previous, self._current = self._current or self._weights(module), None
            self._answers.end_validation()

    @cached_property
    def _key_text(self) -> str:  # Lightning reads the key at every hook
        is_object = isinstance(self.reference, nn.Module | RecordedPredictions)
        fixed = id(self.reference) if is_object else self.reference and str(self.reference)
        return generate_state_key(self, name=self.name, reference=fixed)

    def state_dict(self) -> dict[str, Any]:
        return {"version": _VERSION, "previous": self._previous} if self.reference is None else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, _VERSION, "ChurnCallback's state in this checkpoint")
        self._previous, self._answers = state_dict["previous"], EarlierAnswers()
