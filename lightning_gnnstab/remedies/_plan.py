"""Building each remedy: plain seeds first, then their averages and blends, then students of those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from ..callbacks import DistillationCallback
from ..model import ModelAdapter
from ..stability import Average, RecordedPredictions, average
from ..training import Fitted, Variant
from ._stabilization import RemedyKind

Release = nn.Module | RecordedPredictions
Fit = Callable[[Mapping[str, Variant], str], dict[str, list[Fitted]]]
_FIRST_PLAIN_SEED = 500_000  # one that `fit_seeds` or an ensemble has used would rebuild such a release, with no churn
_FIRST_STUDENT_SEED = 1_000_000  # no student starts from the weights that a teacher started from


@dataclass(frozen=True)
class Candidate:
    """``models`` has one for each independent run; the costs are the first one's."""

    name: str
    kind: RemedyKind
    models: list[Any]
    num_models: int
    num_fits: int
    seconds: float


@dataclass(frozen=True)
class Plan:
    """Without a release there are two runs of everything, which share no seed."""

    release: Release | None
    num_seeds: int
    shares: Sequence[float]
    weights: Sequence[float]
    max_models: int | None
    distillation: Mapping[str, Any]
    stops_early: bool

    @property
    def _num_runs(self) -> int:
        return 2 if self.release is None else 1

    def callback(self, teacher: Any, weight: float, adapter: ModelAdapter | None) -> DistillationCallback:
        options = {"adapter": adapter, "log_validation": self.stops_early, **self.distillation}
        return DistillationCallback(teacher, weight, **options)

    def candidates(self, fit: Fit, adapter: ModelAdapter) -> list[Candidate]:
        """Plain retraining comes first."""
        numbers = range(_FIRST_PLAIN_SEED, _FIRST_PLAIN_SEED + self._num_runs * self.num_seeds)
        seeds = fit({"seeds": Variant(numbers)}, "Seeds")["seeds"]
        runs = [seeds[run :: self._num_runs] for run in range(self._num_runs)]
        sizes = sorted({1, (self.num_seeds + 1) // 2, self.num_seeds})
        averages = [_average_of([run[:size] for run in runs], adapter) for size in sizes]
        blends = []
        if self.release is None:
            teachers = {f"the {averages[-1].name}": averages[-1]}
        else:
            teachers = {"the release": Candidate("release", "plain", [self.release], 1, 0, 0.0)}
        if isinstance(self.release, nn.Module):
            blends = [_blend_of(self.release, share, runs[0], adapter) for share in self.shares]
            teachers |= {f"the {blend.name}": blend for blend in blends}
        found = [*averages, *blends, *self._students(teachers, fit, adapter)]
        return [each for each in found if self.max_models is None or each.num_models <= self.max_models]

    def _students(self, teachers: dict[str, Candidate], fit: Fit, adapter: ModelAdapter) -> list[Candidate]:
        lessons = {
            f"student of {name}, weight {weight:g}": (teacher, weight)
            for name, teacher in teachers.items()
            for weight in self.weights
        }
        monitor = "val/distillation" if self.stops_early else None
        variants = {
            _folder(name, run): Variant([_FIRST_STUDENT_SEED + run], [self.callback(model, weight, adapter)], monitor)
            for name, (teacher, weight) in lessons.items()
            for run, model in enumerate(teacher.models)
        }
        fitted, students = fit(variants, "Students"), []
        for name, (teacher, _) in lessons.items():
            runs = [fitted[_folder(name, run)][0] for run in range(self._num_runs)]
            costs = teacher.num_fits + 1, teacher.seconds + runs[0].seconds
            students.append(Candidate(name, "student", [run.model for run in runs], 1, *costs))
        return students


def _folder(name: str, run: int) -> str:
    return f"{name.replace(',', '').replace(' ', '_')}_run_{run}"


def _average_of(runs: list[list[Fitted]], adapter: ModelAdapter) -> Candidate:
    size, seconds = len(runs[0]), sum(each.seconds for each in runs[0])
    if size == 1:
        return Candidate("plain retraining", "plain", [run[0].model for run in runs], 1, 1, seconds)
    models = [average([each.model for each in run], adapter=adapter) for run in runs]
    return Candidate(f"average of {size}", "average", models, size, size, seconds)


def _blend_of(release: nn.Module, share: float, seeds: list[Fitted], adapter: ModelAdapter) -> Candidate:
    size = len(seeds)
    blend = average([release, *(each.model for each in seeds)], [share, *[(1 - share) / size] * size], adapter)
    num_models = size + (len(release.models) if isinstance(release, Average) else 1)
    return Candidate(f"{share:g} blend", "blend", [blend], num_models, size, sum(each.seconds for each in seeds))
