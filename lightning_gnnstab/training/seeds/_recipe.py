"""Runs of one recipe under different settings, as one pool of jobs, each kept in a folder of its own."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Callback
from torch import nn
from tqdm.auto import tqdm

from ..._checks import warn_ignored
from ..._files import replacing
from ..members import SOURCES, RandomStreams, StoppingRule, as_list
from ._folder import SeedFolder
from ._jobs import train_seeds
from ._record import recorder
from ._run import ONE_AT_A_TIME, SeedRun, check_one_device


@dataclass(frozen=True)
class Variant:
    """Some seeds of the recipe, with further callbacks, and perhaps with another key to minimise."""

    seeds: Sequence[int]
    callbacks: Sequence[Callback] = ()
    monitor: str | None = None


class Fitted(NamedTuple):
    model: nn.Module
    seconds: float


class Recipe:
    """Every source of chance varies between its seeds, as it does between two real trainings."""

    def __init__(
        self,
        factory: Callable[[], nn.Module],
        data: dict[str, Any],
        stopping: tuple[int | None, str, str],
        base_seed: int,
        trainer_options: dict[str, Any],
    ) -> None:
        check_one_device(trainer_options)
        self._run, self._base_seed = SeedRun(factory, data, StoppingRule(*stopping), trainer_options), base_seed
        for name in self._run.rule.ignored():
            warn_ignored(name, "it needs `patience`")

    def untrained(self) -> nn.Module:
        with ONE_AT_A_TIME:
            return self._run.untrained(self._streams(0))[0]

    def _streams(self, seed: int) -> RandomStreams:
        return RandomStreams.of(seed, SOURCES, self._base_seed)

    def _run_of(self, variant: Variant) -> SeedRun:
        options, rule = self._run.trainer_options, self._run.rule
        if variant.callbacks:
            options = options | {"callbacks": [*variant.callbacks, *as_list(options.get("callbacks") or None)]}
        if variant.monitor is not None:
            rule = replace(rule, monitor=variant.monitor, mode="min")
        return replace(self._run, rule=rule, trainer_options=options)

    def fit(
        self, variants: Mapping[str, Variant], dirpath: Path, n_jobs: int | None, bar: str | None
    ) -> dict[str, list[Fitted]]:
        """Train what the folders of these names lack. ``bar`` is the title of a progress bar."""
        runs = {name: self._run_of(variant) for name, variant in variants.items()}
        arguments = {"vary": sorted(SOURCES), "base_seed": self._base_seed}
        with ONE_AT_A_TIME:
            folders = {name: SeedFolder(dirpath / name, recorder(run, arguments)) for name, run in runs.items()}
        failures = {}
        with ExitStack() as claims:
            jobs = {
                (name, seed): (runs[name], self._streams(seed))
                for name, variant in variants.items()
                for seed in claims.enter_context(folders[name].claimed(variant.seeds))
            }
            for (name, seed), outcome in tqdm(train_seeds(jobs, n_jobs), bar, len(jobs), disable=not (bar and jobs)):
                if isinstance(outcome, str):
                    failures[f"{name}, seed {seed}"] = outcome
                    continue
                with replacing(_time_of(folders[name].checkpoint(seed))) as scratch:
                    scratch.write_text(f"{outcome.seconds}\n")
                folders[name].write(seed, outcome.checkpoint)
        if failures:
            name, trace = min(failures.items())
            summary = f"{len(failures)} run(s) failed, first {name}: {trace.strip().splitlines()[-1]}"
            raise RuntimeError(summary) from RuntimeError(trace)
        with ONE_AT_A_TIME:
            return {
                name: [self._fitted(runs[name], seed, folders[name].checkpoint(seed)) for seed in variant.seeds]
                for name, variant in variants.items()
            }

    def _fitted(self, run: SeedRun, seed: int, path: Path) -> Fitted:
        seconds = float(_time_of(path).read_text() if _time_of(path).exists() else "nan")
        return Fitted(run.load(self._streams(seed), path).eval(), seconds)


def _time_of(checkpoint: Path) -> Path:
    return checkpoint.with_suffix(".seconds")
