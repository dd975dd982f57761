"""A real Trainer for each seed, on cores or a cluster, with finished seeds kept on disk."""

import pathlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import cloudpickle
import torch
from joblib import Parallel, delayed, effective_n_jobs
from lightning.pytorch import LightningDataModule, LightningModule
from torch import nn
from tqdm.auto import tqdm

from .._files import AnyPath
from ..numerics import forked_rng
from ._ensemble import EnsembleModule
from ._member_hooks import check_trainable, overrides
from ._seed_folder import SeedFolder, describe_data, describe_model, describe_optimizers, plain
from ._seed_run import DATA_SEED, SeedRun, attempt
from ._stopping import StoppingRule
from ._streams import Streams, sources, warn_if_identical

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
    """Train one module for each seed and return them as an ensemble.

    Args:
        factory: Builds one LightningModule. The data arguments are those of ``Trainer.fit``.
        seeds: A number of seeds, or the seeds themselves.
        dirpath: Each finished seed is kept here, and a rerun trains only those that are missing. A folder
            from another model, optimiser, data set or setting is refused.
        n_jobs: Processes, as in joblib; by default one. Inside ``joblib.parallel_config(backend="dask")`` the
            seeds run on the cluster, which needs no shared file system.
        vary: What differs between seeds, of ``"init"``, ``"train"`` (dropout and other noise) and
            ``"data"`` (the order of batches). The rest is held.
        patience: Early stopping on ``monitor`` and ``mode``, with the best weights restored.
        base_seed: Changes every stream, the held ones too.
        progress: Show a progress bar.
        trainer_options: Arguments of each ``Trainer``, such as ``max_epochs``.

    Raises:
        RuntimeError: A seed failed. All the others have been trained and kept.
    """
    chosen = list(range(seeds)) if isinstance(seeds, int) else [int(seed) for seed in seeds]
    if len(chosen) < 2 or len(set(chosen)) < len(chosen):
        raise ValueError(f"`seeds` must be at least two different seeds; got {chosen}.")
    if trainer_options.get("devices", 1) != 1 and not isinstance(trainer_options["devices"], list):
        raise ValueError("Each seed trains on one device: leave `devices` out, and use `n_jobs` for more.")
    vary = sources(vary)
    data = {"train_dataloaders": train_dataloaders, "val_dataloaders": val_dataloaders, "datamodule": datamodule}
    run = SeedRun(factory, data, StoppingRule(patience, monitor, mode), trainer_options)
    folder = SeedFolder(pathlib.Path(dirpath), _describe(run) | {"vary": sorted(vary), "base_seed": base_seed})

    if "init" in vary:
        warn_if_identical(*(Streams.of(seed, vary, base_seed).build(factory) for seed in chosen[:2]))

    missing = [seed for seed in chosen if not folder.checkpoint(seed).exists()]
    job = run if effective_n_jobs(n_jobs) == 1 else cloudpickle.dumps(run)
    jobs = (delayed(attempt)(job, seed, Streams.of(seed, vary, base_seed)) for seed in missing)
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


def _describe(run: SeedRun) -> dict[str, Any]:
    """What decides the trained weights, as far as it can be seen from outside."""
    module = check_trainable(Streams.of(0, (), 0).build(run.factory))
    options = {k: v for k, v in run.trainer_options.items() if k not in (*_PRESENTATION, *_HARDWARE)}
    described = describe_model(module) | {f"Trainer({key})": plain(value) for key, value in options.items()}
    described["early stopping"] = None if run.rule.patience is None else plain(vars(run.rule))
    with forked_rng(torch.device("cpu"), DATA_SEED):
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
