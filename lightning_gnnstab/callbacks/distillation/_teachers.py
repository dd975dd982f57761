"""What a student should answer on a batch: from models that are run, or from recorded predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from ..._checks import warn
from ...graph import ROOT
from ...measures import differ
from ...model import ModelAdapter, Rows, attributes_read, device_of, locate, task_of
from ...predictions import Alignment, Meeting, Outputs, Predictor, Source, copy_of
from ._cache import AnswerCache
from ._labels import graph_of, has_seeds, rows_with_training_labels, training_labels
from ._scale import Scale, isolated_output, output_of, scaling_classes
from ._teacher_memory import TeacherMemory
from ._teacher_state import TeacherState

_IF_GROWN = (
    "If the graph has grown since the teacher was trained, pass its `record_predictions` on its own graph as the "
    "teacher: new items are then skipped."
)


@dataclass(frozen=True)
class Question:
    """The student's raw output on a batch, and what is to be taught there."""

    batch: Any
    raw: Tensor
    adapter: ModelAdapter
    scale: Scale
    rows: Tensor | None = None
    """Flags, unless all are distilled."""
    needs_labels: bool = False
    recurs: bool = True
    """Whether a later epoch may bring the same input."""
    is_of_step: bool = False
    """Whether it is the training step's own batch."""


@dataclass(frozen=True)
class Lesson:
    """The student's outputs and the teacher's, ``[rows, labels, classes]``, on the rows and classes that both have."""

    outputs: Tensor
    goals: Tensor
    is_right: Tensor | None
    """``[rows, labels]``, if it was asked for: where the teacher's decision is a training label."""

    @classmethod
    def of(cls, asked: Question, sides: Sequence[Outputs], alignment: Alignment, found: Rows | None) -> "Lesson":
        """The first of the ``sides`` is the student."""
        outputs, task, is_right = alignment.outputs(sides[0])[0], task_of(alignment.adapter(sides[1])), None
        each = [own for teacher in sides[1:] for own in alignment.outputs(teacher).to(outputs)]
        goals = asked.scale.in_training(each[0] if len(each) == 1 else task.average(torch.stack(each)), asked.adapter)
        if asked.needs_labels and found is not None:
            is_right = ~differ(task.decide(goals), training_labels(found), task.decision.tolerance)
        if (classes := alignment.shared_classes) is not None:
            outputs, goals = outputs[..., classes], goals[..., classes]
        if (columns := alignment.shared_columns) is not None:
            outputs, goals = outputs[:, columns], goals[:, columns]
            is_right = None if is_right is None else is_right[:, columns]
        return cls(outputs, goals, is_right)


class RecordedTeacher:
    """Rows are matched by id, and those that were not recorded are left out."""

    def __init__(self, records: list[Source]) -> None:
        self._records, self._meeting, self._is_first_epoch = records, Meeting({}, once=False), True

    def lesson(self, asked: Question) -> Lesson:
        batch, adapter = asked.batch, asked.adapter
        found = rows_with_training_labels(adapter, batch, asked.raw.shape)
        found = found if asked.rows is None else found.keeping(asked.rows)
        if adapter.level == "node" and has_seeds(found.store, "node"):  # the others lack neighbours
            store = found.store
            found = found.keeping(store[ROOT][found.rows] if ROOT in store else found.rows < store["batch_size"])
        student = Source("module", None, adapter), asked.raw[None, found.rows]
        found, (sides,) = self._meeting.outputs(found, [[student, *((each, None) for each in self._records)]])
        alignment = Alignment(sides)
        if self._is_first_epoch and found.target is not None:
            self._meeting.note_labels(alignment.labels(sides[1], found.target), adapter)
        return Lesson.of(asked, sides, alignment, found)

    def use_training_scale(self, batch: Any, adapter: ModelAdapter) -> bool:
        return False

    def next_batch(self) -> None:
        """Nothing is kept."""

    def next_epoch(self) -> None:
        """It has no state."""

    def end_first_epoch(self) -> None:
        self._is_first_epoch = False
        if (relabelled := self._meeting.end()) is not None:
            if relabelled.is_renumbering:
                raise ValueError(f"{relabelled.reason}. As it is, the teacher would teach the wrong classes.")
            warn(f"{relabelled.reason}.")


