"""Trying the remedies for churn, and choosing one within a budget."""

import math
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, Literal

from lightning.pytorch import LightningDataModule
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import DataLoader

from .._checks import check_count, warn, warn_ignored
from .._files import AnyPath, expanded
from ..data import Stage, held_out_stage, is_data_module, set_up, users_loader
from ..measures import MAX_MEMBERS
from ..model import ModelAdapter
from ..numerics import Estimate
from ..predictions import AnyModel, Device, Predictor, RecordedPredictions, copy_of, leading_adapter
from ..release import ReleaseComparison, budget_name, compare_release, one_budget, record_predictions
from ..release import hold_back as held_back
from ..stability import average
from ..training import Recipe
from ._plan import Candidate, Plan, Release
from ._stabilization import Remedy, Stabilization

_SHARES, _WEIGHTS = (0.5, 0.7), (4.0, 16.0)
_QUALITY_DROP, _ERROR_RISE = 0.01, 0.03
_STAGES: tuple[Stage, Stage] = ("val", "test")


def stabilize(
    factory: Callable[[], nn.Module],
    data: LightningDataModule | Data | HeteroData | tuple[Any, Any, Any],
    *,
    reference: AnyModel | None = None,
    max_churn: float | None = None,
    max_mae: float | None = None,
    min_positive_overlap: float | None = None,
    min_top_k_overlap: float | None = None,
    max_quality_drop: float | None = None,
    max_models: int | None = None,
    num_seeds: int = 5,
    shares: Sequence[float] = _SHARES,
    weights: Sequence[float] = _WEIGHTS,
    distillation: Mapping[str, Any] | None = None,
    adapter: ModelAdapter | None = None,
    dirpath: AnyPath | None = None,
    n_jobs: int | None = None,
    patience: int | None = None,
    monitor: str = "val_loss",
    mode: Literal["min", "max"] = "min",
    base_seed: int = 0,
    progress: bool = True,
    device: Device = None,
    hold_back: bool = False,
    **trainer_options: Any,
) -> Stabilization:
    """Try the remedies for churn, choose one on the validation data, and report all on the test data.

    It trains plain seeds, averages them, blends them with the release, and distils the release and each blend into one
    student. Without a release, students learn from the average, everything is done twice, and the change is that
    between the two runs. Give at most one budget; without any, the steadiest remedy that keeps the quality is chosen.

    Args:
        factory: Builds one LightningModule: a class, or ``lambda: MyGNN(hidden=64)``.
        data: A data module with all three loaders, those loaders as a tuple, or one graph with the three masks.
        reference: The release: a module, an ensemble, or a checkpoint of the factory's class. Recorded predictions
            must hold items of all three splits, and cannot be blended.
        max_churn: The budget as a share of the items whose answer changes.
        max_mae: The budget in regression, as the mean absolute difference.
        min_positive_overlap: The budget as Jaccard's index of the positives.
        min_top_k_overlap: The budget in a ranking, as the share of a list that stays.
        max_quality_drop: Against plain retraining. By default 0.01, or in regression 3% of its error.
        max_models: The most models that a prediction may run; 1 leaves out averages and blends.
        num_seeds: How many plain models make an average.
        shares: The release's share in each blend.
        weights: The distillation weights that are tried with each teacher; empty for no students.
        distillation: Further arguments of ``DistillationCallback``, such as ``{"drop_edges": 0.1}``.
        adapter: How to call the models, and their task.
        dirpath: Each finished run is kept here, so that a rerun, also with another budget, trains only what is missing.
        n_jobs: Processes, as in ``fit_seeds``.
        patience: Stop each run early, and restore its best weights. Students stop on ``val/distillation``.
        monitor: The logged key that ``patience`` watches in plain runs.
        mode: Whether a lower (``"min"``) or higher (``"max"``) ``monitor`` is better.
        base_seed: Changes every run.
        progress: Show progress bars.
        device: Where the remedies are measured; by default on the CPU. The Trainer's options say where they train.
        hold_back: Also try ``hold_back`` on each remedy that keeps the quality but not the budget. It needs a
            ``reference`` and a budget. Change is then counted on unlabelled items too. If such a remedy is chosen,
            ``model`` does not keep the budget by itself, and ``serving`` says what to do.
        **trainer_options: Go on to each Lightning ``Trainer``; ``max_epochs`` is 100 by default.

    Returns:
        Every remedy's change, quality and cost, and the chosen ``model``. If nothing meets the budget, that is ``None``
        and a warning names the closest.
    """
    measure, budget = _read_budget(
        max_churn=max_churn,
        max_mae=max_mae,
        min_positive_overlap=min_positive_overlap,
        min_top_k_overlap=min_top_k_overlap,
    )
    _check_options(max_quality_drop, max_models, num_seeds, shares, weights, has_release=reference is not None)
    if hold_back and (reference is None or budget is None):
        raise ValueError(
            "`hold_back` needs a `reference`, whose answers it keeps, and a budget such as `max_churn`, which says how "
            "many."
        )
    for_training, held_out = _read_data(data)
    limits = {} if {"max_steps", "max_time"} & trainer_options.keys() else {"max_epochs": 100}
    recipe = Recipe(factory, for_training, (patience, monitor, mode), base_seed, limits | trainer_options)
    untrained = recipe.untrained()
    release = None if reference is None else _read_release(reference, untrained, adapter)
    if not isinstance(release, nn.Module) and tuple(shares) != _SHARES and shares:
        warn_ignored("shares", "a blend needs a release that can be run")
    plan = Plan(release, num_seeds, shares, weights, max_models, distillation or {}, patience is not None)
    if distillation and not weights:
        warn_ignored("distillation", "there are no `weights`")
    plan.callback(release or untrained, 1.0, adapter)  # its options are checked before any training
    splits = _HeldOut(held_out, device)
    adapter, measure, quality = _rehearse(untrained, release, splits, adapter, measure)
    if hold_back and release is not None:
        splits = splits.holding(release, {budget_name(measure): budget}, adapter)
        with warnings.catch_warnings(action="ignore"):  # what cannot be held fails before any training
            splits.held_changes(untrained, adapter)

    with tempfile.TemporaryDirectory() if dirpath is None else nullcontext(dirpath) as folder:
        candidates = plan.candidates(
            lambda variants, bar: recipe.fit(variants, expanded(folder), n_jobs, bar if progress else None), adapter
        )
    judge = partial(_judge, measure=measure, quality=quality, on_all_items=hold_back)
    judged = [
        judge(each, splits.changes(each.models[0], each.models[1] if release is None else release, adapter))
        for each in candidates
    ]
    remedies = [remedy for remedy, _ in judged]
    if max_quality_drop is None:
        max_quality_drop = _ERROR_RISE * remedies[0].val_quality.mean if quality == "error" else _QUALITY_DROP
    models = {each.name: each.models[0].eval() for each in candidates}
    of_release = None if release is None or quality is None else judged[0][1]
    result = Stabilization(
        measure, budget, quality, max_quality_drop, remedies, release is not None, of_release, models
    )
    if hold_back:
        worth = (each for each in candidates if each.name in result._worth_holding())
        held = [replace(each, name=f"{each.name}, held back", kind="held") for each in worth]
        further = [judge(each, splits.held_changes(each.models[0], adapter))[0] for each in held]
        result = replace(result, remedies=remedies + further, models=models | {c.name: c.models[0] for c in held})
    if result.chosen is None:
        closest = result.steadiest
        detail = "" if closest is None else f" The closest is {closest.name!r}, at {closest.val_change.mean:.4g}."
        warn(f"No remedy keeps both the budget on `{measure}` and the quality.{detail}")
    return result


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def _read_budget(**limits: float | None) -> tuple[str | None, float | None]:
    limit = one_budget(**limits)
    return (None, None) if limit is None else (limit.measure, float(limit.bound))


