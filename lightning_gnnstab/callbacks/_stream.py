"""Sums over the batches of one loader, and over all ranks."""

from collections.abc import Callable, Sequence

import torch
from lightning.pytorch import Trainer

from ..measures import Sums
from ..predictions import MIXED_LABELS, Lineup
from ..training import gathered

_BATCHES_PER_TALLY, _VALUES_PER_TALLY = 16, 2**20
_HOST = torch.device("cpu")


def _added(parts: Sequence[Sums]) -> Sums:
    parts = [part for part in parts if part]
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ValueError(MIXED_LABELS)
    return {name: torch.stack([each[name] for each in parts]).sum(0) for part in parts[:1] for name in part}


class Stream:
    """A tally costs nearly as much as a small model's batch, so several batches are counted together.

    A ranking's lists are known only at the end, since a query may come back in any batch. Until then the items that
    some model would list are kept.
    """

    def __init__(self, tally: Callable[[Lineup], Sums]) -> None:
        self._tally = tally
        self._pending: list[Lineup] = []
        self._sums: Sums = {}
        self._num_values = self._num_unlisted = 0

    def add(self, lineup: Lineup) -> None:
        self._pending.append(lineup)
        self._num_values += sum(side.numel() for side in lineup.values)
        if len(self._pending) >= _BATCHES_PER_TALLY or self._num_values >= _VALUES_PER_TALLY:
            self._reduce()

    def _reduce(self) -> None:
        lineup = self._pending[0].followed_by(self._pending[1:])
        if lineup.task(0).has_queries:
            decided = torch.cat([lineup.answers(side).decided for side in range(len(lineup.values))])
            kept = (decided != 0).any(0).nonzero().flatten()
            self._num_unlisted += len(lineup.rows) - len(kept)
        else:
            self._sums, kept = _added([self._sums, self._tally(lineup)]), lineup.rows.new_zeros(0)
        self._pending, self._num_values = [lineup.among(kept)], 0

    def total(self, trainer: Trainer, blank: Callable[[], Lineup]) -> tuple[Lineup, Sums]:
        """The sums, with a lineup that tells the task. ``blank`` makes one, in case no batch has told it."""
        if self._pending:
            self._reduce()
        own = [each.to(_HOST) for each in self._pending], {name: value.cpu() for name, value in self._sums.items()}
        lineups, sums, unlisted = zip(*gathered(trainer, (*own, self._num_unlisted)), strict=True)
        first, *others = [each for kept in lineups for each in kept] or [blank()]
        if len(tasks := sorted({each.task(0).name for each in (first, *others)})) > 1:
            raise ValueError(f"The ranks' labels suggest different tasks, {tasks}. Set `ModelAdapter(task=...)`.")
        total = _added(sums) or self._tally(first.followed_by(others))
        return first, total | {"items": total["items"] + sum(unlisted)}
