"""Seeds as joblib's jobs: in this process, in others or on a cluster."""

import io
import multiprocessing
import pickle
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import cloudpickle
import torch
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from ..._checks import warn_ignored
from ..._shortcuts import shortcuts_allowed, shortcuts_set
from ...numerics import ONE_AT_A_TIME
from ..members import RandomStreams, SharedStateError
from ._run import SeedRun

Key = TypeVar("Key")


class Trained(NamedTuple):
    checkpoint: bytes
    seconds: float


def train_seeds(
    seeds: Mapping[Key, tuple[SeedRun, RandomStreams]], n_jobs: int | None
) -> Iterator[tuple[Key, Trained | str]]:
    """Each seed as it finishes, with its checkpoint or, so that one failure ends no other seed, its traceback."""
    parallel = effective_n_jobs(n_jobs) > 1
    in_threads = getattr(get_active_backend()[0], "uses_threads", False)
    if parallel and in_threads:
        warn_ignored("n_jobs", "threads share one random generator, so the seeds train in turn; use joblib's processes")
    runs = {id(run): run for run, _ in seeds.values()}  # seeds on the same data share one
    sent = {key: cloudpickle.dumps(run) if parallel and not in_threads else run for key, run in runs.items()}
    as_here = multiprocessing.get_start_method(allow_none=True), shortcuts_allowed()
    jobs = (delayed(_try_seed)(sent[id(run)], seed, streams, *as_here) for seed, (run, streams) in seeds.items())
    return Parallel(n_jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)(jobs)


def _try_seed(
    job: SeedRun | bytes, seed: Key, streams: RandomStreams, start_method: str | None, shortcuts: bool
) -> tuple[Key, Trained | str]:
    """A pickled run is loaded in here, since joblib waits for ever on a Dask task that a worker cannot unpickle."""
    try:
        with ONE_AT_A_TIME:
            start = time.perf_counter()
            if isinstance(job, bytes):
                with _able_to_start_loaders(start_method), shortcuts_set(shortcuts):
                    checkpoint = pickle.loads(job).fit(streams, pickle.loads(job).factory)
            else:
                checkpoint = job.fit(streams, job.factory)
        file = io.BytesIO()
        torch.save(checkpoint, file)
        return seed, Trained(file.getvalue(), time.perf_counter() - start)
    except SharedStateError:
        raise  # every later seed would start from what this one left
    except Exception:
        return seed, traceback.format_exc()


@contextmanager
def _able_to_start_loaders(start_method: str | None) -> Iterator[None]:
    """Let a loader start its workers as it would in the caller's process.

    joblib's processes have a start method of their own, which torch cannot use, and Dask's are daemons, which may
    have no children.
    """
    process = multiprocessing.current_process()
    before = multiprocessing.get_start_method(allow_none=True), process.daemon
    multiprocessing.set_start_method(start_method, force=True)
    process.daemon = False
    try:
        yield
    finally:
        multiprocessing.set_start_method(before[0], force=True)
        process.daemon = before[1]
