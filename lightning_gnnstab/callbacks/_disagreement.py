"""How far models that differ by chance disagree."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from ..model import ModelAdapter
from ..training import gathered, models_in
from ._base import EvaluationCallback
from ._boards import Boards
from ._trackers import Agreement, PerLoader

_KEYS = {
    "disagreement": "disagreement",
    "normalized": "disagreement_normalized",
    "true": "disagreement_true",
    "false": "disagreement_false",
    "mae": "disagreement_mae",
    "stable_fraction": "stable_fraction",
    "rmse": "disagreement_rmse",
    "positive_overlap": "positive_overlap",
    "top_k_overlap": "top_k_overlap",
}


class DisagreementCallback(EvaluationCallback):
    """Logs ``disagreement``, its ``_normalized``, ``_true``, ``_false`` and ``_mae``, and ``stable_fraction``.

    Binary and multi-label tasks add ``positive_overlap``. Regression logs ``disagreement_mae``, ``_rmse`` and
    ``_normalized``, and with a ``tolerance`` ``disagreement`` and ``stable_fraction``. Ranking logs ``top_k_overlap``.

    Args:
        members: Trained modules, or an ``EnsembleModule``, to compare together with the running module.
            Without them, the running module must be an ``EnsembleModule``.
        adapter: How to call the models.
        figures: In TensorBoard, also log the pair matrix and a histogram of the items' instability.
        name: Appended to the keys, to tell two of these callbacks apart.
    """

    def __init__(
        self,
        members: Sequence[nn.Module] | nn.Module | None = None,
        *,
        adapter: ModelAdapter | None = None,
        figures: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(adapter, name)
        given = [members] if isinstance(members, nn.Module) and not isinstance(members, nn.ModuleList) else members
        self.members = [model for module in given or () for model in models_in(module)]
        self._boards = Boards(figures)
        self._agreements: list[PerLoader[Agreement]] = []
        self._is_drawing = False

    def _label(self) -> str | None:
        return "members" if self.members else None

    def _models(self, module: nn.Module) -> list[nn.Module]:
        return list(dict.fromkeys([*models_in(module), *self.members]))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if len(self._models(pl_module)) < 2:
            raise ValueError(
                f"DisagreementCallback needs at least two members, and {type(pl_module).__name__} is one. Train "
                "an `EnsembleModule`, or pass other models as `members`."
            )

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        self._is_drawing = self._boards.wanted(trainer)
        make = partial(Agreement, trainer, module.device, self._is_drawing)
        self._agreements = [PerLoader(make, self.adapter) for _ in self._loaders]

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        own = list(dict.fromkeys(models_in(module)))
        predictions = self._predict_each(own, batch, loader)
        predictions += [self._predict(model, batch, loader) for model in self._models(module)[len(own) :]]
        if (agreement := self._agreements[loader].of(predictions[0])) is not None:
            agreement.add(predictions)

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        for loader, agreement in enumerate(each.settled(trainer) for each in self._agreements):
            summary = agreement.summary()
            self._log(module, {_KEYS[m]: torch.tensor(e.mean) for m, e in summary.items() if m in _KEYS}, loader)
            if agreement.histogram is not None:
                counts = torch.stack(gathered(trainer, agreement.histogram.cpu())).sum(0)
                self._boards.histogram(trainer, self._key("item_instability", loader), counts)
            if self._is_drawing:
                measure, pairs = next(iter(summary.pairs.items()))
                self._boards.pairs(self._key(f"{_KEYS[measure]}_pairs", loader), pairs, trainer.global_step, measure)
        self._agreements = []
        self._boards.validated(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._boards.flush(trainer)
