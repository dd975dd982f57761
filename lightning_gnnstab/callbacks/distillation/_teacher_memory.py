"""A teacher whose answers rest on the earlier batches of the epoch."""

from collections.abc import Callable

from torch import Tensor, nn

from ...model import Answer, Memories, answers_differ

Ask = Callable[[], Tensor]
_FIRST_BATCHES = 3


class TeacherMemory:
    """On the first batches of a fit, a teacher that changes itself is asked with and without what it has kept.

    If that matters, its state runs on through each epoch's training batches, and no answer is kept.
    """

    def __init__(self) -> None:
        self._memories, self._num_batches, self._answers = Memories(), 0, list[Tensor]()
        self._matters, self._has_run_on, self._is_fresh = False, False, True

    def restart(self) -> None:
        self._memories.restart()
        self._is_fresh = True

    def next_batch(self) -> None:
        self._answers.clear()

    def refuse(self, what: str) -> None:
        if self._has_run_on:
            raise NotImplementedError(f"The teacher carries state from batch to batch, so {what}.")

    def teacher_changed(self) -> None:
        if self._matters and not self._is_fresh:
            self._has_run_on = True
            self.refuse("it cannot also be changed within an epoch. Change it between epochs")
        self.restart()

    def run(self, number: int, model: nn.Module, answer: Answer) -> Tensor:
        return self._memories.answer(number, model, None, answer)

    def answers(self, models: list[nn.Module], carried: Ask, plain: Ask, kept: Callable[[Ask], Tensor]) -> Tensor:
        """For the step's batch, once for all students. ``carried`` asks through :meth:`run`; ``kept`` is a cache."""
        if not self._answers:
            self._num_batches += 1
            self._answers.append(self._ask(models, carried, plain, kept))
            self._has_run_on, self._is_fresh = self._has_run_on or (self._matters and not self._is_fresh), False
        return self._answers[0]

    def _ask(self, models: list[nn.Module], carried: Ask, plain: Ask, kept: Callable[[Ask], Tensor]) -> Tensor:
        if self._matters:
            return carried()
        if self._num_batches == 1:
            answers = kept(carried)
            if any(map(self._memories.changes, models)):
                self._matters = answers_differ(answers, carried())
                self._memories.restart()
                carried()
            return answers
        if self._num_batches > _FIRST_BATCHES or self._is_fresh or not any(map(self._memories.changes, models)):
            return kept(plain)
        answers = carried()
        self._matters = answers_differ(answers, kept(plain))
        return answers
