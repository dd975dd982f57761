"""How far models that differ by chance disagree."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from ..model import ModelAdapter, stack_outputs
from ..stability import StabilityMetrics, item_instability, vote_counts
from ._base import EvaluationCallback, labelled_items, models_in
from ._boards import Boards
from ._ranks import gathered

_KEYS = {
    "disagreement": "disagreement",
    "normalized": "disagreement_normalized",
    "true": "disagreement_true",
    "false": "disagreement_false",
    "mae": "disagreement_mae",
    "stable_fraction": "stable_fraction",
}
_BINS = 20


def _histogram(shares: Tensor) -> Tensor:
    """Counts in equal bins from 0 to 1, without NaN. ``histc`` is refused on CUDA in deterministic mode."""
    bins = (shares[~shares.isnan()] * _BINS).long().clamp_(max=_BINS - 1)
    return bins.bincount(minlength=_BINS)


class DisagreementCallback(EvaluationCallback):
    """Logs ``disagreement``, its ``_normalized``, ``_true``, ``_false`` and ``_mae``, and ``stable_fraction``.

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
        self._metrics: list[StabilityMetrics] = []
        self._histograms: list[Tensor] = []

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
        self._metrics = [StabilityMetrics(from_logits=True, multilabel=False).to(module.device) for _ in self._loaders]
        drawing = self._boards.wanted(trainer)
        self._histograms = [torch.zeros(_BINS, device=module.device) for _ in self._loaders] if drawing else []

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        predictions = [self._predict(model, batch, loader) for model in self._models(module)]
        logits, target = labelled_items(stack_outputs(predictions), predictions[0].labels)
        self._metrics[loader].update(logits, target)
        if self._histograms:
            self._histograms[loader] += _histogram(item_instability(vote_counts(logits)))

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        for loader, metric in enumerate(self._metrics):
            summary = metric.summary()
            found = {_KEYS[m]: torch.tensor(e.mean) for m, e in summary.estimates.items() if m in _KEYS}
            self._log(module, found, loader)
            if self._histograms:
                counts = torch.stack(gathered(trainer, self._histograms[loader].cpu())).sum(0)
                self._boards.histogram(trainer, self._key("item_instability", loader), counts)
                self._boards.pairs(
                    self._key("disagreement_pairs", loader), summary.pairs["disagreement"], trainer.global_step
                )
        self._boards.validated(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._boards.flush(trainer)
