"""Which of a candidate's changes are let through under a budget: those with the most evidence."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..measures import differ
from ..numerics import segment_mean
from ..tasks import Answers, Task
from ._limits import Limit, keeps


def one_budget(**limits: float | None) -> Limit | None:
    given = {name: limit for name, limit in limits.items() if limit is not None}
    if len(given) > 1:
        raise ValueError(f"Give one budget; got {' and '.join(f'`{name}`' for name in given)}.")
    for name, bound in given.items():
        if (limit := Limit(name, bound)).bound < 0:
            raise ValueError(f"`{name}` must be a number of at least 0, in the target's unit; got {bound!r}.")
        return limit
    return None


def _of_class(values: Tensor, classes: Tensor) -> Tensor:
    return values.gather(1, classes.long().unsqueeze(1)).squeeze(1)


def _thresholds(task: Task, answers: Answers) -> Tensor:
    thresholds = answers.values.new_tensor(task.decision.thresholds or (0.5,))
    return thresholds.expand(len(answers.columns)) if len(thresholds) == 1 else thresholds[answers.columns]


def _standardised(scores: Tensor, query: Tensor) -> Tensor:
    """Within each query, so that two models' scales do not matter."""
    finite = scores.double().where(scores.isfinite(), math.nan)
    known, size = ~finite.isnan(), int(query.max()) + 1
    centred = finite - segment_mean(finite[known], query[known], size)[query]
    spread = segment_mean(centred[known].square(), query[known], size).sqrt().clamp(min=1e-300)
    return (centred / spread[query]).where(known, scores.sign() * 1e6).nan_to_num()


def _in_order_of_query(items: Tensor, keys: Tensor, query: Tensor) -> Tensor:
    items = items[keys[items].argsort(stable=True)]
    return items[query[items].argsort(stable=True)]


@dataclass(frozen=True)
class Holding:
    """A change is one item's new answer; in a ranking, one item's entering a list while another leaves it.

    Attributes:
        items: ``[1 or 2, changes]``: of each change, the item, and in a ranking the one that leaves.
    """

    task: Task
    old: Answers
    new: Answers
    measure: str
    items: Tensor
    evidence: Tensor

    @classmethod
    def of(cls, task: Task, old: Answers, new: Answers, measure: str, old_task: Task) -> Self:
        """Of one model on each side. ``old_task`` has the release's threshold."""
        if measure not in (allowed := task.changes(new.values.size(2) == 2, labelled=False)):
            raise ValueError(f"A budget on `{measure}` does not fit this task, whose measures are {allowed}.")
        then, now = old.decided[0], new.decided[0]
        if task.has_queries:
            query = new.query_numbers
            both = sum(_standardised(side.values[0, :, 0], query) for side in (old, new))
            assert isinstance(both, Tensor)
            entering = _in_order_of_query((now > then).nonzero().flatten(), -both, query)
            leaving = _in_order_of_query((now < then).nonzero().flatten(), both, query)
            return cls(task, old, new, measure, torch.stack([entering, leaving]), both[entering] - both[leaving])
        items = differ(then, now, task.decision.tolerance if measure == "churn" else None).nonzero().flatten()
        if task.is_continuous:
            return cls(task, old, new, measure, items[None], (now.double() - then.double())[items].abs())
        both = old.values[0, items].double() + new.values[0, items].double()
        if both.size(1) > 2:
            return cls(task, old, new, measure, items[None], _of_class(both, now[items]) - _of_class(both, then[items]))
        above = both[:, 1] - (_thresholds(old_task, old) + _thresholds(task, new))[items]
        return cls(task, old, new, measure, items[None], 2 * above.where(now[items] == 1, -above))

    def _path(self, order: Tensor) -> Tensor:
        """The measure after none, one, two and so on of the changes in this order."""
        items, then, now = self.items[0, order], self.old.decided[0].double(), self.new.decided[0].double()
        weights = torch.ones_like(now) if self.new.weights is None else self.new.weights.double()
        if self.task.is_continuous and self.new.labels is not None:  # every target weighs the same
            weights = 1 / self.new.labels.bincount()[self.new.labels].double()

        def summed(steps: Tensor) -> Tensor:
            return torch.cat([steps.new_zeros(1), steps.cumsum(0)])

        if self.measure == "top_k_overlap":
            return 1 - summed(weights[items]) / (weights * then).sum()
        if self.measure == "positive_overlap":  # without any positive, nothing differs
            return ((then.sum() - summed(then[items])) / (then.sum() + summed(now[items]))).nan_to_num(1.0)
        return summed(weights[items] * (self.evidence[order] if self.measure == "mae" else 1)) / weights.sum()

    def held(self, budget: Limit, forced: Tensor | None = None) -> tuple[Tensor, float]:
        """Flags for the changes that are held, and the measure then. ``forced`` flags items that are never held."""
        is_forced = torch.zeros_like(self.evidence, dtype=torch.bool) if forced is None else forced[self.items].any(0)
        order = self.evidence.masked_fill(is_forced, math.inf).argsort(descending=True, stable=True)
        path, is_floor = self._path(order), budget.name.startswith("min_")
        count = int((path >= budget.bound if is_floor else path <= budget.bound).sum())  # the path is monotonic
        count += count < len(path) and keeps(float(path[count]), budget.bound, is_floor=is_floor) and budget.bound > 0
        passed = max(count - 1, int(is_forced.sum()))
        return torch.ones_like(is_forced).index_fill_(0, order[:passed], False), float(path[passed])

    def values(self, held: Tensor) -> Tensor:
        """``[items, classes]`` that give the release's answer for the held changes, under the candidate's decision."""
        items, served = self.items[:, held], self.new.values[0].clone()
        if self.task.has_queries:
            return self._swapped(served, items)
        served[items[0]] = self.old.values[0, items[0]].to(served)
        if self.task.has_classes and served.size(1) == 2:  # the threshold may have moved
            own, at = served[items[0], 1], _thresholds(self.task, self.new)[items[0]]
            room = 4 * torch.finfo(torch.float32).eps
            is_positive = self.old.decided[0, items[0]] == 1
            own = torch.where(is_positive, own.maximum((at * (1 + room)).clamp(max=1)), own.minimum(at * (1 - room)))
            served[items[0]] = torch.stack([1 - own, own], 1)
        return served

    def _swapped(self, served: Tensor, items: Tensor) -> Tensor:
        """The item that stays in the list takes the score of the one that is kept out, and the reverse."""
        served[items.flatten()] = served[items.flip(0).flatten()]
        wanted = self.new.decided[0].clone()
        wanted[items[0]], wanted[items[1]] = 0, 1
        listed = self.task.answers(served[None], None, self.new.labels, self.new.queries).decided[0]
        if not torch.equal(listed, wanted):  # equal scores at the end of a list
            queries = self.new.query_numbers
            tied = torch.isin(queries, queries[listed != wanted]) & (wanted == 1)
            own = served[tied].nan_to_num(neginf=-1e30)
            served[tied] = own + own.abs().clamp(min=1e-30) * 4 * torch.finfo(torch.float32).eps
        return served
