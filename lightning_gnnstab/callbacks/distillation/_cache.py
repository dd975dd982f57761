"""A teacher's answers, kept by the content of the input."""

from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor

from ..._checks import warn
from ..._compat import collated_slices_of
from ..._shortcuts import SpotChecks, shortcuts_allowed
from ...identity import digest_of_batch, digests_of_graphs
from ...model import ModelAdapter, locate

_ENTRY_BYTES = 700  # a key, a view and their place in a dict
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 5e-2
_FIRST_CHECK = 8


class AnswerCache:
    """Collated graphs are kept one by one, so that a shuffled loader finds them again; anything else as a whole.

    When it is full it takes no more. Dropping the oldest would make every look-up of a large epoch miss.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._by_graph, self._is_verified = max_bytes, True, False
        self._checks = SpotChecks(_FIRST_CHECK)
        self.clear()

    def clear(self) -> None:
        self._answers: dict[bytes, Tensor] = {}
        self._first_batches: set[int] = set()
        self.bytes = 0

    def get(self, batch: Any, names: Container[str] | None, adapter: ModelAdapter, ask: Callable[[], Tensor]) -> Tensor:
        """What ``ask`` returns for this batch, of which it reads the attributes ``names``."""
        if not self._max_bytes or not shortcuts_allowed():
            return ask()
        keys = self._keys(batch, names)
        kept = [self._answers.get(key) for key in keys]
        found = [each for each in kept if each is not None]
        if not keys or len(found) < len(keys):
            answers = ask()
            self._keep(keys, batch, names, adapter, answers)
            return answers
        answers = found[0] if len(found) == 1 else torch.cat(found)
        is_regrouped = len(keys) > 1 and hash(tuple(keys)) not in self._first_batches
        if not self._checks.is_due() and (self._is_verified or not is_regrouped):  # batch mates must not matter
            return answers
        return self._checked(answers, ask, is_regrouped)

    def _checked(self, answers: Tensor, ask: Callable[[], Tensor], is_regrouped: bool) -> Tensor:
        """Fresh answers. If kept ones differ, none is kept any more; or, where batch mates are new, none by graph."""
        fresh, is_first = ask(), is_regrouped and not self._is_verified
        self._is_verified |= is_regrouped
        if not _agree(fresh, answers, _TOLERANCE):
            self._max_bytes, self._by_graph = self._max_bytes * is_first, False
            self.clear()
            if not is_first and not _agree(fresh, answers, _HALF_TOLERANCE):
                warn(
                    "The teacher no longer gives the answers that were kept, though nothing that can be seen of it or "
                    "of the batch has changed. The last steps may have had old answers, and it is now asked at every "
                    "step. Pass `cache_bytes=0` for that from the start."
                )
        return fresh

    def _keys(self, batch: Any, names: Container[str] | None) -> list[bytes]:
        is_collated = self._by_graph and getattr(batch, "num_graphs", 1) > 1
        if is_collated and (digests := digests_of_graphs(batch, names)):
            return digests
        return [digest] if (digest := digest_of_batch(batch, names)) else []

    def _keep(
        self, keys: list[bytes], batch: Any, names: Container[str] | None, adapter: ModelAdapter, answers: Tensor
    ) -> None:
        counts = _rows_of_graphs(batch, adapter, len(answers)) if len(keys) > 1 else [len(answers)]
        if counts is None:
            self._by_graph = False
            keys, counts = self._keys(batch, names), [len(answers)]
        if not keys or self.bytes + answers.nbytes + _ENTRY_BYTES * len(keys) > self._max_bytes:
            return
        for key, own in zip(keys, answers.cpu().split(counts), strict=True):
            if key not in self._answers:
                self._answers[key] = own.clone()
                self.bytes += own.nbytes + _ENTRY_BYTES
        if not self._is_verified:
            self._first_batches.add(hash(tuple(keys)))


def _rows_of_graphs(batch: Any, adapter: ModelAdapter, rows: int) -> list[int] | None:
    level, store = locate(batch, rows, adapter.level, adapter.target)
    if level == "graph":
        return [1] * rows
    links = "edge_label_index" if "edge_label_index" in store else "edge_index"
    starts = store["ptr"] if level == "node" else collated_slices_of(store).get(links)
    return starts.diff().tolist() if starts is not None and int(starts[-1]) == rows else None


def _agree(fresh: Tensor, kept: Tensor, tolerance: float) -> bool:
    """Within rounding. A teacher in half precision may not, and is then merely asked at every step."""
    return fresh.shape == kept.shape and torch.allclose(fresh.cpu(), kept, tolerance, tolerance)
