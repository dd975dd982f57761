"""A real Trainer for each seed, on cores or a cluster, with finished seeds kept on disk."""

import pathlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import cloudpickle
from joblib import Parallel, delayed, effective_n_jobs
from lightning.pytorch import LightningDataModule, LightningModule
from torch import nn
from tqdm.auto import tqdm

from .._checks import warn_ignored
from .._files import AnyPath
from ._ensemble import EnsembleModule
from ._member_hooks import check_trainable, overrides
from ._seed_folder import SeedFolder, describe, describe_data, describe_model, describe_optimizers
from ._seed_run import SeedRun, same_split, try_seed
from ._stopping import StoppingRule
from ._streams import RandomStreams, read_vary, warn_if_identical

_PRESENTATION = ("logger", "enable_progress_bar", "enable_model_summary", "default_root_dir", "log_every_n_steps")
_HARDWARE = ("accelerator", "devices")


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
            from another model, optimiser, data set or setting is refused.
        n_jobs: Processes, as in joblib; by default one. Inside ``joblib.parallel_config(backend="dask")`` the
            seeds run on the cluster, which needs no shared file system.
        vary: What differs between seeds, of ``"init"``, ``"train"`` (dropout and other noise) and
            ``"data"`` (the order of batches). The rest is held.
        patience: Stop a seed after this many validations without improvement, and restore its best weights.
        monitor: The logged key that ``patience`` watches.
        mode: Whether a lower (``"min"``) or higher (``"max"``) ``monitor`` is better.
        base_seed: Changes every stream, the held ones too.
        progress: Show a progress bar.
        **trainer_options: Go on to each Lightning ``Trainer``, such as ``max_epochs``.

    Returns:
        The trained modules on the CPU, in the order of ``seeds``.

    Raises:
        RuntimeError: A seed failed. All the others have been trained and kept.
    """
    chosen = list(range(seeds)) if isinstance(seeds, int) else [int(seed) for seed in seeds]
    if len(chosen) < 2 or len(set(chosen)) < len(chosen):
        raise ValueError(f"`seeds` must be at least two different seeds; got {chosen}.")
    if trainer_options.get("devices", 1) != 1 and not isinstance(trainer_options["devices"], list):
        raise ValueError("Each seed trains on one device: leave `devices` out, and use `n_jobs` for more.")
    vary = read_vary(vary)
    data = {"train_dataloaders": train_dataloaders, "val_dataloaders": val_dataloaders, "datamodule": datamodule}
    run = SeedRun(factory, data, StoppingRule(patience, monitor, mode), trainer_options)
    for name in run.rule.ignored():
        warn_ignored(name, "it needs `patience`")
    folder = SeedFolder(pathlib.Path(dirpath), _configuration(run) | {"vary": sorted(vary), "base_seed": base_seed})

    if "init" in vary:
        warn_if_identical(*(RandomStreams.of(seed, vary, base_seed).build(factory) for seed in chosen[:2]))

    missing = [seed for seed in chosen if not folder.checkpoint(seed).exists()]
    job = run if effective_n_jobs(n_jobs) == 1 else cloudpickle.dumps(run)
    jobs = (delayed(try_seed)(job, seed, RandomStreams.of(seed, vary, base_seed)) for seed in missing)
    finished = Parallel(n_jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)(jobs)
    failures = {}
    done = len(chosen) - len(missing)
    for seed, outcome in tqdm(finished, "Seeds", len(chosen), initial=done, disable=not progress):
        if isinstance(outcome, str):
            failures[seed] = outcome
        else:
            folder.write(seed, outcome)
    if failures:
        first = min(failures)
        raise RuntimeError(
            f"Seed(s) {sorted(failures)} failed: {failures[first].strip().splitlines()[-1]} Finished seeds "
            f"are kept in {dirpath}, and a rerun trains only the failed ones."
        ) from RuntimeError(f"Seed {first}:\n{failures[first]}")
    return EnsembleModule.from_checkpoints(factory, [folder.checkpoint(seed) for seed in chosen])


def _configuration(run: SeedRun) -> dict[str, Any]:
    """What decides the trained weights, as far as it can be seen from outside."""
    module = check_trainable(RandomStreams.of(0, (), 0).build(run.factory))
    options = {k: v for k, v in run.trainer_options.items() if k not in (*_PRESENTATION, *_HARDWARE)}
    described = describe_model(module) | {f"Trainer({key})": describe(value) for key, value in options.items()}
    described["early stopping"] = None if run.rule.patience is None else describe(vars(run.rule))
    with same_split():
        loaders = {"train": run.data["train_dataloaders"], "val": run.data["val_dataloaders"]}
        source = next((x for x in (run.data["datamodule"], loaders["train"]) if x is not None), module)
        if isinstance(source, LightningDataModule | LightningModule):
            source.prepare_data()
            source.setup("fit")
            hooks = {split: f"{split}_dataloader" for split in loaders}
            loaders = {split: getattr(source, hook)() for split, hook in hooks.items() if overrides(source, hook)}
        described["optimiser"] = _optimizers(module)
        return described | {f"{split} data": describe_data(loader) for split, loader in loaders.items()}


def _optimizers(module: LightningModule) -> Any:
    try:
        return describe_optimizers(module.configure_optimizers())
    except Exception:  # it may need its Trainer; a real fault shows when the first seed trains
        return None
