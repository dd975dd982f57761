"""Runs of one recipe under different settings, as one pool of jobs, each kept in a folder of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Callback
from torch import nn

from ..._checks import warn_ignored
from ...numerics import ONE_AT_A_TIME
from ..members import SOURCES, RandomStreams, StoppingRule, as_list
from ._folder import SeedFolder, train_missing
from ._run import SeedRun, check_one_device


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
            return self._run.untrained(RandomStreams.of(0, SOURCES, self._base_seed))[0]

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
        folders = {
            name: SeedFolder(dirpath / name, [self._run_of(variant)], SOURCES, self._base_seed)
            for name, variant in variants.items()
        }
        train_missing({folders[name]: variant.seeds for name, variant in variants.items()}, n_jobs, bar)
        return {
            name: [Fitted(folder.load(seed).eval(), folder.seconds(seed)) for seed in variants[name].seeds]
            for name, folder in folders.items()
        }
