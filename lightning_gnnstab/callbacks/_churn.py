"""How many predictions changed since a reference."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import product
from os import PathLike
from typing import Any, Literal, get_args

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from .._checks import check_choice, warn, warn_ignored
from .._compat import generate_state_key
from .._files import check_version
from ..measures import LOG_KEYS, Sums
from ..model import ModelAdapter, Rows, has_lazy_weights, key_of_batch, or_default, settings_of, weights_of
from ..predictions import AnyModel, Lineup, Predictor, Raw, Reader, Run, opened
from ..release import change_values, sums_of_changes
from ..training import gathered, models_in
from ._comparing import ComparingCallback
from ._earlier_answers import EarlierAnswers
from ._state_keys import StatefulCallback

Pairing = Literal["position", "average", "pairs"]
_VERSION = 1
Weights = dict[str, Tensor]


class ChurnCallback(ComparingCallback, StatefulCallback):
    """Logs ``churn``, ``negative_flips`` and ``positive_flips`` as shares of the evaluated items.

    Binary and multi-label tasks add ``churn_positive_overlap``. Regression logs ``churn_mae``, and the three shares if
    the adapter has a ``tolerance``. Ranking logs ``churn_top_k_overlap``.

    Both models answer for each batch, so loaders may shuffle or sample. On an ensemble it logs the mean over
    members. If a PyG loader samples, each key is logged with ``sampling_`` before it too, for two draws of one model.

    Args:
        reference: A module, an ensemble, a checkpoint of the running class, what ``record_predictions`` kept or its
            folder, or a list of those. A checkpoint runs with its own hyperparameters. By default the weights of the
            previous validation, and for the first one those at the start of ``fit``.
            Recorded items are matched by id, and ``churn_matched`` is the share of the evaluated ones that were found.
        adapter: How to call the model.
        name: Appended to the keys, to tell two of these callbacks apart.
        ensemble: If the reference is one, what each running model is compared with: its member at the same
            ``"position"``, its ``"average"``, or all its members, in ``"pairs"``.
        reference_adapter: For a reference with another ``forward``, ``output``, ``output_index``, ``threshold`` or
            ``class_names``.

    Example:
        >>> trainer = Trainer(callbacks=[ChurnCallback()], logger=False)  # logs val/churn at each validation
    """

    ensemble: Pairing = "position"
    reference_adapter: ModelAdapter | None = None
    _opened: Any = None

    def __init__(
        self,
        reference: AnyModel | None = None,
        *,
        adapter: ModelAdapter | None = None,
        name: str | None = None,
        ensemble: Pairing = "position",
        reference_adapter: ModelAdapter | None = None,
    ) -> None:
        super().__init__(adapter, name)
        arguments = {"reference": reference, "adapter": adapter, "name": name, "ensemble": ensemble}
        self._remember_arguments(arguments | {"reference_adapter": reference_adapter})
        check_choice("ensemble", ensemble, get_args(Pairing))
        for option, is_given in (("ensemble", ensemble != "position"), ("reference_adapter", reference_adapter)):
            if reference is None and is_given:
                warn_ignored(option, "without a `reference`, each member is compared with its own earlier weights")
        self.reference, self.ensemble = reference, "position" if reference is None else ensemble
        self.reference_adapter = reference_adapter and or_default(reference_adapter)
        self._opened = (
            None if reference is None else opened(reference, "reference", reference_adapter or adapter)
        )  # a run may overwrite the file
        self._previous: list[Weights] | None = None
        self._current: list[Weights] | None = None
        self._answers = EarlierAnswers()

    def _label(self) -> str | None:
        return None if self.reference is None else "reference"

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if self.reference is pl_module:
            raise ValueError("`reference` is the running module, so churn would always be 0. Pass a copy.")
        self._answers = EarlierAnswers()
        if stage == "fit":
            self._previous = None  # a checkpoint is loaded after this

    def _weights(self, module: nn.Module) -> list[Weights] | None:
        return [weights_of(model) for model in models_in(module)] if self.reference is None else None

    def _weights_at_start(self, module: nn.Module) -> list[Weights] | None:
        assert self._memories is not None
        return list(map(self._memories.weights_at_start, models_in(module))) if self.reference is None else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.reference is not None:  # one that does not fit is refused before any training
            self._prepare(pl_module)
        if self._previous is None and not has_lazy_weights(pl_module):
            self._previous = self._weights(pl_module)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self._previous is None:  # lazy layers have their weights only now
            self._previous = self._weights(pl_module)

    def _others(self, running: Predictor, module: LightningModule) -> list[Predictor]:
        if self.reference is None:
            return []
        reference = running.other(self._opened or self.reference, "reference", self.reference_adapter)
        if self.ensemble == "position" and reference.num_models not in (1, running.num_models):
            raise ValueError(
                f"`reference` has {reference.num_models} members, and the running module {running.num_models}. "
                "Compare with their average or with each: `ensemble='average'` or `ensemble='pairs'`."
            )
        return [reference]

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        super()._begin(trainer, module)
        self._current = None

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        if self._current is None and self._stage == "val":  # weight averaging swaps these out before `_end`
            self._current = self._weights_at_start(module)
        super()._batch(module, batch, loader)

    def _raw(self, reader: Reader, run: Run, found: Rows, loader: int) -> list[Raw]:
        running, *reference = self._state.sides
        new = reader.raw(run, running, found)
        if reference:
            return [new, reader.raw(run, reference[0], found)]
        if not self._running:
            return [new]

        def ask() -> Raw:
            if self._previous is None:
                return new  # it tells the task, and so which keys are NaN
            sources = [replace(own, weights=then) for own, then in zip(running.sources, self._previous, strict=True)]
            return reader.raw(run, replace(running, sources=sources), found)

        if self._stage != "val" or (self._memories is not None and self._memories.has_state):
            return [new, ask()]
        parts = (key_of_batch(run.given), *(settings_of(own.model, found.adapter) for own in running.sources))
        return [new, self._answers.exchange(None if None in parts else (loader, self._num_real, *parts), new, ask)]

    def _line_up(self, *args: Any) -> Lineup | None:
        lineup = super()._line_up(*args)
        return lineup.averaged(1) if lineup is not None and self.ensemble == "average" else lineup

    def _sizes(self) -> list[int]:
        return [1, 1]

    def _tally(self, lineup: Lineup) -> Sums:
        new, old = (range(len(side)) for side in lineup.values)
        return sums_of_changes(
            lineup, product(new, old) if self.ensemble == "pairs" else ((m, m % len(old)) for m in new)
        )

    def _share_matched(self, trainer: Trainer, loader: int, stage: str) -> Tensor:
        matched, evaluated = torch.stack(gathered(trainer, self._passes[loader].meeting.counts)).sum(0)
        if evaluated and not matched:
            warn(
                f"None of the {int(evaluated):,} items of the stage {self._stage!r} is among those recorded for the "
                f"stage {stage!r}, so churn is NaN. Record the items that the Trainer evaluates."
            )
        return matched / evaluated

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        is_known = self.reference is not None or self._previous is not None
        if not is_known:
            warn(
                "ChurnCallback has no earlier weights to compare with outside `fit`, so churn is NaN. Pass a "
                "`reference`."
            )
        for loader in range(len(self._loaders)):
            like, sums, relabelled = self._total(module, loader)
            for record in self._state.sides[-1].records[:1]:
                self._log(module, {"churn_matched": self._share_matched(trainer, loader, record.stage)}, loader)
            self._log(module, {f"sampling_{key}": own for key, own in self._sampling(module, loader).items()}, loader)
            if is_known and not (relabelled and relabelled.is_renumbering):
                self._log(module, change_values(like.task(0), sums), loader)
            else:
                self._log(module, {key: torch.tensor(math.nan) for m, key in LOG_KEYS.items() if m in sums}, loader)
        self._passes = ()
        if self._stage == "val":
            self._previous, self._current = self._current or self._weights(module), None
            self._answers.end_validation()

    @cached_property
    def _key_text(self) -> str:  # Lightning reads the key at every hook
        is_path = isinstance(self.reference, str | PathLike)
        fixed = None if self.reference is None else str(self.reference) if is_path else id(self.reference)
        return generate_state_key(self, name=self.name, reference=fixed)

    def state_dict(self) -> dict[str, Any]:
        return {"version": _VERSION, "previous": self._previous} if self.reference is None else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, _VERSION, "ChurnCallback's state in this checkpoint")
        self._previous, self._answers = state_dict["previous"], EarlierAnswers()
