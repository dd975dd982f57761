"""Borrowing the global random generators and giving them back."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch


class _ProcessLock:
    """A re-entrant lock that is free in a forked process, where the thread that held it may not exist."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock, self._depth = RLock(), 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        if self._depth:  # or else it was entered before the fork
            self._depth -= 1
            self._lock.release()


ONE_AT_A_TIME = _ProcessLock()
"""Held by whoever borrows what all threads share: the random generators, torch's switches, or a user's model.

There is one lock for all of these, so there is no order of locks to get wrong. Its holder must not wait for a thread
that calls this package.
"""


def reseed(seed: int, device: torch.device) -> None:
    """Seed Python, NumPy, the CPU and this device. ``torch.manual_seed`` would seed every device."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def rng_restorer(device: torch.device) -> Callable[[], None]:
    """A function that puts the generators that :func:`reseed` seeds back to where they are now."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    accelerator = None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)

    def restore() -> None:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
        if accelerator is not None:
            torch.get_device_module(device).set_rng_state(accelerator, device)

    return restore


def torch_rng_state(device: torch.device) -> list[bytes]:
    """It changes when torch draws on the CPU or on this device."""
    states = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *states)]


def rng_state() -> tuple[object, ...]:
    """It changes when Python, NumPy or torch draws on the CPU."""
    _, keys, place, *_ = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), place, torch.get_rng_state().numpy().tobytes()


@contextmanager
def forked_rng(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Put the generators that :func:`reseed` seeds back as they were on leaving. Other threads wait for their turn."""
    with ONE_AT_A_TIME:
        restore = rng_restorer(device)
        try:
            if seed is not None:
                reseed(seed, device)
            yield
        finally:
            restore()
