"""The three sources of chance in a training run, each with a seed of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from ..._checks import check_choice, warn
from ...model import has_lazy_weights
from ...numerics import derive, forked_rng

SOURCES = ("init", "train", "data")


def read_vary(vary: str | Sequence[str]) -> tuple[str, ...]:
    varied = (vary,) if isinstance(vary, str) else tuple(vary)
    for source in varied:
        check_choice("vary", source, SOURCES)
    return varied


def warn_if_identical(first: nn.Module, second: nn.Module) -> None:
    trained = [[p for p in member.parameters() if p.requires_grad] for member in (first, second)]
    if trained[0] and not has_lazy_weights(first) and all(map(torch.equal, *trained)):
        warn(
            "The members start from identical weights, so their initialisation is not being varied. Does `factory` "
            "set a seed or copy one model, or does a hook after `setup` reset the weights?"
        )


@dataclass(frozen=True)
class RandomStreams:
    """Seeds are derived from where training stands, so a resumed run needs no generator state."""

    init: int
    train: int
    data: int

    @classmethod
    def of(cls, member: int, vary: Sequence[str], seed: int, train_seed: int | None = None) -> "RandomStreams":
        """A source that is not varied gets the seed that member 0 has."""
        bases = {"init": seed, "train": seed if train_seed is None else train_seed, "data": seed}
        return cls(**{source: derive(bases[source], source, member if source in vary else 0) for source in SOURCES})

    def build(self, factory: Callable[[], nn.Module]) -> nn.Module:
        if isinstance(factory, nn.Module) or not callable(factory):
            raise TypeError(
                f"`factory` must build a new module on each call, like a class or `lambda: MyGNN(64)`; got a "
                f"{type(factory).__name__}. For trained modules use `EnsembleModule.from_members`."
            )
        with forked_rng(torch.device("cpu"), self.init):
            module = factory()
        if not isinstance(module, nn.Module):
            raise TypeError(f"`factory` must return a module; it returned a {type(module).__name__}.")
        return module

    def during(self, hook: str, *position: int) -> int:
        """The seed for one call of a hook."""
        return derive(self.train, hook, *position)
