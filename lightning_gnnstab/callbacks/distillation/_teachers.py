"""What a student should answer on a batch: from models that are run, or from recorded predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from ..._checks import warn
from ..._compat import version_of
from ...graph import is_sampled
from ...measures import differ
from ...model import ModelAdapter, Rows, attributes_read, isolated, locate, raw_output, task_of
from ...predictions import Alignment, Meeting, Outputs, Predictor, Source
from ._cache import AnswerCache
from ._labels import graph_of, rows_with_training_labels, training_labels


@dataclass(frozen=True)
class Lesson:
    """The student's outputs and the teacher's, ``[rows, labels, classes]``, on the rows and classes that both have."""

    outputs: Tensor
    goals: Tensor
    is_right: Tensor | None
    """``[rows, labels]``, if it was asked for: where the teacher's decision is a training label."""

    @classmethod
    def of(cls, student: Outputs, teachers: Sequence[Outputs], alignment: Alignment, labelled: Rows | None) -> "Lesson":
        outputs, task, is_right = alignment.outputs(student)[0], task_of(alignment.adapter(teachers[0])), None
        each = [own for teacher in teachers for own in alignment.outputs(teacher).to(outputs)]
        goals = each[0] if len(each) == 1 else task.average(torch.stack(each))
        if labelled is not None:
            is_right = ~differ(task.decide(goals), training_labels(labelled), task.decision.tolerance)
        if (classes := alignment.shared_classes) is not None:
            outputs, goals = outputs[..., classes], goals[..., classes]
        if (columns := alignment.shared_columns) is not None:
            outputs, goals, is_right = (
                outputs[:, columns],
                goals[:, columns],
                None if is_right is None else is_right[:, columns],
            )
        return cls(outputs, goals, is_right)


class RecordedTeacher:
    """Rows are matched by id, and those that were not recorded are left out."""

    def __init__(self, records: list[Source]) -> None:
        self._records, self._meeting, self._is_first_epoch = records, Meeting({}, once=False), True

    def lesson(self, batch: Any, raw: Tensor, adapter: ModelAdapter, *, labels: bool, recurs: bool) -> Lesson:
        found = rows_with_training_labels(adapter, batch, raw.shape)
        if adapter.level == "node" and is_sampled(graph_of(batch, adapter)):  # the others lack neighbours
            found = found.keeping(found.rows < found.store["batch_size"])
        sides = [[(Source("module", None, adapter), raw[None, found.rows])], [(each, None) for each in self._records]]
        found, ((student,), teachers) = self._meeting.outputs(found, sides)  # type: ignore[arg-type]
        alignment = Alignment([student, *teachers])
        if self._is_first_epoch and found.target is not None:
            self._meeting.note_labels(alignment.labels(teachers[0], found.target), adapter)
        return Lesson.of(student, teachers, alignment, found if labels else None)

    def next_batch(self) -> None:
        """Nothing is kept."""

    def end_first_epoch(self) -> None:
        self._is_first_epoch = False
        if (relabelled := self._meeting.end()) is not None:
            if relabelled.is_renumbering:
                raise ValueError(f"{relabelled.reason}. As it is, the teacher would teach the wrong classes.")
            warn(f"{relabelled.reason}.")


class ModelTeacher:
    """The mean of some models, which run isolated on the student's device."""

    def __init__(self, teacher: Predictor, cache_bytes: int, num_students: int) -> None:
        self._models = models = teacher.modules()
        self._sources = teacher.sources
        self._cache, self._of_this_batch = AnswerCache(cache_bytes), AnswerCache(cache_bytes * (num_students > 1))
        tensors = chain.from_iterable(chain(model.parameters(), model.buffers()) for model in models)
        self._weights = [tensor for tensor in tensors if type(tensor) in (Tensor, nn.Parameter)]
        self._weights = [tensor for tensor in self._weights if not tensor.is_inference()]
        self._versions: list[int] = []
        self._read: dict[tuple[str, ...], set[str] | None] = {}
        self._has_answered = False

    def next_batch(self) -> None:
        self._of_this_batch.clear()
        if (versions := [version_of(tensor) for tensor in self._weights]) != self._versions:  # as with a moving average
            self._versions = versions
            self._cache.clear()

    def lesson(self, batch: Any, raw: Tensor, adapter: ModelAdapter, *, labels: bool, recurs: bool) -> Lesson:
        """``recurs`` says whether a later epoch may bring the same input."""
        cache = self._cache if recurs else self._of_this_batch
        goals = cache.get(batch, self._attributes_read(batch), adapter, partial(self._ask, batch, adapter))
        if len(goals) != len(raw):
            raise ValueError(
                f"The teacher's output has {len(goals):,} rows, and the student's {len(raw):,}. Select the same part "
                "of both with `adapter=` and `teacher_adapter=`."
            )
        student, teacher = (
            Outputs.read("module", adapter, raw[None]),
            Outputs("teacher", self._sources[0].beside(adapter), goals[None].to(raw.device)),
        )
        found = rows_with_training_labels(adapter, batch, raw.shape) if labels else None
        return Lesson.of(student, [teacher], Alignment([student, teacher]), found)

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

    def _ask(self, batch: Any, student: ModelAdapter, seed: int = 0) -> Tensor:
        outputs = []
        for model, source in zip(self._models, self._sources, strict=True):
            adapter = source.beside(student)
            with isolated(model, seed=seed) as running:
                raw = raw_output(adapter, running, batch).detach()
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
        _, store = locate(graph_of(batch, adapter), len(answers), adapter.level, adapter.target)
        if "edge_label_index" in store and store["edge_label_index"].size(-1) == len(answers):
            return
        again = self._ask(batch, adapter, seed=1)
        if again.shape != answers.shape or not torch.allclose(again, answers, 1e-3, 1e-3):
            raise ValueError(
                "The teacher gives other scores at each call, as if it drew its own negative links, so its rows are "
                "not the student's. Score the batch's links alone, with "
                "`adapter=ModelAdapter(forward=lambda module, data: ...)`."
            )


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
    return ModelTeacher(teacher, cache_bytes, students.num_models)
