"""What the running models answered at the last validation, so that their weights of then need not be asked again."""

from collections.abc import Callable, Hashable

import torch

from .._shortcuts import SpotChecks, shortcuts_allowed
from ..predictions import Raw

_MAX_BYTES, _FIRST_CHECK = 2**26, 8


class EarlierAnswers:
    """A key stands for a batch and for all that decides the answers but the weights; ``None`` for what is unknown."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, Raw] = {}
        self._latest: dict[Hashable, Raw] = {}
        self._bytes, self._checks, self._is_trusted = 0, SpotChecks(_FIRST_CHECK), True

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EarlierAnswers, ()

    def exchange(self, key: Hashable, new: Raw, ask: Callable[[], Raw]) -> Raw:
        """Keep the new answers, and give the earlier ones for the same rows, which ``ask`` computes."""
        if key is None or not self._is_trusted or not shortcuts_allowed():
            return ask()
        self._bytes += sum(raw.nbytes for _, raw in new if raw is not None)
        if self._bytes <= _MAX_BYTES:
            self._latest[key] = new
        if (kept := self._earlier.get(key)) is not None and not self._checks.is_due():
            return kept
        fresh = ask()
        if kept is not None:
            first, second = (torch.cat([raw for _, raw in side if raw is not None]) for side in (kept, fresh))
            self._is_trusted = first.shape == second.shape and torch.allclose(first, second, 1e-3, 1e-3, equal_nan=True)
        return fresh

    def end_validation(self) -> None:
        self._earlier, self._latest, self._bytes = self._latest, {}, 0