def _check_options(
    max_quality_drop: Any, max_models: Any, num_seeds: Any, shares: Any, weights: Any, *, has_release: bool
) -> None:
    if max_quality_drop is not None and not _is_amount(max_quality_drop):
        raise ValueError(f"`max_quality_drop` must be a number of at least 0; got {max_quality_drop!r}.")
    if max_models is not None:
        check_count("max_models", max_models)
    check_count("num_seeds", num_seeds, 1 if has_release else 2, MAX_MEMBERS)
    for name, values, top in (("shares", shares, 1), ("weights", weights, math.inf)):
        is_list = isinstance(values, Sequence) and all(_is_amount(value) and 0 < value < top for value in values)
        if not is_list or len({f"{value:g}" for value in values}) < len(values):
            below = " and below 1" if top == 1 else ""
            raise ValueError(f"`{name}` must be a list of different numbers above 0{below}; got {values!r}.")


def _read_data(data: Any) -> tuple[dict[str, Any], dict[Stage, Any]]:
    """The arguments of ``Trainer.fit``, and the held-out loaders."""
    if isinstance(data, Data | HeteroData):
        keys = {key for store in data.stores for key in store}
        if missing := {"train_mask", "val_mask", "test_mask"} - keys:
            raise ValueError(f"One graph as `data` needs masks for its splits, and lacks {sorted(missing)}.")
        data = (DataLoader([data]),) * 3
    if isinstance(data, tuple | list) and len(data) == 3 and not isinstance(data[0], Data | HeteroData):
        for_training = {"train_dataloaders": data[0], "val_dataloaders": data[1], "datamodule": None}
        return for_training, dict(zip(_STAGES, data[1:], strict=True))
    if not is_data_module(data):
        raise TypeError(
            "`data` must be a LightningDataModule, a tuple of training, validation and test loaders, or one graph; got "
            f"{type(data).__name__}."
        )
    if held_out_stage(data) != "test":
        raise ValueError(
            f"{type(data).__name__} has no `test_dataloader`. Figures from the data that chose would flatter."
        )
    set_up(data, "fit")
    held_out: dict[Stage, Any] = {"val": users_loader(data, "val")}
    set_up(data, "test")
    held_out["test"] = users_loader(data, "test")
    return {"train_dataloaders": None, "val_dataloaders": None, "datamodule": data}, held_out


