"""The members' predictions, and everything that follows from them without the models."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._checks import check_choice, check_count
from .._frames import Tabular, frame_of
from ._decision import Answers, Decision
from ._structure import quantile_groups
from ._summary import StabilitySummary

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


@dataclass(frozen=True)
class Item:
    """One node, graph or link, and how the members voted on it.

    Attributes:
        id: The node's id, or the position of the graph or link in the data set.
        instability: The share of pairs of members that disagree on it; in regression, their mean difference.
        vote_entropy: The entropy of the votes, in nats; NaN in regression.
        target: Its true class or value, if the data has labels.
        votes: How many members chose each class; in a ranking, 1 is "in the top k". Empty in regression.
        label: The column, if the output has several labels, targets or candidates.
        ends: The two nodes of a link.
        values: In regression and ranking, each member's output.
    """

    id: int
    instability: float
    vote_entropy: float
    target: int | float | None
    votes: dict[int, int]
    label: int | None = None
    ends: tuple[int, int] | None = None
    values: list[float] | None = None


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

    @cached_property
    def _answers(self) -> Answers:
        return Answers(self.decision, self.probs, self.target, self.labels, self.queries)

    @cached_property
    def summary(self) -> StabilitySummary:
        """Every measure of the task over all items."""
        return self._answers.summary(warn=True)

    @property
    def main_measure(self) -> str:
        """The task's first measure: ``disagreement``, ``mae`` or ``top_k_overlap``."""
        return {"classification": "disagreement", "regression": "mae", "ranking": "top_k_overlap"}[self.decision.task]

    @property
    def decisions(self) -> Tensor:
        """``[members, items]`` floats: the class, the value, or 1 for an item in its top k; NaN if diverged."""
        return self._answers.decided

    @cached_property
    def votes(self) -> Tensor:
        """``[items, classes]``: how many members chose each class; NaN where a member's output was."""
        if self.decision.task == "regression":
            raise ValueError("The members of a regression cast no votes. See `decisions` and `instability`.")
        return vote_counts(self.decisions, max(self.probs.size(2), 2))

    @property
    def instability(self) -> Tensor:
        """``[items]``: the share of pairs that disagree on the item; in regression, their mean difference."""
        return mean_difference(self.decisions) if self.decision.task == "regression" else item_instability(self.votes)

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
        instability, has_votes, items = self.instability, self.decision.task != "regression", []
        entropy = self.vote_entropy if has_votes else torch.full_like(instability, math.nan)
        order = instability.nan_to_num().argsort(descending=True, stable=True)
        for i in order[instability[order] > 0][:k].tolist():
            target, label, ends = (None if v is None else v[i].tolist() for v in (self.target, self.labels, self.ends))
            counts = self.votes[i].tolist() if has_votes else []
            votes = {chosen: int(count) for chosen, count in enumerate(counts) if count}
            values = None if self.decision.task == "classification" else self.probs[:, i, 0].tolist()
            found = int(self.ids[i]), float(instability[i]), float(entropy[i])
            items.append(Item(*found, target, votes, label, ends and tuple(ends), values))  # type: ignore[arg-type]
        return items

    def by_class(self) -> list[Group]:
        """Every measure for each true class; if the output has several labels or targets, for each of those.

        Returns:
            A group for each class that occurs, lowest first. In a ranking, the classes are the degrees of relevance.
        """
        classes = self.target if self.labels is None or self.decision.task == "ranking" else self.labels
        if classes is None:
            raise ValueError("Grouping by class needs labels, and the data had none.")
        if classes is self.target and self.decision.task == "regression":
            raise ValueError("A regression has no classes. Group by its values: `by_statistic('target')`.")
        return self._groups(classes, classes)

    def by_statistic(self, name: str, groups: int = 7) -> list[Group]:
        """Every measure by quantile of a graph statistic.

        Args:
            name: A key of ``statistics``; in regression with labels also ``"target"``.
            groups: How many groups of equal size. Equal values stay together, so ties give fewer.

        Returns:
            The groups, lowest first.
        """
        known = dict(self.statistics)
        if self.decision.task == "regression" and self.target is not None:
            known["target"] = self.target
        check_choice("name", name, known)
        check_count("groups", groups)
        return self._groups(quantile_groups(known[name], groups), known[name])

    def _groups(self, group: Tensor, values: Tensor) -> list[Group]:
        parts = (group == number for number in group.unique())
        return [Group(float(values[own].min()), float(values[own].max()), self._answers.summary(own)) for own in parts]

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
                found.append(self._answers.of_models(self.probs[teams].mean(1)).summary())
            means = {m: float(torch.tensor([summary[m].mean for summary in found]).nanmean()) for m in found[0]}
            out.append(EnsembleSize(size, means.get("disagreement", math.nan), means.get("accuracy"), means))
        return out

    def to_frame(self) -> "pd.DataFrame":
        """The items as a table. ``summary.to_frame()`` has the measures.

        Returns:
            A row for each item: its ``id``; where there are such, its link's ``source`` and ``destination``, its
            ``label`` column, ``query`` and ``target``; its ``instability``, the statistics, and each member's decision.
        """
        ends = {} if self.ends is None else {"source": self.ends[:, 0], "destination": self.ends[:, 1]}
        columns = {"id": self.ids} | ends | {"label": self.labels, "query": self.queries, "target": self.target}
        columns |= {"instability": self.instability} | self.statistics
        is_whole = self.decision.task != "regression" and not bool(self.decisions.isnan().any())
        columns |= {f"member_{m}": own.long() if is_whole else own for m, own in enumerate(self.decisions)}
        return frame_of(columns)

    def _caption(self) -> str:
        (members, items, _), level = self.probs.shape, "link" if self.level == "edge" else self.level
        return f"{self.decision.task} of {items:,} {level} items by {members} members"

    def _overview(self) -> "pd.DataFrame":
        return self.summary.to_frame()
