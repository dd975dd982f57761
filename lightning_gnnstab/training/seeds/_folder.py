"""The folder in which finished seeds are kept, with the fingerprint of the run that it belongs to."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn
from tqdm.auto import tqdm

from ..._checks import warn
from ..._files import read_versioned, replacing, write_versioned
from ...identity import CODE, UNKNOWN, Fingerprint, differences
from ...numerics import ONE_AT_A_TIME
from ..members import RandomStreams
from ._jobs import Trained, train_seeds
from ._old_folders import changed_settings, check_without_model, upgraded
from ._record import of_all_folds, recorder
from ._run import SeedRun
from ._trial import has_trial_step

_VERSION = 3
_MANIFEST, _FINGERPRINT, _OLD_FINGERPRINT = "seeds.json", "fingerprint.json", "model.json"


class SeedFolder:
    """Several runs of one configuration may fill it at once. Each holds a lock file of its own while it does.

    Args:
        path: The folder.
        runs: One for all seeds, or one for each fold.
        vary: The sources of chance that differ between the seeds.
        base_seed: Changes every stream.
    """

    def __init__(self, path: Path, runs: Sequence[SeedRun], vary: Sequence[str], base_seed: int) -> None:
        self.path, self._runs, self._vary, self._base_seed = path, runs, vary, base_seed
        arguments = {"vary": sorted(vary), "base_seed": base_seed} | ({"folds": len(runs)} if runs[1:] else {})
        with ONE_AT_A_TIME:
            self._recorders = [recorder(run, arguments) for run in runs]
        self._fingerprint, self._lock = self._look(), FileLock(path / ".seeds.lock")

    def _look(self) -> Fingerprint:
        return of_all_folds(look() for look in self._recorders)

    def job(self, seed: int) -> tuple[SeedRun, RandomStreams]:
        return self._runs[seed if self._runs[1:] else 0], RandomStreams.of(seed, self._vary, self._base_seed)

    def _file(self, seed: int, suffix: str = "ckpt") -> Path:
        return self.path / f"seed_{seed}.{suffix}"

    def write(self, seed: int, trained: Trained) -> None:
        for suffix, content in (("seconds", b"%r\n" % trained.seconds), ("ckpt", trained.checkpoint)):
            with self._lock, replacing(self._file(seed, suffix)) as scratch:
                scratch.write_bytes(content)

    def load(self, seed: int) -> nn.Module:
        run, streams = self.job(seed)
        with ONE_AT_A_TIME:
            return run.load(streams, self._file(seed))

    def seconds(self, seed: int) -> float:
        file = self._file(seed, "seconds")
        return float(file.read_text() if file.exists() else "nan")

    @contextmanager
    def claimed(self, seeds: Sequence[int]) -> Iterator[list[int]]:
        """Yield the seeds that are missing, and keep runs of other configurations out meanwhile."""
        if not self._missing(seeds) and not os.access(self.path, os.W_OK):
            self._check("holds seeds of")
            yield []
            return
        self.path.mkdir(parents=True, exist_ok=True)
        running = FileLock(self.path / f".run-{uuid.uuid4().hex}.lock")
        with self._lock:
            self._claim()
            running.acquire()
        try:
            yield self._missing(seeds)
        finally:
            with self._lock:
                running.release()
                Path(running.lock_file).unlink(missing_ok=True)

    def _missing(self, seeds: Sequence[int]) -> list[int]:
        return [seed for seed in seeds if not self._file(seed).exists()]

    def _claim(self) -> None:
        in_use = self._in_use()
        is_new = not in_use and not any(self.path.glob("seed_*.ckpt"))
        if not is_new:
            self._check("is being filled by a run of" if in_use else "holds seeds of")
        if is_new or not (self.path / _FINGERPRINT).exists():  # an older folder is checked in full from now on
            write_versioned(self.path / _FINGERPRINT, _VERSION, fingerprint=self._fingerprint)
        if is_new:
            write_versioned(self.path / _MANIFEST, _VERSION)

    def _in_use(self) -> bool:
        for path in self.path.glob(".run-*.lock"):
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                return True
            path.unlink(missing_ok=True)  # its run was killed
        return False

    def _check(self, state: str) -> None:
        saved, changed = self._saved()
        changed = changed or differences(saved, self._fingerprint, self._look)
        was_tried = has_trial_step(saved) and has_trial_step(self._fingerprint)
        if was_tried and changed and all(change.startswith(CODE) for change in changed):
            warn(
                f"Since the seeds in {self.path} were trained, {changed[0].partition(' was ')[0]} has changed. They "
                "are used, as a trial step gives what it gave then. If later steps differ, choose another `dirpath`."
            )
        elif changed:
            raise ValueError(
                f"{self.path} {state} another configuration: {changed[0]} ({len(changed)} difference(s) in all). "
                "Choose another `dirpath`."
            )
        elif not was_tried and any(CODE in key and UNKNOWN in str(code) for key, code in self._fingerprint.items()):
            warn(f"Your module has no source and no trial step runs, so {self.path} cannot tell if its code changed.")

    def _saved(self) -> tuple[Fingerprint, list[str]]:
        """The folder's fingerprint in today's form, and what has changed of the settings of an older one."""
        manifest = self._read(_MANIFEST)
        if manifest["version"] == _VERSION or (self.path / _FINGERPRINT).exists():
            return self._read(_FINGERPRINT)["fingerprint"], []
        if changed := changed_settings(manifest["configuration"], self._runs[0], self._fingerprint):
            return {}, changed
        if not (self.path / _OLD_FINGERPRINT).exists():
            check_without_model(self.path, manifest["version"], self._runs[0])
            return self._fingerprint, []
        old = self._read(_OLD_FINGERPRINT)["fingerprint"]
        return upgraded(old, manifest["configuration"], self._fingerprint, self.path), []

    def _read(self, name: str) -> Any:
        try:
            return read_versioned(self.path / name, _VERSION)
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{self.path} holds seeds but no readable {name}. Choose another `dirpath`.") from error


def train_missing(wanted: Mapping[SeedFolder, Sequence[int]], n_jobs: int | None, bar: str | None) -> None:
    """Train the seeds that the folders lack, as one pool of jobs. ``bar`` is the title of a progress bar."""
    folders, total = list(wanted), sum(map(len, wanted.values()))
    failures: dict[int, dict[int, str]] = {}
    with ExitStack() as claims:
        jobs = {
            (place, seed): folder.job(seed)
            for place, folder in enumerate(folders)
            for seed in claims.enter_context(folder.claimed(wanted[folder]))
        }
        finished = tqdm(train_seeds(jobs, n_jobs), bar, total, initial=total - len(jobs), disable=not (bar and jobs))
        for (place, seed), outcome in finished:
            if isinstance(outcome, str):
                failures.setdefault(place, {})[seed] = outcome
            else:
                folders[place].write(seed, outcome)
    if failures:
        place, traces = min(failures.items())
        first, trace = min(traces.items())
        raise RuntimeError(
            f"Seed(s) {sorted(traces)} failed: {trace.strip().splitlines()[-1]} Finished seeds are kept in "
            f"{folders[place].path}, and a rerun trains only the failed ones."
        ) from RuntimeError(f"Seed {first}:\n{trace}")
