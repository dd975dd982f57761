"""The callback that adds a teacher's term to each training step."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from ..._checks import check_count, check_share, warn_ignored
from ..._files import check_version, expanded
from ...model import ModelAdapter, adapter_for, method_replaced, or_default
from ...numerics import derive
from ...stability import RecordedPredictions, adapter_after, average
from ...training import call_with_arity, models_in
from .._ranks import check_strategy, gathered
from ._dropped_edges import with_dropped_edges
from ._labels import settled
from ._objective import Objective
from ._student import Student
from ._teachers import GivenTeacher, ModelTeacher, RecordedTeacher, teacher_for
from ._unlabelled import UnlabelledBatches

_VERSION = 1
_LOG_KEY = "train/distillation"


class DistillationCallback(Callback):
    """Trains an unchanged LightningModule to agree with a teacher, so that fewer predictions change.

    A step's loss becomes ``(task loss + weight * distillation) / (1 + weight)``. For classes and binary labels,
    distillation is ``T² * KL(teacher ‖ student)`` at the temperature T; for regression and for a ranking's scores it is
    the squared difference. It is the mean over all rows of the output, labelled or not, and then over the inputs: the
    batch, each copy of it, and the unlabelled batch. Each epoch's mean is logged as ``train/distillation``.

    No validation or test label is read. On a transductive graph, validation and test nodes are among the inputs.

    Args:
        teacher: A module; an ensemble or a list of modules, for their average; the path of a checkpoint of the
            trained module's class; or what ``record_predictions`` kept, and then new items are skipped. It runs in
            evaluation mode, is never changed, and is not part of the student's checkpoints.
        weight: Of the distillation term, or a function from the epoch's number to it. At 0 training is untouched.
        temperature: Above 1, it softens both models' probabilities.
        correct_weight: Training rows that the teacher gets right count ``1 + correct_weight`` times
            (positive-congruent training, Yan et al. 2021). Regression needs the adapter's ``tolerance`` for it.
        drop_edges: Also agree on copies of each batch that lack this share of the edges.
        num_copies: How many such copies a step makes. Each costs a pass of both models.
        unlabelled: A loader, a data set or a graph of further inputs to agree on. Each step takes its next batch.
        adapter: How to call the student, and what its output means. It serves the teacher too.
        teacher_adapter: For a teacher with another ``forward``, ``output`` or ``output_index``.
        seed: Decides the dropped edges, the order of ``unlabelled``, and dropout on those inputs.
        cache_bytes: Host memory for the teacher's answers, which are computed once for an unchanged input.

    Example:
        >>> from torch_geometric.nn import GCN
        >>> deployed = GCN(4, 8, num_layers=2, out_channels=3)
        >>> trainer = Trainer(callbacks=[DistillationCallback(deployed, weight=4.0)], logger=False)
    """

    def __init__(
        self,
        teacher: GivenTeacher | Sequence[nn.Module],
        weight: float | Callable[[int], float] = 4.0,
        *,
        temperature: float = 1.0,
        correct_weight: float = 0.0,
        drop_edges: float = 0.0,
        num_copies: int = 1,
        unlabelled: Any = None,
        adapter: ModelAdapter | None = None,
        teacher_adapter: ModelAdapter | None = None,
        seed: int = 0,
        cache_bytes: int = 2**29,
    ) -> None:
        if not callable(weight):
            _check_amount("`weight`", weight)
        _check_amount("`correct_weight`", correct_weight)
        _check_amount("`temperature`", temperature, allow_zero=False)
        check_share("drop_edges", drop_edges, allow_zero=True)
        check_count("num_copies", num_copies)
        check_count("seed", seed, 0)
        check_count("cache_bytes", cache_bytes, 0)
        if num_copies != 1 and not drop_edges:
            warn_ignored("num_copies", "it needs `drop_edges`")
        self.adapter, self.teacher_adapter = or_default(adapter), teacher_adapter and or_default(teacher_adapter)
        self.teacher = _read_teacher(teacher, teacher_adapter or adapter)
        if isinstance(self.teacher, RecordedPredictions):
            if drop_edges:
                raise ValueError("`drop_edges` needs a teacher that can be run, and recorded predictions cannot.")
            if teacher_adapter is not None:
                warn_ignored("teacher_adapter", "recorded predictions know their own scale")
        self.weight, self.temperature, self.correct_weight = weight, temperature, correct_weight
        self.drop_edges, self.num_copies, self.unlabelled = drop_edges, num_copies, unlabelled
        self.seed, self.cache_bytes = seed, cache_bytes
        self._place = {"lap": 0, "position": 0}
        self._run: _Run | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        check_strategy(trainer, "DistillationCallback")
        for model in models_in(pl_module):
            _check_student(model)
        self._place = {"lap": 0, "position": 0}  # a checkpoint is loaded after this

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run = _Run(self, trainer, models_in(pl_module), self._place)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        assert self._run is not None
        weight = self.weight(trainer.current_epoch) if callable(self.weight) else self.weight
        _check_amount(f"`weight` in epoch {trainer.current_epoch}", weight)
        self._run.begin_batch(float(weight), batch_idx)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert self._run is not None
        self._run.end_batch()
        if self._run.unlabelled is not None:
            self._place = {"lap": self._run.unlabelled.lap, "position": self._run.unlabelled.position}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._run is not None and (mean := self._run.end_epoch()) is not None:
            pl_module.log(_LOG_KEY, mean, sync_dist=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._run is not None:
            self._run.end_batch()
        self._run = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        return {"version": _VERSION, "unlabelled": self._place}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, _VERSION, "DistillationCallback's state in this checkpoint")
        self._place = state_dict["unlabelled"]


class _Run:
    """One fit. From the start of a batch to its end, each student's ``training_step`` goes through ``_step``."""

    def __init__(
        self, options: DistillationCallback, trainer: Trainer, models: list[nn.Module], place: Mapping[str, int]
    ) -> None:
        self._options, self._trainer = options, trainer
        self._objective = Objective(options.temperature, options.correct_weight)
        self._teacher: RecordedTeacher | ModelTeacher = teacher_for(
            options.teacher, models, options.adapter, options.teacher_adapter, options.cache_bytes
        )
        adapters = [adapter_for(model, options.adapter) for model in models]
        if isinstance(options.teacher, RecordedPredictions):
            adapters = [adapter_after(options.teacher, adapter) for adapter in adapters]
        self._students = list(map(Student, models, adapters))
        self._settled: set[Student] = set()
        self.unlabelled = (
            None if options.unlabelled is None else UnlabelledBatches(options.unlabelled, options.seed, **place)
        )
        self._replacements = ExitStack()
        self._weight, self._seed, self._unlabelled_batch = 0.0, 0, None
        self._terms: list[Tensor] = []
        self._was_active = self._has_matched = self._has_warned = False

    def begin_batch(self, weight: float, batch_idx: int) -> None:
        self.end_batch()
        if not weight:
            return
        trainer, self._weight, self._was_active = self._trainer, weight, True
        self._seed = derive(self._options.seed, trainer.current_epoch, batch_idx, trainer.global_rank)
        self._teacher.next_batch()
        self._unlabelled_batch = None if self.unlabelled is None else self.unlabelled.next(trainer)
        for number, student in enumerate(self._students):
            self._replacements.enter_context(
                method_replaced(student.model, "training_step", partial(self._step, number))
            )

    def end_batch(self) -> None:
        self._replacements.close()
        self._unlabelled_batch = None

    def end_epoch(self) -> Tensor | None:
        """The mean term, if this epoch had a weight."""
        self.end_batch()
        terms, was_active, self._terms, self._was_active = self._terms, self._was_active, [], False
        if not was_active:
            return None
        if not self._has_warned and not any(gathered(self._trainer, self._has_matched)):
            warnings.warn(
                "Nothing was distilled in a whole epoch: no training step had a loss and an item that the teacher "
                "knows. Recorded predictions must be those of the items that are trained on.",
                stacklevel=2,
            )
        self._has_warned = True
        return torch.stack(terms).mean() if terms else torch.zeros((), device=self._trainer.lightning_module.device)

    def _step(self, number: int, training_step: Callable[..., Any], batch: Any, *rest: Any) -> Any:
        result, output = self._students[number].step(partial(call_with_arity, training_step, batch, *rest), batch)
        loss = result.get("loss") if isinstance(result, Mapping) else result
        if not isinstance(loss, Tensor):  # a skipped step, or a mistake that Lightning reports
            return result
        term = self._term(number, *output())
        self._terms.append(term.detach())
        loss = (loss + self._weight * term) / (1 + self._weight)
        return {**result, "loss": loss} if isinstance(result, Mapping) else loss

    def _term(self, number: int, batch: Any, raw: Tensor) -> Tensor:
        options, student = self._options, self._students[number]
        if student not in self._settled:
            self._settle(student, batch, raw)
        lesson = partial(self._teacher.lesson, adapter=student.adapter)
        lessons = [lesson(batch, raw, labels=bool(options.correct_weight), recurs=True)]
        further = [] if self._unlabelled_batch is None else [(self._unlabelled_batch, True)]
        if options.drop_edges:
            seeds = [derive(self._seed, "edges", copy) for copy in range(options.num_copies)]
            further += [(copy, False) for copy in with_dropped_edges(batch, student.adapter, options.drop_edges, seeds)]
        for place, (inputs, recurs) in enumerate(further):
            raw = student.output_on(inputs, derive(self._seed, "dropout", number, place))
            lessons.append(lesson(inputs, raw, labels=False, recurs=recurs))
        self._has_matched |= any(len(each.goals) for each in lessons)
        terms = [self._objective.of(each, student.adapter) for each in lessons]
        return terms[0] if len(terms) == 1 else torch.stack(terms).mean()

    def _settle(self, student: Student, batch: Any, raw: Tensor) -> None:
        if not raw.requires_grad:
            raise ValueError(
                f"The output of {type(student.model).__name__} has no gradient, so it cannot learn from the teacher. "
                "Name the trained output with `adapter=ModelAdapter(forward=lambda module, data: ...)`."
            )
        student.adapter = settled(student.adapter, batch, raw.detach())
        self._objective.check(student.adapter)
        self._settled.add(student)


def _check_amount(what: str, value: Any, *, allow_zero: bool = True) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value < math.inf or (value == 0 and not allow_zero):
        raise ValueError(f"{what} must be a finite number {'of at least' if allow_zero else 'above'} 0; got {value!r}.")


def _read_teacher(teacher: Any, adapter: ModelAdapter | None) -> GivenTeacher:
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


def _check_student(model: Any) -> None:
    name = type(model).__name__
    if not getattr(model, "automatic_optimization", True):
        raise NotImplementedError(
            f"DistillationCallback cannot add to the loss under manual optimisation (`automatic_optimization = False` "
            f"in {name}), where the step calls backward itself. Return the loss, and let Lightning optimise."
        )
    if hasattr(model, "training_step") and "dataloader_iter" in inspect.signature(model.training_step).parameters:
        raise NotImplementedError(
            "DistillationCallback cannot see the batches of a step that takes `dataloader_iter`. Let the step take "
            "`batch`."
        )
