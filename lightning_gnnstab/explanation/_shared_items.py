"""Walking over a data set once, with several models on the very same items."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..data import Stage
from ..graph import on_device
from ..model import ModelAdapter, device_of
from .engine import ForwardPass, forward_pass, forward_passes
from .scores import ScoreOptions


@dataclass(frozen=True)
class SharedItems:
    """One batch of the user's, with the items that the first member's pass chose in it."""

    members: Sequence[nn.Module]
    first: ForwardPass
    ids: Tensor
    adapters: list[ModelAdapter | None]
    """Each member's. What its first batch showed of the output holds for the later ones."""
    chunk_size: int | None

    @contextmanager
    def pass_of(self, member: int) -> Iterator[ForwardPass]:
        """Only the first member's pass is kept, so that memory does not grow with the members."""
        if member == 0:
            yield self.first
            return
        model, level = self.members[member], self.first.level
        data = on_device(self.first.data, device_of(model))
        with forward_pass(model, data, self.adapters[member], level, chunk_size=self.chunk_size) as forward:
            if forward.raw.shape != self.first.raw.shape:
                raise ValueError(
                    f"Member {member} returns shape {list(forward.raw.shape)}, and member 0 "
                    f"{list(self.first.raw.shape)}. The members must answer the same question."
                )
            self.adapters[member] = forward.answer.adapter
            yield forward.at_rows(self.first.index)


def shared_items(
    members: Sequence[nn.Module], data: Any, stage: Stage, limit: int | None, options: ScoreOptions
) -> Generator[SharedItems, None, None]:
    """The data is read once, so a loader that shuffles or samples shows all members the same. Close the iterator."""
    adapters = [options.adapter] * len(members)
    with closing(forward_passes(members[0], data, options.adapter, stage, limit, options.chunk_size)) as passes:
        for forward, ids in passes:
            yield SharedItems(members, forward, ids, adapters, options.chunk_size)
