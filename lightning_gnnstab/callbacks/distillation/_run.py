"""One fit with a teacher."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from ..._checks import warn
from ..._shortcuts import shortcuts_allowed
from ...data import Loaders, Located
from ...model import State, method_replaced, task_of
from ...numerics import derive
from ...predictions import Predictor, leading_adapter
from ...training import call_with_arity, gathered
from ._dropped_edges import with_dropped_edges
from ._labels import chosen_rows, settled
from ._objective import Objective
from ._scale import Scale
from ._settings import Settings
from ._student import Student
from ._teachers import Question, RecordedTeacher, teacher_for
from ._unlabelled import UnlabelledBatches


class Run:
    """From the start of a batch to its end, each student's ``training_step`` goes through ``_step``."""

    def __init__(self, options: Settings, trainer: Trainer, models: list[nn.Module], place: Mapping[str, int]) -> None:
        self._options, self._trainer = options, trainer
        self._objective = Objective(options.temperature, options.correct_weight)
        students = Predictor.of(models, "module", options.adapter)
        teacher = students.other(options.teacher, "teacher", options.teacher_adapter)
        self._teacher = teacher_for(teacher, students, options.cache_bytes)
        self._students = [Student(own.model, leading_adapter(own, [students, teacher])) for own in students.sources]
        self._settled: set[Student] = set()
        self.unlabelled = (
            None if options.unlabelled is None else UnlabelledBatches(options.unlabelled, options.seed, **place)
        )
        self._replacements, self._samplers = ExitStack(), dict[int, Any]()
        self._located: Located | None = None
        self._weight, self._seed, self._unlabelled_batch = 0.0, 0, None
        self._terms: list[Tensor] = []
        self._validated: list[tuple[Tensor, int]] = []
        self._was_active = self._has_matched = self._has_warned = False

    def begin_epoch(self) -> None:
        self._teacher.next_epoch()
        self.close()
        if isinstance(self._teacher, RecordedTeacher):
            self._located = Located(Loaders(self._trainer), self._samplers)

    def close(self) -> None:
        self.end_batch()
        if self._located is not None:
            self._located.close()
        self._located = None

    def begin_batch(self, weight: float, batch: Any, batch_idx: int) -> None:
        self.end_batch()
        if self._located is not None and any(self._located.samplers):
            self._located.split(batch, batch_idx, 0)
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
        self.close()
        terms, was_active, self._terms, self._was_active = self._terms, self._was_active, [], False
        if not was_active:
            return None
        if not self._has_warned and not any(gathered(self._trainer, self._has_matched)):
            warn(
                "Nothing was distilled in a whole epoch: no training step had a loss and an item that the teacher "
                "knows. Recorded predictions must be those of the items that are trained on."
            )
        if not self._has_warned:
            self._teacher.end_first_epoch()
        self._has_warned = True
        return torch.stack(terms).mean() if terms else torch.zeros((), device=self._trainer.lightning_module.device)

    @torch.inference_mode(False)  # training will use the answers that are kept
    @torch.no_grad()
    def validate(self, batch: Any) -> None:
        """Add a validation batch to the sum. No label is read, and nothing of the students changes."""
        self._teacher.next_batch()
        for student in self._students:
            scale = student.watch.scale
            raw = student.evaluated(batch)
            adapter = student.adapter if student in self._settled else settled(student.adapter, batch, raw)
            lesson = self._teacher.lesson(Question(batch, raw, adapter, scale))
            each = task_of(adapter).mismatch(lesson.outputs, lesson.goals, self._options.temperature)
            self._validated.append((each.sum(), each.numel()))

    def end_validation(self) -> float | None:
        """The mean over the rows of all ranks, if the teacher knew any."""
        own, self._validated = self._validated, []
        totals = gathered(self._trainer, (sum(float(total) for total, _ in own), sum(count for _, count in own)))
        count = sum(count for _, count in totals)
        return sum(total for total, _ in totals) / count if count else None

    def _step(self, number: int, training_step: Callable[..., Any], batch: Any, *rest: Any) -> Any:
        result, output = self._students[number].step(partial(call_with_arity, training_step, batch, *rest), batch)
        loss = result.get("loss") if isinstance(result, Mapping) else result
        if not isinstance(loss, Tensor):  # a skipped step, or a mistake that Lightning reports
            return result
        term = self._term(number, *output(loss))
        self._terms.append(term.detach())
        loss = (loss + self._weight * term) / (1 + self._weight)
        return {**result, "loss": loss} if isinstance(result, Mapping) else loss

    def _term(self, number: int, batch: Any, raw: Tensor) -> Tensor:
        options, student = self._options, self._students[number]
        if student not in self._settled:
            self._settle(student, batch, raw)
        student.watch.update(
            partial(self._scale_of, student, batch), anyway=student.is_checking or not shortcuts_allowed()
        )
        ask, rows = (
            partial(Question, adapter=student.adapter, scale=student.watch.scale),
            chosen_rows(options.rows, student.adapter, batch, len(raw)),
        )
        questions = [ask(batch, raw, rows=rows, needs_labels=bool(options.correct_weight), is_of_step=True)]
        further = [] if self._unlabelled_batch is None else [(self._unlabelled_batch, True)]
        if options.drop_edges:
            seeds = [derive(self._seed, "edges", copy) for copy in range(options.num_copies)]
            copies = with_dropped_edges(batch, student.model, student.adapter, options.drop_edges, seeds)
            further += [(copy, False) for copy in copies]
        for place, (inputs, is_unlabelled) in enumerate(further):
            raw = student.output_on(inputs, derive(self._seed, "dropout", number, place))
            rows = None if is_unlabelled else chosen_rows(options.rows, student.adapter, inputs, len(raw))
            questions.append(ask(inputs, raw, rows=rows, recurs=is_unlabelled))
        lessons = list(map(self._teacher.lesson, questions))
        self._has_matched |= any(len(each.goals) for each in lessons)
        terms = [self._objective.of(each, student.adapter) for each in lessons]
        return terms[0] if len(terms) == 1 else torch.stack(terms).mean()

    def _scale_of(self, student: Student, batch: Any) -> Scale:
        """Where no line leads from one scale to the other, the teacher must answer on its own training scale."""
        with State.of(student.model).copied().in_place():
            scale, described = Scale.of(student.model, student.adapter, batch), self._options.teacher_adapter
        is_described = described is not None and (described.forward is not None or described.output == "probs")
        if not scale.classes or (
            not is_described and (scale.line or self._teacher.use_training_scale(batch, student.adapter))
        ):
            return scale
        if not student.watch.scale.classes and not task_of(student.adapter).has_classes:
            why = (
                "`teacher_adapter` has a `forward`"
                if is_described
                else "no slope and offset lead from one to the other"
            )
            warn(
                f"The output of {type(student.model).__name__} has another scale in training than in evaluation, and "
                f"{why}. The teacher's answers are taken as they are, so they must be on the training scale."
            )
        return Scale(scale.classes)

    def _settle(self, student: Student, batch: Any, raw: Tensor) -> None:
        if not raw.requires_grad:
            raise ValueError(
                f"The output of {type(student.model).__name__} has no gradient, so it cannot learn from the teacher. "
                "Name the trained output with `adapter=ModelAdapter(forward=lambda module, data: ...)`."
            )
        student.adapter = settled(student.adapter, batch, raw.detach())
        self._objective.check(student.adapter)
        self._settled.add(student)
