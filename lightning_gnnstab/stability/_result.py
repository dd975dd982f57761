"""The members' predictions, and everything that follows from them without the models."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from .._checks import check_choice, check_count
from ..model import Classification
from ._functional import count
from ._inputs import InputFormat
from ._measures import StabilitySummary, means, summarize
from ._structure import quantile_groups

_SHUFFLES = 10


def vote_counts(scores: Tensor) -> Tensor:
    chosen = Classification.decide(scores).t()
    votes = scores.new_zeros(scores.shape[1:], dtype=torch.float32)
    votes.scatter_add_(1, chosen, votes.new_ones(chosen.shape))
    return votes.masked_fill(scores.isnan().any(2).any(0).unsqueeze(1), math.nan)


def item_instability(votes: Tensor) -> Tensor:
    members = votes.sum(1)
    return (members**2 - (votes**2).sum(1)) / (members * (members - 1))


@dataclass(frozen=True)
class Item:
    id: int
    instability: float
    vote_entropy: float
    target: int | None
    votes: dict[int, int]
    """How many members chose each class."""
    label: int | None = None
    """The column, in a multi-label task."""


@dataclass(frozen=True)
class Group:
    """Items whose class or statistic lies between ``low`` and ``high``."""

    low: float
    high: float
    summary: StabilitySummary


@dataclass(frozen=True)
class EnsembleSize:
    """How far two disjoint ensembles of ``size`` members, each averaging its probabilities, disagree."""

    size: int
    disagreement: float
    accuracy: float | None


@dataclass(frozen=True)
class StabilityResult:
    """What ``analyze_stability`` found."""

    probs: Tensor
    """``[members, items, classes]``."""
    target: Tensor | None
    ids: Tensor
    """Node ids, or the positions of graphs or links in the data set."""
    level: str
    labels: Tensor | None = None
    """In a multi-label task, the column that each item stands for."""
    statistics: dict[str, Tensor] = field(default_factory=dict)
    cka: dict[str, float] = field(default_factory=dict)
    """Mean linear CKA between members, by layer."""

    @cached_property
    def summary(self) -> StabilitySummary:
        """Every measure over all items."""
        return summarize(*count(self.probs, self.target, None, InputFormat())[:2])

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
        """Up to ``k`` items on which the members disagree, the least stable first."""
        check_count("k", k)
        instability, entropy = self.instability, self.vote_entropy
        return [
            Item(
                int(self.ids[i]),
                float(instability[i]),
                float(entropy[i]),
                None if self.target is None else int(self.target[i]),
                {c: int(n) for c, n in enumerate(self.votes[i].tolist()) if n},
                None if self.labels is None else int(self.labels[i]),
            )
            for i in instability.nan_to_num().argsort(descending=True, stable=True)[:k].tolist()
            if instability[i] > 0
        ]

    def by_class(self) -> list[Group]:
        """Every measure for each true class; in a multi-label task, for each label."""
        classes = self.target if self.labels is None else self.labels
        if classes is None:
            raise ValueError("Grouping by class needs labels, and the data had none.")
        return self._groups(classes, classes)

    def by_statistic(self, name: str, groups: int = 7) -> list[Group]:
        """Every measure by septile of one of ``statistics``, lowest first. Ties give fewer groups."""
        check_choice("name", name, self.statistics)
        check_count("groups", groups)
        return self._groups(quantile_groups(self.statistics[name], groups), self.statistics[name])

    def _groups(self, group: Tensor, values: Tensor) -> list[Group]:
        out = []
        for inside in (group == number for number in group.unique()):
            target = None if self.target is None else self.target[inside]
            summary = summarize(*count(self.probs[:, inside], target, None, InputFormat())[:2], warn=False)
            out.append(Group(float(values[inside].min()), float(values[inside].max()), summary))
        return out

    def ensemble_sizes(self) -> list[EnsembleSize]:
        """What averaging k members buys, for k up to half of them, over ten ways to deal them out."""
        members, generator = len(self.probs), torch.Generator().manual_seed(0)
        measures = ["disagreement"] if self.target is None else ["disagreement", "accuracy"]
        out = []
        for size in sorted({k for k in (1, 2, 3, 5, 10, 25, 50, 100, members // 2) if 2 * k <= members}):
            found = []
            for _ in range(_SHUFFLES if size > 1 else 1):
                teams = torch.randperm(members, generator=generator)[: members // size * size].view(-1, size)
                total, _, _ = count(self.probs[teams].mean(1), self.target, measures, InputFormat())
                found.append(torch.stack(list(means(total, measures, warn=False).values())))
            disagreement, *accuracy = torch.stack(found).mean(0).tolist()
            out.append(EnsembleSize(size, disagreement, accuracy[0] if accuracy else None))
        return out
