"""What the callbacks that compare models share: each batch becomes a lineup, and each loader's lineups sums."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from .._checks import warn
from ..data import Loaders, Stage
from ..measures import Sums
from ..model import QueryNumbers, Rows, decision_of, task_of
from ..predictions import (
    Finder,
    FirstServings,
    Lineup,
    Meeting,
    Predictor,
    Raw,
    Reader,
    Relabelling,
    Run,
    Source,
    Stacker,
)
from ..release import noise_in
from ..training import gathered, models_in
from ._base import EvaluationCallback
from ._ranks import without_padding
from ._sampling import draws, sampling_noise
from ._stepped import SteppedMemories
from ._stream import Stream


@dataclass
class Pass:
    """One loader in one evaluation."""

    meeting: Meeting
    queries: QueryNumbers
    stream: Stream
    servings: FirstServings = field(default_factory=FirstServings)
    noise: dict[str, Tensor] | None = None
    """What sampling alone changes, by the keys of churn, once that is measured."""


@dataclass
class _Known:
    """What a run of the Trainer has made or found out. Each loader of each stage may serve another task."""

    sides: list[Predictor]
    stacker: Stacker
    readers: dict[tuple[Stage, int], Reader] = field(default_factory=dict)
    finders: dict[tuple[Stage, int], dict[Source, Finder]] = field(default_factory=partial(defaultdict, dict))


class ComparingCallback(EvaluationCallback):
    _known: _Known | None = None
    _passes: tuple[Pass, ...] = ()
    _memories: SteppedMemories | None = None
    _step_numbers: tuple[int, ...] = ()

    def _others(self, running: Predictor, module: LightningModule) -> list[Predictor]:
        """What the running module is compared with throughout a run."""
        raise NotImplementedError

    def _raw(self, reader: Reader, run: Run, found: Rows, loader: int) -> list[Raw]:
        """The sides of the batch's lineup."""
        raise NotImplementedError

    def _sizes(self) -> list[int]:
        """How many models each of those has."""
        raise NotImplementedError

    def _tally(self, lineup: Lineup) -> Sums:
        raise NotImplementedError

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._known = self._memories = None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._known, self._passes, self._memories = None, (), None

    def _start(self, trainer: Trainer, module: LightningModule, stage: Stage, step: Callable[..., Any]) -> None:
        super()._start(trainer, module, stage, step)
        self._memories = self._memories or SteppedMemories(trainer, models_in(module))
        self._memories.begin_pass(stage)

    def _leave_loaders(self) -> None:
        super()._leave_loaders()
        if self._memories is not None:
            self._memories.end_pass()

    def _before_step(self, batch_idx: int, dataloader_idx: int) -> None:
        assert self._memories is not None
        self._step_numbers = (batch_idx, dataloader_idx) if len(self._loaders) > 1 else (batch_idx,)
        self._memories.before_step(next(iter(self._parts_before_step.values())))

    def _after_step(self, module: LightningModule, batch: Any) -> None:
        assert self._memories is not None
        self._prepare(module)
        adapter = self._state.sides[0].sources[0].adapter
        self._memories.after_step(adapter, (batch, *self._step_numbers))
        if self._memories.has_state and Loaders(module.trainer).are_combined:
            raise NotImplementedError(
                f"{type(self).__name__} cannot follow a model with state through a step that takes the batches of a "
                "CombinedLoader together. Use the mode 'sequential'."
            )

    def _prepare(self, module: LightningModule) -> None:
        """Not in ``setup``, before which a module may lack its layers."""
        if self._known is None:
            running = Predictor.of(module, "module", self.adapter)
            others = [side.placed(module.device) for side in self._others(running, module)]
            self._known = _Known([running, *others], Stacker(running.runner))

    @property
    def _state(self) -> _Known:
        assert self._known is not None
        return self._known

    def _reader(self, loader: int) -> Reader:
        if (self._stage, loader) not in self._state.readers:
            self._state.readers[self._stage, loader] = Reader(self._state.sides, self._stage)
        return self._state.readers[self._stage, loader]

    def _new_pass(self, trainer: Trainer, loader: int) -> Pass:
        meeting = Meeting(self._state.finders[self._stage, loader])
        return Pass(meeting, QueryNumbers(trainer.global_rank, trainer.world_size), Stream(self._tally))

    def _line_up(self, batch: Any, loader: int, within: Pass) -> Lineup | None:
        """``None`` for a batch whose labels are all missing, and which therefore does not tell the task."""
        assert self._memories is not None
        reader, run = self._reader(loader), Run(batch, self._device, self._state.stacker, self._memories, recurs=True)
        found = within.servings.of(without_padding(run.batch, reader.rows(run), self._num_real))
        if found.adapter.task is None:
            return None
        queries = None if found.queries is None else within.queries.of(found.queries, found.queries_are_shared)
        return within.meeting.line_up(found, self._raw(reader, run, found, loader), queries)

    def _dry_run(self, module: LightningModule, batch: Any, loader: int) -> None:
        self._prepare(module)
        if (lineup := self._line_up(batch, loader, self._new_pass(module.trainer, loader))) is not None:
            lineup.task(0)

    def _begin(self, trainer: Trainer, module: LightningModule) -> None:
        self._passes = ()

    def _pass(self, module: LightningModule, loader: int) -> Pass:
        if not self._passes:  # after the first step, which creates any lazy weights
            self._prepare(module)
            for side in self._state.sides:
                side.follow()
            self._passes = tuple(self._new_pass(module.trainer, each) for each in range(len(self._loaders)))
        return self._passes[loader]

    def _batch(self, module: LightningModule, batch: Any, loader: int) -> None:
        within = self._pass(module, loader)
        if (lineup := self._line_up(batch, loader, within)) is not None:
            within.stream.add(lineup)
        if within.noise is None:  # not at the end, when weight averaging has swapped its weights out
            within.noise = self._noise(module.trainer, loader)

    def _wants_noise(self) -> bool:
        return True

    def _noise(self, trainer: Trainer, loader: int) -> dict[str, Tensor]:
        """The running model's if its loader draws, and else a record's."""
        assert self._located is not None
        running, *others = self._state.sides
        records = [source for side in others for source in side.sources if source.is_recorded]
        if self._wants_noise() and draws(self._located.samplers[loader]):
            adapter, where = self._reader(loader).adapter, (self._loaders[loader], loader, self._stage)
            return sampling_noise(
                trainer, running, adapter, *where, whole=bool(records) or task_of(adapter).has_queries
            )
        return next((noise_in(each) for each in records if each.model.second_draw is not None), {})

    def _sampling(self, module: LightningModule, loader: int) -> dict[str, Tensor]:
        """The same on every rank, also on one that had no batch."""
        return next(filter(None, gathered(module.trainer, self._pass(module, loader).noise)), {})

    def _blank(self, loader: int) -> Lineup:
        adapter, none = self._reader(loader).adapter, torch.zeros(0, dtype=torch.long)
        values = [torch.zeros(size, 0, 3 if task_of(adapter).has_classes else 1) for size in self._sizes()]
        return Lineup(values, [{decision_of(adapter)}] * len(values), none, none, None, None, 1, [])

    def _total(self, module: LightningModule, loader: int) -> tuple[Lineup, Sums, Relabelling | None]:
        """The same on every rank."""
        within = self._pass(module, loader)
        relabelled = next(filter(None, gathered(module.trainer, within.meeting.end())), None)
        if relabelled is not None:
            warn(f"{relabelled.reason}.")
        return *within.stream.total(module.trainer, partial(self._blank, loader)), relabelled
