"""What a model's output means. Everything that decides, follows, measures or words an output asks its task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from ..measures import StabilitySummary, Sums
from ._answers import Answers, Decision

TASKS: dict[str, type["Task"]] = {}
"""By name. A subclass of ``Task`` that sets a ``name`` is entered."""


@dataclass(frozen=True)
class Measure:
    """As a page names and explains it. One key can mean two things, as ``mae`` does."""

    name: str
    meaning: str
    is_share: bool = True


@dataclass(frozen=True)
class Task(ABC):
    """``raw`` is what a model returns, ``[rows, columns]``. ``outputs`` is the same in the task's own form."""

    name: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    """The adapter's fields that belong to this task."""
    column: ClassVar[str]
    """The word for one of an output's several columns."""
    measures: ClassVar[Mapping[str, Measure]]
    """Of instability. The first says most about the task."""
    has_classes: ClassVar[bool] = False
    """Whether values are the probabilities of classes."""
    has_queries: ClassVar[bool] = False
    """Whether items compete in lists, so that no item can be decided alone."""
    is_continuous: ClassVar[bool] = False
    """Whether a decision is a value, and not one of a few on which members vote."""

    from_probabilities: bool = False
    multilabel: bool | None = None
    """``None`` leaves it to the shape of the labels."""
    decision: Decision = field(default_factory=Decision)

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    @classmethod
    def for_decision(cls, decision: Decision) -> type["Task"]:
        return cls

    # Reading an output

    @abstractmethod
    def check(self, raw: Tensor) -> None:
        """Raise or warn if the values are not on the scale that the task expects."""

    @abstractmethod
    def read(self, raw: Tensor) -> Tensor:
        """The outputs, with one row for each of ``raw``."""

    @abstractmethod
    def read_labels(self, y: Tensor, shape: Sequence[int], ignore_index: int | None, name: str) -> Tensor:
        """``[rows, labels]`` for a raw output of this shape, with a mark where one is missing."""

    @abstractmethod
    def is_labelled(self, labels: Tensor) -> Tensor:
        """Where they do not have that mark."""

    @abstractmethod
    def values(self, outputs: Tensor) -> Tensor:
        """``[rows, labels, classes]``: what results keep, which is probabilities or one value for each label."""

    @abstractmethod
    def average(self, outputs: Tensor) -> Tensor:
        """The outputs of an ensemble that averages the values of the models along the first dimension."""

    @abstractmethod
    def mismatch(self, outputs: Tensor, goals: Tensor, temperature: float) -> Tensor:
        """``[rows, labels]``: what a student lowers in order to give the outputs ``goals``; 0 where it does."""

    # Following a decision under perturbations

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """``[rows, labels]``: the decision that a user ships."""

    @abstractmethod
    def followed(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: the value whose change a score measures."""

    @abstractmethod
    def loss(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: what an explainer lowers in order to keep the decisions."""

    @abstractmethod
    def evidence(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: the unbounded output for the decisions, whose gradient explainers read."""

    @abstractmethod
    def strength(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: the log-odds of the decisions, which do not saturate as a probability does; or the values."""

    @abstractmethod
    def margin(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``[rows]``: how far the decisions are from changing; -inf once one has."""

    @abstractmethod
    def divergence(self, outputs: Tensor, intact: Tensor) -> Tensor:
        """``[rows]``: ``KL(outputs || intact)``; NaN where outputs are no distributions."""

    @abstractmethod
    def agree(self, found: Tensor, expected: Tensor, tolerance: float) -> bool:
        """Whether two outputs differ by rounding alone."""

    # Measuring

    def answers(
        self,
        values: Tensor,
        target: Tensor | None = None,
        labels: Tensor | None = None,
        queries: Tensor | None = None,
        num_labels: int = 1,
    ) -> Answers:
        """With each model's decisions. The arguments are as in ``Answers``."""
        num_labels = max(num_labels, 1 if labels is None or not len(labels) else int(labels.max()) + 1)
        decided, weights = self._decided(values, labels, queries)
        return Answers(values, decided, target, labels, queries, weights, num_labels)

    @abstractmethod
    def _decided(self, values: Tensor, labels: Tensor | None, queries: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """``decided`` and ``weights`` of the ``Answers``."""

    def is_invalid(self, values: Tensor) -> Tensor:
        return ~values.isfinite()

    @abstractmethod
    def tally(self, answers: Answers) -> Sums:
        """The sums behind the ``measures``."""

    @abstractmethod
    def summarize(self, sums: Sums, *, warn: bool = False) -> StabilitySummary:
        """Every measure that the sums allow."""

    def summary(self, answers: Answers, *, warn: bool = False) -> StabilitySummary:
        return self.summarize(self.tally(answers), warn=warn)

    @abstractmethod
    def changes(self, is_binary: bool, labelled: bool) -> list[str]:
        """The measures of a change from one model to another. The first says most about the task."""

    @abstractmethod
    def qualities(self, answers: Answers) -> list[str]:
        """The measures of quality that the labels allow. The first is the one that a drop in quality is of."""

    @abstractmethod
    def quality(self, name: str, answers: Answers, model: int) -> float:
        """Of one model that has not diverged, on at least one item."""

    @abstractmethod
    def groupings(self, answers: Answers) -> dict[str, Tensor]:
        """What the labels divide the items by. Floats are to be cut into quantiles."""

    # Words

    def words(self, answers: Answers | None = None) -> Mapping[str, Measure]:
        return self.measures

    def subject(self, answers: Answers, names: Sequence[str]) -> str:
        """What is predicted. ``names`` are the user's for the columns."""
        return self.name

    @abstractmethod
    def rule(self, is_binary: bool) -> str:
        """How outputs become decisions, as the end of a sentence."""


def task_for(decision: Decision, from_probabilities: bool = False, multilabel: bool | None = None) -> Task:
    return TASKS[decision.task].for_decision(decision)(from_probabilities, multilabel, decision)
