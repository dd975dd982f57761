"""How far models that differ by chance disagree."""

from dataclasses import replace

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from ..measures import Sums
from ..model import ModelAdapter, Rows, settings_in
from ..predictions import AnyModel, Lineup, Predictor, Raw, Reader, Run, opened
from ..stability import item_instability, vote_counts
from ..training import models_in
from ._boards import Boards
from ._comparing import ComparingCallback

_BINS = 20
_KEYS = {measure: f"disagreement_{measure}" for measure in ("normalized", "true", "false", "mae", "rmse")}
"""Any other measure is logged under its own name."""
_AS_CHURN = {"churn": "disagreement", "churn_mae": "disagreement_mae"} | {
    f"churn_{name}": name for name in ("positive_overlap", "top_k_overlap")
}
_NOT_LOGGED = ("lower_bound", "upper_bound", "symmetric_kl", "accuracy", "error")


class DisagreementCallback(ComparingCallback):
    """Logs ``disagreement``, its ``_normalized``, ``_true``, ``_false`` and ``_mae``, and ``stable_fraction``.

    Binary and multi-label tasks add ``positive_overlap``. Regression logs ``disagreement_mae``, ``_rmse`` and
    ``_normalized``, and with a ``tolerance`` ``disagreement`` and ``stable_fraction``. Ranking logs ``top_k_overlap``.
    If members are records of a loader that samples, ``disagreement``, its ``_mae`` in regression and the overlaps are
    logged with ``sampling_`` before them too, for two draws of one model.

    Args:
        members: Trained models to compare together with the running module: modules, an ``EnsembleModule``,
            checkpoints of the running class, or recorded predictions or their folders, which are matched by id.
            Without them, the running module must be an ``EnsembleModule``.
        adapter: How to call the models.
        figures: In TensorBoard, also log the pair matrix and a histogram of the items' instability.
        name: Appended to the keys, to tell two of these callbacks apart.
    """

    def __init__(
        self,
        members: AnyModel | None = None,
        *,
        adapter: ModelAdapter | None = None,
        figures: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(adapter, name)
        entries = [] if members is None else opened(members, "members", adapter)
        self.members = [
            each for entry in entries for each in (models_in(entry) if isinstance(entry, nn.Module) else [entry])
        ]
        self._boards = Boards(figures)
        self._is_drawing = False

    def _label(self) -> str | None:
        return "members" if self.members else None

    def _further(self, module: nn.Module) -> list[AnyModel]:
        """A module that is given twice, or that runs already, counts once."""
        running = set(map(id, models_in(module)))
        return [member for key, member in {id(each): each for each in self.members}.items() if key not in running]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if len(set(models_in(pl_module))) + len(self._further(pl_module)) < 2:
            raise ValueError(
                f"DisagreementCallback needs at least two members, and {type(pl_module).__name__} is one. Train "
                "an `EnsembleModule`, or pass other models as `members`."
            )

    def _others(self, running: Predictor, module: LightningModule) -> list[Predictor]:
        further = self._further(module)
        if not further:
            return []
        others, threshold = running.other(further, "members"), settings_in(self.adapter, ["threshold"])
        return [replace(others, sources=[replace(s, adapter=replace(s.adapter, **threshold)) for s in others.sources])]

    def _raw(self, reader: Reader, run: Run, found: Rows, loader: int) -> list[Raw]:
        return [[each for side in self._state.sides for each in reader.raw(run, side, found)]]

    def _wants_noise(self) -> bool:
        """Members that run see the same batches."""
        return any(side.records for side in self._state.sides)

    def _sizes(self) -> list[int]:
        return [sum(side.num_models for side in self._state.sides)]

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        super()._begin(trainer, module)
        self._is_drawing = self._boards.wanted(trainer)

    def _tally(self, lineup: Lineup) -> Sums:
        task, answers = lineup.task(0), lineup.answers(0)
        if not (self._is_drawing and task.has_classes):
            return task.tally(answers)
        shares = item_instability(vote_counts(answers.decided, answers.values.size(2)))
        bins = (shares[~shares.isnan()] * _BINS).long().clamp_(max=_BINS - 1)  # deterministic CUDA refuses `histc`
        return task.tally(answers) | {"histogram": bins.bincount(minlength=_BINS)}

    def _end(self, trainer: Trainer, module: LightningModule) -> None:
        for loader in range(len(self._loaders)):
            like, sums, _ = self._total(module, loader)
            summary = like.task(0).summarize(sums, warn=True)
            keys = {measure: _KEYS.get(measure, measure) for measure in summary if measure not in _NOT_LOGGED}
            self._log(module, {keys[m]: torch.tensor(e.mean) for m, e in summary.items() if m in keys}, loader)
            noise = self._sampling(module, loader)
            self._log(module, {f"sampling_{_AS_CHURN[key]}": noise[key] for key in noise if key in _AS_CHURN}, loader)
            if "histogram" in sums:
                self._boards.histogram(trainer, self._key("item_instability", loader), sums["histogram"].float())
            if self._is_drawing:
                measure, pairs = next(iter(summary.pairs.items()))
                self._boards.pairs(self._key(f"{keys[measure]}_pairs", loader), pairs, trainer.global_step, measure)
        self._passes = ()
        self._boards.validated(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._boards.flush(trainer)
