"""A real Trainer for each seed, on cores or a cluster, with finished seeds kept on disk."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from lightning.pytorch import LightningDataModule
from torch import nn

from .._checks import warn_ignored
from .._files import AnyPath, expanded
from ..numerics import ONE_AT_A_TIME
from ._ensemble import EnsembleModule
from .members import StoppingRule, may_reset_weights, read_vary, warn_if_built_alike, warn_if_identical
from .seeds import (
    SeedFolder,
    SeedRun,
    check_one_device,
    read_folds,
    train_missing,
)


def fit_seeds(
    factory: Callable[[], nn.Module],
    train_dataloaders: Any = None,
    val_dataloaders: Any = None,
    datamodule: LightningDataModule | None = None,
    *,
    seeds: int | Iterable[int],
    dirpath: AnyPath,
    n_jobs: int | None = None,
    vary: Sequence[str] = ("init", "train", "data"),
    patience: int | None = None,
    monitor: str = "val_loss",
    mode: Literal["min", "max"] = "min",
    base_seed: int = 0,
    progress: bool = True,
    folds: Iterable[tuple[Any, Any] | LightningDataModule] | None = None,
    **trainer_options: Any,
) -> EnsembleModule:
    """Train one module for each seed, each in a Trainer of its own, and return them as an ensemble.

    Args:
        factory: Builds one LightningModule: a class, or ``lambda: MyGNN(hidden=64)``.
        train_dataloaders: As for ``Trainer.fit``.
        val_dataloaders: As for ``Trainer.fit``.
        datamodule: In place of the loaders. It is set up under one seed, so a random split is the same for all.
        seeds: A number of seeds, or the seeds themselves.
        dirpath: Each finished seed is kept here, and a rerun trains only those that are missing. A folder
            from another model, optimiser, data set or setting is refused, also while its run is under way.
        n_jobs: Processes, as in joblib; by default one. Inside ``joblib.parallel_config(backend="dask")`` the
            seeds run on the cluster, which needs no shared file system.
        vary: What differs between seeds, of ``"init"``, ``"train"`` (dropout and other noise) and
            ``"data"`` (the order of batches). The rest is held.
        patience: Stop a seed after this many validations without improvement, and restore its best weights.
        monitor: The logged key that ``patience`` watches.
        mode: Whether a lower (``"min"``) or higher (``"max"``) ``monitor`` is better.
        base_seed: Changes every stream, the held ones too.
        progress: Show a progress bar.
        folds: In place of the loaders, a pair ``(train_loader, val_loader)`` or a data module for each fold. Seed
            ``s`` trains on ``folds[s]``. Compare the members on a test set that is in no fold.
        **trainer_options: Go on to each Lightning ``Trainer``, such as ``max_epochs``.

    Returns:
        The trained modules on the CPU, in the order of ``seeds``.

    Raises:
        RuntimeError: A seed failed. All the others have been trained and kept.
    """
    chosen = list(range(seeds)) if isinstance(seeds, int) else [int(seed) for seed in seeds]
    if len(chosen) < 2 or len(set(chosen)) < len(chosen):
        raise ValueError(f"`seeds` must be at least two different seeds; got {chosen}.")
    check_one_device(trainer_options)
    vary = read_vary(vary)
    data = {"train_dataloaders": train_dataloaders, "val_dataloaders": val_dataloaders, "datamodule": datamodule}
    rule = StoppingRule(patience, monitor, mode)
    sources = [data] if folds is None else read_folds(folds, data, chosen)
    for name in rule.ignored():
        warn_ignored(name, "it needs `patience`")
    runs = [SeedRun(factory, source, rule, trainer_options) for source in sources]
    folder = SeedFolder(expanded(dirpath), runs, vary, base_seed)
    if "init" in vary:
        with ONE_AT_A_TIME:
            (one, built), (other, _) = (runs[0].untrained(folder.job(seed)[1]) for seed in chosen[:2])
        warn_if_identical(one, other)
        warn_if_built_alike(one, other, built)
    train_missing({folder: chosen}, n_jobs, "Seeds" if progress else None)
    members = [folder.load(seed) for seed in chosen]
    if "init" in vary and may_reset_weights(members[0]):
        warn_if_identical(members[0], members[1])
    with ONE_AT_A_TIME:
        return EnsembleModule.from_members(members)
