"""Borrowing the global random generators and giving them back."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch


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


@contextmanager
def forked_rng(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Put the generators that :func:`reseed` seeds back as they were on leaving."""
    restore = rng_restorer(device)
    try:
        if seed is not None:
            reseed(seed, device)
        yield
    finally:
        restore()
