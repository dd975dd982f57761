"""Several members' explanations of the same items: how far they overlap, and their consensus."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ...numerics import doubled_ranks, joined, pointers, segment_sum, wide_float
from ..engine import ExplainedBatch
from ..masks import cut

Ballot = dict[str, Tensor]
"""What is kept of one member's explanations, on the CPU: the fields of ``Votes`` without their first dimension."""


def ballot_of(batch: ExplainedBatch) -> Ballot:
    field = batch.in_field
    item, chosen = batch.units.graph[field].cpu(), batch.explanation[field].cpu()
    decisions = batch.decisions.cpu()
    is_one_class = decisions.size(1) == 1 and not decisions.is_floating_point()
    return {
        "rows": batch.rows.cpu(),
        "counts": item.bincount(minlength=len(batch)),
        "classes": decisions[:, 0].long() if is_one_class else torch.zeros(len(batch), dtype=torch.long),
        "answered": batch.confidence.isfinite().cpu(),
        "chosen": chosen,
        "ranks": doubled_ranks(batch.importance[field].cpu(), item, len(batch)).int(),
    }


@dataclass(frozen=True)
class Votes:
    """One explainer on every member. The units are those of the items' fields, in the order of the batches."""

    rows: Tensor
    """``[items]``: their positions in the forward pass."""
    counts: Tensor
    """``[items]``: how many units each has."""
    classes: Tensor
    """``[members, items]``: the class that is explained; 0 where it is a value, or several labels together."""
    answered: Tensor
    """``[members, items]``: the member's output is a number."""
    chosen: Tensor
    """``[members, units]``: part of the member's explanation."""
    ranks: Tensor
    """``[members, units]``: from 1 to twice the item's count less 1."""

    @classmethod
    def of(cls, ballots: Sequence[Sequence[Ballot]]) -> "Votes":
        """From each member's batches."""
        first, *others = members = [joined(parts) for parts in ballots]
        if not all(torch.equal(member["counts"], first["counts"]) for member in others):
            raise ValueError("The members' receptive fields differ. Give one depth with `ModelAdapter(num_hops=...)`.")
        own = {key: torch.stack([each[key] for each in members]) for key in ("classes", "answered", "chosen", "ranks")}
        return cls(first["rows"], first["counts"], **own)

    @property
    def item_of_unit(self) -> Tensor:
        return torch.repeat_interleave(self.counts)

    @property
    def sizes(self) -> Tensor:
        """``[members, items]``: of the explanations."""
        item = self.item_of_unit
        return torch.stack([segment_sum(chosen, item, len(self.rows)) for chosen in self.chosen])

    def overlap(self) -> dict[str, Tensor]:
        """By item: the share of one member's explanation that is in another's, and what ``chance`` would give."""
        votes, sizes = self.chosen.sum(0), self.sizes
        possible = sizes.sum(0) * (len(sizes) - 1)
        return {
            "overlap": segment_sum(votes * (votes - 1), self.item_of_unit, len(self.rows)) / possible,
            "chance": (sizes.sum(0) ** 2 - (sizes**2).sum(0)) / self.counts / possible,
        }

    def on(self, batch: ExplainedBatch) -> "Votes":
        """Those of the batch's items, with its units ``in_field``. They are a run of ``rows``."""
        start = int(torch.searchsorted(self.rows, batch.rows[0].cpu()))
        items, ends = slice(start, start + len(batch)), pointers(self.counts)
        units = slice(int(ends[items.start]), int(ends[items.stop]))
        by_item = (self.rows[items], self.counts[items], self.classes[:, items], self.answered[:, items])
        return Votes(*by_item, self.chosen[:, units], self.ranks[:, units])

    def voters(self, without: int | None = None) -> Tensor:
        """``[members, items]``: those that explain the most common class; of equally common ones, the lowest."""
        eligible = self.answered.clone()
        if without is not None:
            eligible[without] = False
        common = (one_hot(self.classes) * eligible.unsqueeze(2)).sum(0).max(1).indices
        return eligible & (self.classes == common)

    def importance(self, voters: Tensor) -> Tensor:
        """``[units]``: the voters' mean rank, as a share of the item's units; NaN where nobody votes."""
        item = self.item_of_unit
        total = torch.zeros_like(item)
        for ranks, votes in zip(self.ranks, voters, strict=True):
            total += ranks * votes[item]
        return total.double() / (2 * self.counts * voters.sum(0))[item]

    def agreement(self, voters: Tensor) -> Tensor:
        """``[units]``: the share of all members that vote and have the unit in their explanation."""
        return (self.chosen & voters[:, self.item_of_unit]).sum(0) / len(voters)

    def consensus(self, batch: ExplainedBatch, voters: Tensor) -> ExplainedBatch:
        """The batch that these votes are ``on``, with the consensus as its explanation, of the voters' mean size."""
        importance = spread(self.importance(voters).nan_to_num(0), batch)
        size = ((self.sizes * voters).sum(0) / voters.sum(0).clamp(min=1)).round().long().to(batch.graphs.device)
        return cut(batch, importance, batch.in_field, size)


def spread(values: Tensor, batch: ExplainedBatch) -> Tensor:
    """From the units of the fields to all of the batch's, with 0 outside."""
    values = values.to(batch.graphs.device, wide_float(batch.graphs.device) if values.is_floating_point() else None)
    return values.new_zeros(len(batch.in_field)).masked_scatter_(batch.in_field, values)
