"""How much a sampler's draw alone changes one model's answers, measured beside the Trainer's own pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from .._compat import as_for_step
from ..data import Items, Sampler, Stage
from ..model import ModelAdapter
from ..predictions import Predictor, Recorder, collect
from ..release import noise_in

FEW_SEEDS = 2048


class _OnTheSide(Items):
    def __init__(self, trainer: Trainer, loader: Any, number: int, stage: Stage, limit: int | None) -> None:
        super().__init__(loader, stage)
        self._trainer, self._number, self._limit = trainer, number, limit

    def redrawn(self) -> Iterator[Any]:
        sampler = self._passes.samplers[0]
        assert sampler is not None
        return (as_for_step(self._trainer, batch, self._number) for batch in sampler.on_the_side(self._limit))

    def batches(self, limit: int | None = None) -> Iterator[Any]:
        return self.redrawn()


def sampling_noise(
    trainer: Trainer, running: Predictor, adapter: ModelAdapter, loader: Any, number: int, stage: Stage, *, whole: bool
) -> dict[str, Tensor]:
    """Of the first running model, by the keys of churn. Unless ``whole``, on a sample of the seeds."""
    side = replace(running, sources=[replace(running.sources[0], adapter=adapter)], given=None)
    items = _OnTheSide(trainer, loader, number, stage, None if whole else FEW_SEEDS)
    recorder = Recorder([side], items, with_ids=False, is_kept=True)
    (recording,) = collect(items, recorder, twice=side)
    return noise_in(recording.lead) if recorder.can_be_redrawn else {}


def draws(sampler: Sampler | None) -> bool:
    return sampler is not None and sampler.origin.draws
