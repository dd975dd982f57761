"""The members' predictions, and everything that follows from them without the models."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from .._checks import check_choice, check_count
from ..model import Classification
from ._functional import stability_summary, tally_predictions
from ._inputs import InputFormat
from ._measures import StabilitySummary, mean_measures, summarize
from ._structure import quantile_groups

_SHUFFLES = 10


def vote_counts(scores: Tensor) -> Tensor:
    """``[items, classes]`` from ``[members, items, classes]``: how many members chose each class."""
    chosen = Classification.decide(scores).t()
    votes = scores.new_zeros(scores.shape[1:], dtype=torch.float32)
    votes.scatter_add_(1, chosen, votes.new_ones(chosen.shape))
    return votes.masked_fill(scores.isnan().any(2).any(0).unsqueeze(1), math.nan)


def item_instability(votes: Tensor) -> Tensor:
    """``[items]`` from :func:`vote_counts`: the share of pairs of members that disagree."""
    members = votes.sum(1)
    return (members**2 - (votes**2).sum(1)) / (members * (members - 1))


@dataclass(frozen=True)
class Item:
    """One node, graph or link, and how the members voted on it.

    Attributes:
        id: The node's id, or the position of the graph or link in the data set.
        instability: The share of pairs of members that disagree on it.
        vote_entropy: The entropy of the votes, in nats.
        target: Its true class, if the data has labels.
        votes: How many members chose each class.
        label: The column, in a multi-label task.
    """

    id: int
    instability: float
    vote_entropy: float
    target: int | None
    votes: dict[int, int]
    label: int | None = None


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
    """How steady an ensemble is that averages its members' probabilities.

    Attributes:
        size: The members in each ensemble.
        disagreement: Between two such ensembles that share no member.
        accuracy: Of one such ensemble, if the data has labels.
    """

    size: int
    disagreement: float
    accuracy: float | None


@dataclass(frozen=True)
class StabilityResult:
    """What ``analyze_stability`` found. Everything here works without the models.

    Attributes:
        probs: ``[members, items, classes]``. In a multi-label task, each pair of item and label is a binary item.
        target: ``[items]``: the true classes, if the data has labels.
        ids: ``[items]``: node ids, or the positions of graphs or links in the data set.
        level: What an item is: ``"node"``, ``"edge"`` or ``"graph"``.
        labels: ``[items]``: in a multi-label task, the column that each item stands for.
        statistics: ``[items]`` by name: ``pagerank``, ``degree``, ``clustering`` and ``k_core`` for nodes, and
            ``nodes`` for graphs.
        cka: Mean linear CKA between members, by layer.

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

    @cached_property
    def summary(self) -> StabilitySummary:
        """Every measure over all items."""
        return stability_summary(self.probs, self.target)

    @cached_property
    def votes(self) -> Tensor:
        """``[items, classes]``: how many members chose each class; NaN where a member's output was."""
        return vote_counts(self.probs)

    @property
    def instability(self) -> Tensor:
        """``[items]``: the share of pairs of members that disagree on the item."""
        return item_instability(self.votes)

    @property
    def vote_entropy(self) -> Tensor:
        """``[items]``: the entropy of the members' votes, in nats."""
        return torch.special.entr(self.votes / len(self.probs)).sum(1)

    @property
    def prevalence(self) -> Tensor:
        """``[members, classes]``: the share of items that each member puts into each class."""
        chosen = Classification.decide(self.probs)
        shares = torch.stack([row.bincount(minlength=self.probs.size(2)) for row in chosen]) / chosen.size(1)
        return shares.masked_fill(self.probs.isnan().flatten(1).any(1, keepdim=True), math.nan)

    def worst(self, k: int = 10) -> list[Item]:
        """The items on which the members disagree most.

        Args:
            k: How many at most.

        Returns:
            The least stable first. Items on which all members agree are never listed.
        """
        check_count("k", k)
        instability, entropy, items = self.instability, self.vote_entropy, []
        order = instability.nan_to_num().argsort(descending=True, stable=True)
        for i in order[instability[order] > 0][:k].tolist():
            target, label = (None if values is None else int(values[i]) for values in (self.target, self.labels))
            votes = {chosen: int(count) for chosen, count in enumerate(self.votes[i].tolist()) if count}
            items.append(Item(int(self.ids[i]), float(instability[i]), float(entropy[i]), target, votes, label))
        return items

    def by_class(self) -> list[Group]:
        """Every measure for each true class; in a multi-label task, for each label.

        Returns:
            A group for each class that occurs, lowest first.
        """
        classes = self.target if self.labels is None else self.labels
        if classes is None:
            raise ValueError("Grouping by class needs labels, and the data had none.")
        return self._groups(classes, classes)

    def by_statistic(self, name: str, groups: int = 7) -> list[Group]:
        """Every measure by quantile of a graph statistic.

        Args:
            name: A key of ``statistics``.
            groups: How many groups of equal size. Equal values stay together, so ties give fewer.

        Returns:
            The groups, lowest first.
        """
        check_choice("name", name, self.statistics)
        check_count("groups", groups)
        return self._groups(quantile_groups(self.statistics[name], groups), self.statistics[name])

    def _groups(self, group: Tensor, values: Tensor) -> list[Group]:
        out = []
        for inside in (group == number for number in group.unique()):
            target = None if self.target is None else self.target[inside]
            summary = summarize(*tally_predictions(self.probs[:, inside], target, None, InputFormat()), warn=False)
            out.append(Group(float(values[inside].min()), float(values[inside].max()), summary))
        return out

    def ensemble_sizes(self) -> list[EnsembleSize]:
        """What averaging k members buys, over ten ways to deal them out into ensembles.

        Returns:
            An entry for each k of 1, 2, 3, 5, 10, 25, 50 and 100 up to half the members, and for that half.
        """
        members, generator = len(self.probs), torch.Generator().manual_seed(0)
        measures = ["disagreement"] if self.target is None else ["disagreement", "accuracy"]
        out = []
        for size in sorted({k for k in (1, 2, 3, 5, 10, 25, 50, 100, members // 2) if 2 * k <= members}):
            found = []
            for _ in range(_SHUFFLES if size > 1 else 1):
                teams = torch.randperm(members, generator=generator)[: members // size * size].view(-1, size)
                total, _ = tally_predictions(self.probs[teams].mean(1), self.target, measures, InputFormat())
                found.append(torch.stack(list(mean_measures(total, measures, warn=False).values())))
            disagreement, *accuracy = torch.stack(found).mean(0).tolist()
            out.append(EnsembleSize(size, disagreement, accuracy[0] if accuracy else None))
        return out
