"""What a student should answer on a batch: from models that are run, or from recorded predictions."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from ..._compat import version_of
from ...graph import is_sampled
from ...model import (
    ModelAdapter,
    Predictions,
    adapter_for,
    attributes_read,
    device_of,
    isolated,
    locate,
    raw_output,
    read_checkpoint,
    read_reference,
    task_of,
    weights_by_member,
    weights_in,
    with_weights,
)
from ...stability import RecordedPredictions, RecordedReference
from ...training import models_in
from ._cache import AnswerCache
from ._labels import graph_of, rows_with_training_labels

GivenTeacher = nn.Module | str | PathLike | RecordedPredictions


@dataclass(frozen=True)
class Lesson:
    """The student's outputs and the teacher's for the same rows, both ``[rows, labels, classes]``."""

    outputs: Tensor
    goals: Tensor
    teacher_adapter: ModelAdapter
    """With the threshold at which the teacher decides."""
    labelled: Predictions | None
    """With the training labels of those rows, if they were asked for."""


def _with_labels(batch: Any, raw: Tensor, adapter: ModelAdapter) -> Predictions:
    return Predictions(**vars(rows_with_training_labels(adapter, batch, raw.shape)), outputs=task_of(adapter).read(raw))


class RecordedTeacher:
    """Rows are matched by id, and those that were not recorded are left out."""

    def __init__(self, recorded: RecordedPredictions) -> None:
        self._recorded = recorded
        self._reference: RecordedReference | None = None

    def lesson(self, batch: Any, raw: Tensor, adapter: ModelAdapter, *, labels: bool, recurs: bool) -> Lesson:
        self._reference = self._reference or RecordedReference(self._recorded, adapter)
        found = _with_labels(batch, raw, adapter)
        if adapter.level == "node" and is_sampled(graph_of(batch, adapter)):  # the others lack neighbours
            found = found.keeping(found.rows < found.store["batch_size"])
        found, answers = self._reference.of_batch(batch, found)
        goals = task_of(adapter).average(torch.stack([own.outputs for own in answers]))
        return Lesson(found.outputs, goals, self._reference.adapter, found if labels else None)

    def next_batch(self) -> None:
        """Nothing is kept."""


class ModelTeacher:
    """The mean of some models, which run isolated on the student's device."""

    def __init__(
        self, models: list[nn.Module], adapters: list[ModelAdapter], cache_bytes: int, num_students: int
    ) -> None:
        self._models, self._adapters = models, adapters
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
        found = _with_labels(batch, raw, adapter) if labels else None
        outputs = task_of(adapter).read(raw) if found is None else found.outputs
        if goals.shape != outputs.shape:
            raise ValueError(
                f"The teacher's output has the shape {list(goals.shape)} as [rows, labels, classes], and the student's "
                f"{list(outputs.shape)}. Select the same part of both with `adapter=` and `teacher_adapter=`."
            )
        return Lesson(outputs, goals.to(outputs), adapter, found)

    def _attributes_read(self, batch: Any) -> set[str] | None:
        """``None`` for all."""
        if not isinstance(batch, Data) or any(adapter.forward is not None for adapter in self._adapters):
            return None
        keys = tuple(batch.stores[0])
        if keys not in self._read:
            each = [attributes_read(model, batch) for model in self._models]
            self._read[keys] = None if None in each else set().union(*filter(None, each))
        return self._read[keys]

    def _ask(self, batch: Any, student: ModelAdapter, seed: int = 0) -> Tensor:
        outputs = []
        for model, own in zip(self._models, self._adapters, strict=True):
            index = student.output_index if own.output_index is None else own.output_index
            adapter = replace(student, forward=own.forward, output=own.output, output_index=index)
            with isolated(model, seed=seed) as running:
                raw = raw_output(adapter, running, batch).detach()
            if not self._has_answered:
                task_of(adapter).check(raw)
            outputs.append(task_of(adapter).read(raw))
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


def _models_in_checkpoint(path: str | PathLike, like: nn.Module) -> list[nn.Module]:
    saved = weights_in(read_checkpoint(path))
    members = [] if saved.keys() == like.state_dict().keys() else weights_by_member(saved)
    return [with_weights(like, weights, path) for weights in members] or [read_reference(path, like)]


def teacher_for(
    given: GivenTeacher,
    students: list[nn.Module],
    adapter: ModelAdapter,
    teacher_adapter: ModelAdapter | None,
    cache_bytes: int,
) -> RecordedTeacher | ModelTeacher:
    """``adapter`` is the one that the user gave."""
    if isinstance(given, RecordedPredictions):
        return RecordedTeacher(given)
    device = device_of(students[0])
    if isinstance(given, nn.Module):
        trained = {id(weight) for student in students for weight in student.parameters() if weight.requires_grad}
        if any(id(weight) in trained for weight in given.parameters()):
            raise ValueError("`teacher` shares weights with the module that is trained. Pass a `copy.deepcopy` of it.")
        models = [m if device_of(m, device) == device else copy.deepcopy(m).to(device) for m in models_in(given)]
    else:
        models = [model.to(device) for model in _models_in_checkpoint(given, students[0])]
    of_student = adapter_for(students[0], adapter)
    adapters = [
        adapter_for(model, teacher_adapter or adapter)
        if teacher_adapter or hasattr(type(model), "carries_adapter")
        else of_student
        for model in models
    ]
    return ModelTeacher(models, adapters, cache_bytes, len(students))