class ModelTeacher:
    """The mean of some models, which run isolated on the student's device. One that is elsewhere runs as a copy."""

    def __init__(self, teacher: Predictor, device: torch.device, cache_bytes: int, num_students: int) -> None:
        self._given, self._sources, self._device = teacher.modules(), teacher.sources, device
        self._state = TeacherState(self._given, [source.adapter.forward for source in self._sources])
        self._place()
        self._cache, self._of_this_batch = AnswerCache(cache_bytes), AnswerCache(cache_bytes * (num_students > 1))
        self._in_training: list[set[type]] = [set() for _ in self._given]
        self._read: dict[tuple[str, ...], set[str] | None] = {}
        self._has_answered, self._memory = False, TeacherMemory()

    def _place(self) -> None:
        device = self._device
        self._models = [each if device_of(each, device) == device else copy_of(each).to(device) for each in self._given]
        self._guard = self._state if self._models == self._given else TeacherState(self._models)

    def _follow(self) -> None:
        """As with a moving average."""
        if self._state.changed():
            self._place()
            self._memory.teacher_changed()
            self._cache.clear()
            self._of_this_batch.clear()

    def next_batch(self) -> None:
        self._of_this_batch.clear()
        self._memory.next_batch()

    def next_epoch(self) -> None:
        self._memory.restart()

    def use_training_scale(self, batch: Any, adapter: ModelAdapter) -> bool:
        """Answer as the models do in training, but without chance. Returns whether that makes a difference."""
        self._follow()
        if not any(self._in_training):
            with self._guard.kept():
                pairs = zip(self._models, self._sources, strict=True)
                self._in_training = [scaling_classes(model, source.beside(adapter), batch) for model, source in pairs]
            if any(self._in_training):
                self._cache.clear()
        return any(self._in_training)

    def lesson(self, asked: Question) -> Lesson:
        self._follow()
        batch, raw, adapter = asked.batch, asked.raw, asked.adapter
        cache = self._cache if asked.recurs else self._of_this_batch
        kept, ask = partial(cache.get, batch, self._attributes_read(batch), adapter), partial(self._ask, batch, adapter)
        if asked.is_of_step:
            goals = self._memory.answers(self._models, partial(ask, carries=True), ask, kept)
        else:
            self._memory.refuse("it answers for those alone. Leave out `drop_edges`, `unlabelled` and `log_validation`")
            goals = kept(ask)
        if len(goals) != len(raw):
            raise ValueError(
                f"The teacher's output has {len(goals):,} rows, and the student's {len(raw):,}. Select the same part "
                f"of both with `adapter=` and `teacher_adapter=`. {_IF_GROWN}"
            )
        found, goals = (
            rows_with_training_labels(adapter, batch, raw.shape) if asked.needs_labels else None,
            goals.to(raw.device),
        )
        if asked.rows is not None:
            raw, goals, found = raw[asked.rows], goals[asked.rows], found and found.keeping(asked.rows)
        sides = [
            Outputs.read("module", adapter, raw[None]),
            Outputs("teacher", self._sources[0].beside(adapter), goals[None]),
        ]
        return Lesson.of(asked, sides, Alignment(sides), found)

    def end_first_epoch(self) -> None:
        """It has no labels of its own to check."""

    def _attributes_read(self, batch: Any) -> set[str] | None:
        """``None`` for all."""
        if not isinstance(batch, Data) or any(source.adapter.forward is not None for source in self._sources):
            return None
        keys = tuple(batch.stores[0])
        if keys not in self._read:
            each = [attributes_read(model, batch) for model in self._models]
            self._read[keys] = None if None in each else set().union(*filter(None, each))
        return self._read[keys]

    def _ask(self, batch: Any, student: ModelAdapter, seed: int = 0, carries: bool = False) -> Tensor:
        outputs = []
        for number, (model, source) in enumerate(zip(self._models, self._sources, strict=True)):
            adapter, training = source.beside(student), self._in_training[number] or None
            try:
                with self._guard.kept():
                    if carries:
                        raw = self._memory.run(number, model, partial(_raw_of, adapter, batch, training))
                    else:
                        raw = output_of(model, adapter, batch, training, seed=seed)[0]
            except (IndexError, RuntimeError) as error:
                error.add_note(f"That happened in the teacher, {type(model).__name__}. {_IF_GROWN}")
                raise
            if not self._has_answered:
                task_of(adapter).check(raw)
            outputs.append(Outputs.read("teacher", adapter, raw[None]).outputs[0])
        if len(shapes := {tuple(own.shape) for own in outputs}) > 1:
            raise ValueError(f"The teacher's members differ in shape, as [rows, labels, classes]: {sorted(shapes)}.")
        answers = outputs[0] if len(outputs) == 1 else task_of(student).average(torch.stack(outputs))
        if bool(answers.isnan().any()):
            raise ValueError("The teacher's output holds NaN, which would spread to the student's weights.")
        if not self._has_answered:
            self._has_answered = True
            self._check_same_links(batch, student, answers)
        return answers

    def _check_same_links(self, batch: Any, adapter: ModelAdapter, answers: Tensor) -> None:
        if adapter.level != "edge":
            return
        _, store = locate(graph_of(batch, adapter, len(answers)), len(answers), adapter.level, adapter.target)
        if "edge_label_index" in store and store["edge_label_index"].size(-1) == len(answers):
            return
        again = self._ask(batch, adapter, seed=1)
        if again.shape != answers.shape or not torch.allclose(again, answers, 1e-3, 1e-3):
            raise ValueError(
                "The teacher gives other scores at each call, as if it drew its own negative links, so its rows are "
                "not the student's. Score the batch's links alone, with "
                "`adapter=ModelAdapter(forward=lambda module, data: ...)`."
            )


def _raw_of(adapter: ModelAdapter, batch: Any, training: set[type] | None, model: nn.Module) -> Tensor:
    return isolated_output(model, adapter, batch, training)[0].clone()


def teacher_for(teacher: Predictor, students: Predictor, cache_bytes: int) -> RecordedTeacher | ModelTeacher:
    if teacher.records:
        return RecordedTeacher(teacher.sources)
    trained = {id(weight) for own in students.sources for weight in own.model.parameters() if weight.requires_grad}
    if any(
        id(weight) in trained for own in teacher.sources if own.weights is None for weight in own.model.parameters()
    ):
        raise ValueError("`teacher` shares weights with the module that is trained. Pass a `copy.deepcopy` of it.")
    if len({own.adapter.class_names for own in teacher.sources}) > 1:
        raise ValueError("The teacher's members differ in their `class_names`, so they have no average.")
    return ModelTeacher(teacher, device_of(students.sources[0].model), cache_bytes, students.num_models)
