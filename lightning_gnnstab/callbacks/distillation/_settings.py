"""The options of a ``DistillationCallback``, checked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

from torch import Tensor, nn

from ..._checks import check_count, check_share, warn_ignored
from ..._files import expanded
from ...identity import digest_of_batch
from ...model import ModelAdapter, weights_of
from ...predictions import Checkpoint, RecordedPredictions, opened
from ...stability import average


@dataclass(frozen=True, eq=False)
class Settings:
    teacher: Any
    weight: float | Callable[[int], float]
    temperature: float
    correct_weight: float
    drop_edges: float
    num_copies: int
    unlabelled: Any
    adapter: ModelAdapter
    teacher_adapter: ModelAdapter | None
    seed: int
    cache_bytes: int
    rows: str = "all"

    def __post_init__(self) -> None:
        if not callable(self.weight):
            _check_amount("`weight`", self.weight)
        _check_amount("`correct_weight`", self.correct_weight)
        _check_amount("`temperature`", self.temperature, allow_zero=False)
        check_share("drop_edges", self.drop_edges, allow_zero=True)
        check_count("num_copies", self.num_copies)
        if not isinstance(self.rows, str):
            raise TypeError(f"`rows` must be 'all', 'train' or the name of a mask; got {type(self.rows).__name__}.")
        check_count("seed", self.seed, 0)
        check_count("cache_bytes", self.cache_bytes, 0)
        if self.num_copies != 1 and not self.drop_edges:
            warn_ignored("num_copies", "it needs `drop_edges`")
        if isinstance(self.unlabelled, Iterator):
            raise TypeError("`unlabelled` is read again and again, so it must be a loader or a list, not an iterator.")
        if self.drop_edges and isinstance(_each(self.teacher)[0], RecordedPredictions):
            raise ValueError("`drop_edges` needs a teacher that can be run, and recorded predictions cannot.")

    def weight_in(self, epoch: int) -> float:
        weight = self.weight(epoch) if callable(self.weight) else self.weight
        _check_amount(f"`weight` in epoch {epoch}", weight)
        return float(weight)


def _check_amount(what: str, value: Any, *, allow_zero: bool = True) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value < math.inf or (value == 0 and not allow_zero):
        raise ValueError(f"{what} must be a finite number {'of at least' if allow_zero else 'above'} 0; got {value!r}.")


def _each(teacher: Any) -> list[Any]:
    return teacher if isinstance(teacher, list) else [teacher]


def read_teacher(teacher: Any, adapter: ModelAdapter | None) -> Any:
    """A module, a record or a checkpoint's path, or a list of records or paths."""
    entries = opened(teacher, "teacher", adapter)
    if not entries:
        raise ValueError("`teacher` is empty.")
    if len({isinstance(entry, RecordedPredictions) for entry in entries}) > 1:
        raise ValueError("`teacher` mixes models and recorded predictions. Record all of them, or none.")
    if entries[0] is not teacher and any(isinstance(entry, nn.Module) for entry in entries):
        return average(entries, adapter=adapter)
    entries = [entry.path if isinstance(entry, Checkpoint) else entry for entry in entries]
    return entries if len(entries) > 1 else entries[0]


def digest_of_teacher(teacher: Any) -> str:
    def content(entry: Any) -> Any:
        if isinstance(entry, RecordedPredictions):
            return [entry.outputs, *(own if isinstance(own, Tensor) else list(own) for own in entry.ids)]
        if isinstance(entry, nn.Module):  # on the host, since a device has digests of its own
            return {name: weight.cpu() for name, weight in weights_of(entry).items()}
        return expanded(entry).read_bytes()

    return "".join((digest_of_batch(content(entry)) or b"").hex() for entry in _each(teacher))
