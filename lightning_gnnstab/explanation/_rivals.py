"""The scores that OAR is compared with, each a sampler and a reduction."""

import torch
from torch import Tensor

from ..numerics import derive
from ._engine import Draw, run
from ._sampling import per_unit
from ._subjects import Subjects

ROBUST_SAMPLES, ROBUST_DROP = 50, 0.1


def _mean_confidence(
    subjects: Subjects, inside: bool, drop: float, samples: int, seed: int, drop_isolated: bool
) -> Tensor:
    """Delete each edge inside, or outside, the explanation with probability ``drop``."""

    def sampler(group: Subjects, window: range) -> Draw:
        return Draw((per_unit(group, derive("drop", seed), window) < drop) & (group.explained == inside))

    return run(subjects, sampler, samples, drop_isolated=drop_isolated).confidence.mean(1)


def removal(subjects: Subjects, drop_isolated: bool) -> Tensor:
    return _mean_confidence(subjects, False, 1.0, 1, 0, drop_isolated)


def fidelity(
    subjects: Subjects, plus: bool, drop_isolated: bool, drop: float = 1.0, samples: int = 1, seed: int = 0
) -> Tensor:
    return subjects.confidence - _mean_confidence(subjects, plus, drop, samples, seed, drop_isolated)


def recall_precision(subjects: Subjects, truth_key: str) -> tuple[Tensor, Tensor]:
    truth, count = subjects.truth(truth_key), subjects.units.count
    hits, true = count(subjects.explained & truth), count(truth)
    return hits / true, (hits / count(subjects.explained & subjects.field)).where(true > 0, torch.nan)
