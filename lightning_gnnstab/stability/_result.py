"""The members' predictions, and everything that follows from them without the models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._checks import check_choice, check_count, check_share
from .._frames import Tabular, frame_of, frame_of_rows
from ..data import Column, as_array, take
from ..measures import StabilitySummary, differ, groups_by
from ..predictions import id_columns
from ..tasks import Answers, Decision, Task, task_for
from ._risk import flip_risk

if TYPE_CHECKING:
    import pandas as pd

_SHUFFLES = 10
_LIKELIEST_CLASS = Decision()


def vote_counts(decided: Tensor, classes: int) -> Tensor:
    """``[items, classes]``: how many members chose each class. ``decided`` is ``[members, items]``, as floats."""
    chosen = decided.nan_to_num().long().t()
    votes = decided.new_zeros((len(chosen), classes), dtype=torch.float32)
    votes.scatter_add_(1, chosen, votes.new_ones(chosen.shape))
    return votes.masked_fill(decided.isnan().any(0).unsqueeze(1), math.nan)


def mean_difference(values: Tensor) -> Tensor:
    """``[items]`` from ``[members, items]``: the mean absolute difference over pairs of members."""
    members, ascending = len(values), values.sort(0).values
    below = torch.arange(1, members, device=values.device).unsqueeze(1)  # the members under each gap
    return (ascending.diff(dim=0) * below * (members - below)).sum(0) * 2 / (members * (members - 1))


def item_instability(votes: Tensor) -> Tensor:
    """``[items]`` from :func:`vote_counts`: the share of pairs of members that disagree."""
    members = votes.sum(1)
    return (members**2 - (votes**2).sum(1)) / (members * (members - 1))


def _pair_differences(answers: Answers, task: Task) -> Tensor:
    """``[items]``: the share of pairs of members that differ, or their mean difference."""
    decided, tolerance = answers.decided, task.decision.tolerance
    if not task.is_continuous:
        return item_instability(vote_counts(decided, max(answers.values.size(2), 2)))
    if tolerance is None:
        return mean_difference(decided)
    return torch.stack([differ(own, decided, tolerance).sum(0) for own in decided]).sum(0) / (
        len(decided) * (len(decided) - 1)
    )


@dataclass(frozen=True)
class Item:
    """One node, graph or link, and how the members voted on it.

    Attributes:
        id: The node's id, or the position of the graph or link in the data set. Among recorded members, the recorded
            id.
        instability: The share of pairs of members that disagree on it; in regression, their mean difference.
        vote_entropy: The entropy of the votes, in nats; NaN in regression.
        target: Its true class or value, if the data has labels.
        votes: How many members chose each class; in a ranking, 1 is "in the top k". Empty in regression.
        label: The column, if the output has several labels, targets or candidates.
        ends: The two nodes of a link.
        values: In regression and ranking, each member's output.
        time: At which a temporal loader asked about it.
    """

    id: Any
    instability: float
    vote_entropy: float
    target: int | float | None
    votes: dict[int, int]
    label: int | None = None
    ends: tuple[Any, Any] | None = None
    values: list[float] | None = None
    time: int | float | None = None


@dataclass(frozen=True)
class Group:
    """The items of one class, or of one range of a statistic.

    Attributes:
        low: The class, or the lowest value of the statistic among the items.
        high: The class again, or the highest value.
        summary: Every measure over these items.
    """

    low: float
    high: float
    summary: StabilitySummary


@dataclass(frozen=True)
class EnsembleSize:
    """How steady an ensemble is that averages its members' probabilities, values or scores.

    Attributes:
        size: The members in each ensemble.
        disagreement: Between two such ensembles that share no member; NaN where the task has no such measure.
        accuracy: Of one such ensemble, in classification with labels.
        measures: Every measure of the task, by name.
    """

    size: int
    disagreement: float
    accuracy: float | None
    measures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class StabilityResult(Tabular):
    """What ``analyze_stability`` found. Everything here works without the models.

    Attributes:
        probs: ``[members, items, classes]``. In a multi-label task, each pair of item and label is a binary item.
            In regression and ranking it holds the outputs themselves, ``[members, items, 1]``.
        target: ``[items]``: the true classes or values, if the data has labels.
        ids: ``[items]``: node ids, or the positions of graphs or links in the data set.
        level: What an item is: ``"node"``, ``"edge"`` or ``"graph"``.
        labels: ``[items]``: the column that each item stands for, if there are several labels, targets or candidates.
        statistics: ``[items]`` by name: ``pagerank``, ``degree``, ``clustering`` and ``k_core`` for nodes, and
            ``nodes`` for graphs, and ``source_degree`` for ranked links.
        cka: Mean linear CKA between members, by layer.
        decision: The task, with its threshold, tolerance or length of lists.
        queries: ``[items]``: in a ranking, the list that each item competes in.
        ends: ``[items, 2]``: the two nodes of each link.
        recorded_ids: If members are records with an ``id_key``, each item's id there: one column, or two with a link's
            ends. ``worst`` and ``to_frame`` show these.
        times: ``[items]``: the time at which a temporal loader asked about each.
        two_draws: ``[2, items, classes]``: one member's answers on two draws of a loader that samples, with NaN for an
            item that the second lacks.
        same_batches: Whether all members ran on the very same batches, so that no sampling noise is in the measures.

    Example:
        >>> probs = torch.tensor([[[0.9, 0.1], [0.4, 0.6]], [[0.8, 0.2], [0.7, 0.3]]])
        >>> result = StabilityResult(probs, None, torch.tensor([7, 8]), "node")
        >>> [(item.id, item.votes) for item in result.worst()]
        [(8, {0: 1, 1: 1})]
    """

    probs: Tensor
    target: Tensor | None
    ids: Tensor
    level: str
    labels: Tensor | None = None
    statistics: dict[str, Tensor] = field(default_factory=dict)
    cka: dict[str, float] = field(default_factory=dict)
    decision: Decision = _LIKELIEST_CLASS
    queries: Tensor | None = None
    ends: Tensor | None = None
    recorded_ids: list[Column] | None = None
    times: Tensor | None = None
    two_draws: Tensor | None = None
    same_batches: bool = True

    @cached_property
    def _task(self) -> Task:
        return task_for(self.decision)

    def _answers_of(self, values: Tensor) -> Answers:
        return self._task.answers(values, self.target, self.labels, self.queries)

    @cached_property
    def _answers(self) -> Answers:
        return self._answers_of(self.probs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """What an older release had computed is computed again."""
        vars(self).update({name: value for name, value in state.items() if name != "_answers"})

    @cached_property
    def summary(self) -> StabilitySummary:
        """Every measure of the task over all items."""
        return self._task.summary(self._answers, warn=True)

    @cached_property
    def _against_itself(self) -> "StabilityResult | None":
        """One member on two draws, among the items that both have."""
        if self.two_draws is None:
            return None
        items = ~self.two_draws[1].isnan().all(1)
        target, labels, queries = (
            None if own is None else own[items] for own in (self.target, self.labels, self.queries)
        )
        statistics = {name: own[items] for name, own in self.statistics.items()}
        probs, ids = self.two_draws[:, items], self.ids[items]
        return StabilityResult(probs, target, ids, self.level, labels, statistics, {}, self.decision, queries)

    @property
    def sampling_noise(self) -> StabilitySummary | None:
        """The same measures between two draws of one member; ``None`` if drawing again changes nothing."""
        return None if self._against_itself is None else self._task.summary(self._against_itself._answers)

    @property
    def main_measure(self) -> str:
        """The task's first measure: ``disagreement``, ``mae`` or ``top_k_overlap``."""
        return next(iter(self._task.measures))

    @property
    def decisions(self) -> Tensor:
        """``[members, items]`` floats: the class, the value, or 1 for an item in its top k; NaN if diverged."""
        return self._answers.decided

    @cached_property
    def votes(self) -> Tensor:
        """``[items, classes]``: how many members chose each class; NaN where a member's output was."""
        if self._task.is_continuous:
            raise ValueError(f"The members of a {self._task.name} cast no votes. See `decisions` and `instability`.")
        return vote_counts(self.decisions, max(self.probs.size(2), 2))

    @property
    def instability(self) -> Tensor:
        """``[items]``: the share of pairs that disagree on the item; in regression, their mean difference."""
        return mean_difference(self.decisions) if self._task.is_continuous else item_instability(self.votes)

    @cached_property
    def risk(self) -> Tensor:
        """``[items]``: the chance that two further seeds answer differently. It needs no labels, and few members.

        Unlike ``instability``, it also tells apart the items on which these members agree. In a regression without a
        tolerance it is the mean difference to expect.
        """
        return flip_risk(self._task, self._answers).float()

    def withholding(self, shares: Sequence[float] = (0, 0.05, 0.1, 0.2, 0.3, 0.5)) -> "pd.DataFrame":
        """What it buys to withhold the answers with the highest ``risk``, as for a person to decide.

        Args:
            shares: Of the items, each below 1.

        Returns:
            A row for each share, on the items that are kept: their highest risk as the ``cut``; the ``expected``
            instability, which is their mean risk; with four or more members the ``measured`` one, among one half of the
            members where the other half has chosen the items; and with labels the quality of the members' average.
        """
        task, answers, rows = self._task, self._answers, {}
        halves = [self._answers_of(self.probs[start::2]) for start in (0, 1)] if len(self.probs) >= 4 else []
        orders = [flip_risk(task, half).argsort(stable=True) for half in halves]
        seen = [_pair_differences(half, task) for half in halves]
        order, average = self.risk.argsort(stable=True), self._answers_of(self.probs.mean(0, keepdim=True))
        for share in shares:
            check_share("shares", share, allow_zero=True)
            count = max(len(order) - round(share * len(order)), 1)
            kept = order[:count].sort().values
            rows[share] = {"cut": float(self.risk[order[count - 1]]), "expected": float(self.risk[kept].mean())}
            if halves:
                rows[share]["measured"] = fmean(float(seen[1 - at][orders[at][:count]].mean()) for at in (0, 1))
            rows[share] |= {name: task.quality(name, average.among(kept), 0) for name in task.qualities(answers)}
        return frame_of_rows(rows).rename_axis("withheld")

    @property
    def vote_entropy(self) -> Tensor:
        """``[items]``: the entropy of the members' votes, in nats."""
        return torch.special.entr(self.votes / len(self.probs)).sum(1)

    @property
    def prevalence(self) -> Tensor:
        """``[members, classes]``: the share of items that each member puts into each class."""
        return vote_counts(self.decisions.t(), self.votes.size(1)) / self.decisions.size(1)

    def worst(self, k: int = 10) -> list[Item]:
        """The items on which the members disagree most.

        Args:
            k: How many at most.

        Returns:
            The least stable first. Items on which all members agree are never listed.
        """
        check_count("k", k)
        instability, has_votes, items = self.instability, not self._task.is_continuous, []
        entropy = self.vote_entropy if has_votes else torch.full_like(instability, math.nan)
        order = instability.nan_to_num().argsort(descending=True, stable=True)
        chosen = order[instability[order] > 0][:k]
        ids = {name: as_array(take(column, chosen)).tolist() for name, column in self._id_columns().items()}
        for rank, i in enumerate(chosen.tolist()):
            target = None if self.target is None else self.target[i].item()
            label = None if self.labels is None else int(self.labels[i])
            votes = (
                {each: int(count) for each, count in enumerate(self.votes[i].tolist()) if count} if has_votes else {}
            )
            values = None if self._task.has_classes else self.probs[:, i, 0].tolist()
            ends = (ids["source"][rank], ids["destination"][rank]) if "source" in ids else None
            rest = target, votes, label, ends, values, None if self.times is None else self.times[i].item()
            items.append(Item(ids["id"][rank], float(instability[i]), float(entropy[i]), *rest))
        return items

    def _id_columns(self) -> dict[str, Column]:
        columns: dict[str, Column] = {"id": self.ids}
        for known in (None if self.ends is None else list(self.ends.t()), self.recorded_ids):
            columns |= id_columns(known) if known else {}
        return columns

    def by_class(self) -> list[Group]:
        """Every measure for each true class; if the output has several labels or targets, for each of those.

        Returns:
            A group for each class that occurs, lowest first. In a ranking, the classes are the degrees of relevance.
        """
        classes = self.target if self.labels is None or self._task.has_queries else self.labels
        if classes is None:
            raise ValueError("Grouping by class needs labels, and the data had none.")
        if classes is self.target and self._task.is_continuous:
            raise ValueError(f"A {self._task.name} has no classes. Group by its values: `by_statistic('target')`.")
        return self._groups(classes)

    def by_statistic(self, name: str, groups: int = 7) -> list[Group]:
        """Every measure by quantile of a graph statistic.

        Args:
            name: A key of ``statistics``; in regression with labels also ``"target"``.
            groups: How many groups of equal size. Equal values stay together, so ties give fewer.

        Returns:
            The groups, lowest first.
        """
        known = dict(self.statistics)
        if self._task.is_continuous and self.target is not None:
            known["target"] = self.target
        check_choice("name", name, known)
        check_count("groups", groups)
        return self._groups(known[name].double(), groups)

    def _groups(self, values: Tensor, quantiles: int | None = None) -> list[Group]:
        parts = groups_by(values, quantiles)
        return [
            Group(float(low), float(high), self._task.summary(self._answers.among(own))) for low, high, own in parts
        ]

    def ensemble_sizes(self) -> list[EnsembleSize]:
        """What averaging k members buys, over ten ways to deal them out into ensembles.

        Returns:
            An entry for each k of 1, 2, 3, 5, 10, 25, 50 and 100 up to half the members, and for that half.
        """
        members, generator, out = len(self.probs), torch.Generator().manual_seed(0), []
        for size in sorted({k for k in (1, 2, 3, 5, 10, 25, 50, 100, members // 2) if 2 * k <= members}):
            found = []
            for _ in range(_SHUFFLES if size > 1 else 1):
                teams = torch.randperm(members, generator=generator)[: members // size * size].view(-1, size)
                found.append(self._task.summary(self._answers_of(self.probs[teams].mean(1))))
            means = {m: float(torch.tensor([summary[m].mean for summary in found]).nanmean()) for m in found[0]}
            out.append(EnsembleSize(size, means.get("disagreement", math.nan), means.get("accuracy"), means))
        return out

    def to_frame(self) -> "pd.DataFrame":
        """The items as a table. ``summary.to_frame()`` has the measures.

        Returns:
            A row for each item: its ``id``; where there are such, its link's ``source`` and ``destination``, its
            ``time``, ``label`` column, ``query`` and ``target``; its ``instability`` and ``risk``, the statistics, and
            each member's decision.
        """
        columns: dict[str, Any] = {name: as_array(column) for name, column in self._id_columns().items()}
        columns |= {"time": self.times, "label": self.labels, "query": self.queries, "target": self.target}
        columns |= {"instability": self.instability, "risk": self.risk} | self.statistics
        is_whole = not self._task.is_continuous and not bool(self.decisions.isnan().any())
        columns |= {f"member_{m}": own.long() if is_whole else own for m, own in enumerate(self.decisions)}
        return frame_of(columns)

    def _caption(self) -> str:
        (members, items, _), level = self.probs.shape, "link" if self.level == "edge" else self.level
        caption, noise = f"{self.decision.task} of {items:,} {level} items by {members} members", self.sampling_noise
        if noise is not None:
            caption += f", sampling alone gives a {self.main_measure} of {noise[self.main_measure].mean:.4g}"
        return caption + ", but all saw the same batches" * (noise is not None and self.same_batches)

    def _overview(self) -> "pd.DataFrame":
        return self.summary.to_frame()