@dataclass(frozen=True)
class _HeldOut:
    loaders: dict[Stage, Any]
    device: Device
    served: dict[Stage, RecordedPredictions] = field(default_factory=dict)
    budget: dict[str, Any] = field(default_factory=dict)

    def changes(self, model: nn.Module, other: Release, adapter: ModelAdapter) -> list[ReleaseComparison]:
        """On the validation and the test data."""
        return [
            compare_release(model, other, self.loaders[stage], stage=stage, adapter=adapter, device=self.device)
            for stage in _STAGES
        ]

    def holding(self, release: Release, budget: dict[str, Any], adapter: ModelAdapter) -> "_HeldOut":
        """The release runs once, since on another draw of a loader it would not give the answers that were held."""
        served = {
            stage: record_predictions(release, self.loaders[stage], stage=stage, adapter=adapter, device=self.device)
            if isinstance(release, nn.Module)
            else release
            for stage in _STAGES
        }
        return replace(self, served=served, budget=budget)

    def held_changes(self, model: nn.Module, adapter: ModelAdapter) -> list[ReleaseComparison]:
        found = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The reference was recorded without `id_key`")
            for stage, old in self.served.items():
                data = self.loaders[stage]
                served = held_back(model, old, data, stage=stage, adapter=adapter, device=self.device, **self.budget)
                found.append(compare_release(served, old))
        return found


def _read_release(reference: Any, like: nn.Module, adapter: ModelAdapter | None) -> Release:
    release = Predictor.of(reference, "reference", like=[like])
    if release.records and len(release.sources) > 1:
        raise ValueError("`reference` takes one set of recorded predictions. Record an ensemble in one call.")
    if release.records:
        return release.records[0]
    models = [copy_of(model).cpu().eval() for model in release.modules()]
    return models[0] if len(models) == 1 else average(models, adapter=adapter)


def _rehearse(
    untrained: nn.Module,
    release: Release | None,
    held_out: _HeldOut,
    adapter: ModelAdapter | None,
    measure: str | None,
) -> tuple[ModelAdapter, str, str | None]:
    """Compare an untrained model, so that what cannot work fails now. Settles the adapter, measure and quality."""
    sides = [Predictor.of(untrained, "factory", adapter)]
    sides += [] if release is None else [sides[0].other(release, "reference")]
    adapter = leading_adapter(sides[0].sources[0], sides)
    with warnings.catch_warnings(action="ignore"):  # they come again for the trained models
        found = record_predictions(
            untrained, held_out.loaders["val"], stage="val", adapter=adapter, device=held_out.device
        )
        adapter = replace(adapter, task=found.decision.task, multilabel=found.multilabel)
        changes = held_out.changes(untrained, release or untrained, adapter)
    for stage, change in zip(_STAGES, changes, strict=True):
        if not change.num_matched:
            raise ValueError(f"The recorded `reference` holds no item of the {stage} split. Record all three splits.")
    summary = changes[0].summary
    if measure is not None and measure not in summary:
        raise ValueError(f"A budget on `{measure}` does not fit this task, whose measures are {list(summary)}.")
    return adapter, measure or changes[0].main_measure, next(iter(summary.candidate_quality), None)


def _judge(
    candidate: Candidate, changes: list[ReleaseComparison], measure: str, quality: str | None, on_all_items: bool
) -> tuple[Remedy, Estimate]:
    """With the quality, on the test data, of what it is compared with."""
    figures = []
    for change in changes:
        found = {} if quality is None else change.summary.quality
        of_other, own = (found.get(f"{side}_{quality}", Estimate(math.nan)) for side in ("reference", "candidate"))
        figures += [(change.on_all_items if on_all_items else change).summary[measure], own]
    costs = candidate.num_models, candidate.num_fits, candidate.seconds
    return Remedy(candidate.name, candidate.kind, *costs, *figures), of_other
