"""The options of a ``DistillationCallback``, checked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any

from torch import nn

from ..._checks import check_count, check_share, warn_ignored
from ..._files import expanded
from ...identity import digest_of_batch
from ...model import ModelAdapter, weights_of
from ...stability import RecordedPredictions, average
from ._teachers import GivenTeacher


@dataclass(frozen=True, eq=False)
class Settings:
    teacher: GivenTeacher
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

    def __post_init__(self) -> None:
        if not callable(self.weight):
            _check_amount("`weight`", self.weight)
        _check_amount("`correct_weight`", self.correct_weight)
        _check_amount("`temperature`", self.temperature, allow_zero=False)
        check_share("drop_edges", self.drop_edges, allow_zero=True)
        check_count("num_copies", self.num_copies)
        check_count("seed", self.seed, 0)
        check_count("cache_bytes", self.cache_bytes, 0)
        if self.num_copies != 1 and not self.drop_edges:
            warn_ignored("num_copies", "it needs `drop_edges`")
        if isinstance(self.unlabelled, Iterator):
            raise TypeError("`unlabelled` is read again and again, so it must be a loader or a list, not an iterator.")
        if isinstance(self.teacher, RecordedPredictions):
            if self.drop_edges:
                raise ValueError("`drop_edges` needs a teacher that can be run, and recorded predictions cannot.")
            if self.teacher_adapter is not None:
                warn_ignored("teacher_adapter", "recorded predictions know their own scale")

    def weight_in(self, epoch: int) -> float:
        weight = self.weight(epoch) if callable(self.weight) else self.weight
        _check_amount(f"`weight` in epoch {epoch}", weight)
        return float(weight)


def _check_amount(what: str, value: Any, *, allow_zero: bool = True) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value < math.inf or (value == 0 and not allow_zero):
        raise ValueError(f"{what} must be a finite number {'of at least' if allow_zero else 'above'} 0; got {value!r}.")


def read_teacher(teacher: Any, adapter: ModelAdapter | None) -> GivenTeacher:
    if isinstance(teacher, list | tuple | nn.ModuleList):
        return average(teacher, adapter=adapter)
    if isinstance(teacher, str | PathLike) and not expanded(teacher).is_file():
        raise FileNotFoundError(
            f"`teacher` names {teacher}, which is no checkpoint file. Open recorded predictions with `load_result`."
        )
    if not isinstance(teacher, GivenTeacher):
        raise TypeError(
            "`teacher` must be a module, a list of them, a checkpoint's path or recorded predictions; got "
            f"{type(teacher).__name__}."
        )
    return teacher


def digest_of_teacher(teacher: GivenTeacher) -> str:
    if isinstance(teacher, RecordedPredictions):
        content: Any = [teacher.outputs, *teacher.ids]
    else:
        content = weights_of(teacher) if isinstance(teacher, nn.Module) else expanded(teacher).read_bytes()
    return (digest_of_batch(content) or b"").hex()
