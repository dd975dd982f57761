"""The overlaps as torchmetrics Metrics."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics.utilities import dim_zero_cat

from .._checks import check_count
from ..measures import (
    InputFormat,
    PairValues,
    Preds,
    StabilitySummary,
    positive_values,
    read_positives,
    read_rankings,
    shared_counts,
    top_k_flags,
    top_k_values,
    warn_if_all_are_listed,
)
from ..numerics import wide_float
from ._member_metric import MemberMetric

_FEWEST_TO_PRUNE = 4096
_MOST_PIECES = 64


class _Overlap(MemberMetric):
    higher_is_better = True
    plot_lower_bound, plot_upper_bound = 0.0, 1.0

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._add_sum("sum_items")
        self._add_sum("sum_invalid")

    def _shapes(self, members: int, columns: int) -> dict[str, tuple[int, ...]]:
        return {"sum_invalid": (members,)}

    def _count(self, values: Tensor, labelled: bool) -> None:
        self._fix_layout(len(values), 1, labelled, values.device)
        self._accumulate("sum_items", torch.tensor(values.size(1), device=values.device))
        self._accumulate("sum_invalid", values.isnan().sum(1))

    def _state(self, name: str, rank: int) -> Tensor:
        """Before any update, that of two members."""
        return getattr(self, name).expand([int(self.layout[0]) or 2] * rank)

    def _values(self) -> PairValues:
        raise NotImplementedError

    def compute(self) -> Tensor:
        """The overlap over all items since ``reset``.

        Returns:
            A scalar from 0 to 1; NaN, with a warning, if it is undefined.
        """
        (value,) = self._values().means().values()
        return value

    def summary(self) -> StabilitySummary:
        """The result with its spread. Under DDP, call it on all ranks.

        Returns:
            An ``Estimate``, and the ``[members, members]`` values behind it.
        """
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return self._values().summary()


class PositiveOverlap(_Overlap):
    """Jaccard's index of the items that two members call positive: :func:`positive_overlap` as a Metric.

    Args:
        threshold: The probability from which an item is positive, or one for each label.
        from_logits: The scores are logits or log-probabilities, not probabilities.
        multilabel: Each column is a yes-or-no label. By default it is so for more than two columns.
        ignore_index: Items with this target, or a NaN target, are left out.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> PositiveOverlap(0.2)(torch.tensor([[0.9, 0.3, 0.1], [0.8, 0.1, 0.1]]).unsqueeze(-1))
        tensor(0.5000)
    """

    def __init__(
        self,
        threshold: float | Sequence[float] = 0.5,
        *,
        from_logits: bool = False,
        multilabel: bool | None = None,
        ignore_index: int | None = -100,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._form = InputFormat(from_logits, multilabel, ignore_index, threshold)
        self._configure(type(self).__name__, self._form)
        self._add_sum("sum_both")

    def _shapes(self, members: int, columns: int) -> dict[str, tuple[int, ...]]:
        return super()._shapes(members, columns) | {"sum_both": (members, members)}

    def update(self, probs: Preds, target: Tensor | None = None) -> None:
        """Add a batch of items.

        Args:
            probs: ``[members, items, 1]``, two columns whose second is the positive class, or one for each label.
            target: The true classes; only needed to leave unlabelled items out.
        """
        self._check_resampled_axis(probs)
        chosen = read_positives(probs, target, self._form)
        self._count(chosen, target is not None)
        self._accumulate("sum_both", shared_counts(chosen == 1))

    def _values(self) -> PairValues:
        return positive_values(self._state("sum_both", 2), self._state("sum_invalid", 1), self._state("sum_items", 0))


class TopKOverlap(_Overlap):
    """The share of a query's top k items that two members have in common: :func:`top_k_overlap` as a Metric.

    A query's items may come in any updates and on any ranks. Only those in some member's top k are kept for long.

    Args:
        k: The length of a list. A query with fewer items lists them all.
        **kwargs: Go on to ``torchmetrics.Metric``, such as ``sync_on_compute``.

    Example:
        >>> TopKOverlap(2)(torch.tensor([[3.0, 2.0, 1.0], [3.0, 1.0, 2.0]]))
        tensor(0.5000)
    """

    scores: Any
    queries: Any

    def __init__(self, k: int = 10, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_count("k", k)
        self.k = k
        self._configure(type(self).__name__, k)
        # Flat, item by item: ranks can join lists of one dimension whatever their lengths.
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("queries", [], dist_reduce_fx="cat")

    def update(self, scores: Preds, indexes: Tensor | None = None) -> None:
        """Add a batch of items.

        Args:
            scores: ``[members, items]``; higher is better. Of equal scores, the one that came first ranks first.
            indexes: ``[items]``: each item's query. By default all items of all updates share one.
        """
        self._check_resampled_axis(scores)
        scores, queries = read_rankings(scores, indexes)
        self._count(scores, False)
        self.scores = [*self.scores, scores.t().flatten().to(wide_float(scores.device), copy=True)]
        self.queries = [*self.queries, queries.clone()]
        self._prune()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Update, and return the value for this batch alone.

        Args:
            *args: Those of ``update``.
            **kwargs: Likewise.

        Returns:
            What ``compute`` would give for this batch.
        """
        earlier = list(self.scores), list(self.queries)  # torchmetrics empties the lists themselves meanwhile
        try:
            value = super().forward(*args, **kwargs)
        except BaseException:
            self.scores, self.queries = earlier
            raise
        self._prune()
        return value

    def _prune(self) -> None:
        """Once the new items outnumber those kept last time, so that the cost stays in proportion."""
        if sum(map(len, self.queries[1:])) > max(len(self.queries[0]), _FEWEST_TO_PRUNE):
            scores, queries = self._kept()
            listed = top_k_flags(scores, queries, self.k)[0].any(0)
            self.scores, self.queries = [scores.t()[listed].flatten()], [queries[listed]]
        elif len(self.queries) > _MOST_PIECES:
            self.scores, self.queries = ([own[0], torch.cat(own[1:])] for own in (self.scores, self.queries))

    def _kept(self) -> tuple[Tensor, Tensor]:
        self._fill_empty_lists()
        return dim_zero_cat(self.scores).view(-1, int(self.layout[0]) or 2).t(), dim_zero_cat(self.queries)

    def _fill_empty_lists(self) -> None:
        if isinstance(self.queries, list) and not self.queries:
            self.scores = [torch.zeros(0, dtype=wide_float(self.device), device=self.device)]
            self.queries = [torch.zeros(0, dtype=torch.long, device=self.device)]

    def sync(self, *args: Any, **kwargs: Any) -> None:
        """Join the states of all ranks, also of those without any update.

        Args:
            *args: Those of ``torchmetrics.Metric.sync``.
            **kwargs: Likewise.
        """
        self._fill_empty_lists()
        super().sync(*args, **kwargs)

    def _values(self) -> PairValues:
        flags, weights = top_k_flags(*self._kept(), self.k)
        items = self._state("sum_items", 0)
        warn_if_all_are_listed(int(items), int(flags[0].sum()), self.k)
        return top_k_values(shared_counts(flags, weights), self._state("sum_invalid", 1), items)
