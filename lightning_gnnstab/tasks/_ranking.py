"""Ranking: the decision is whether an item is among its query's top k."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..measures import StabilitySummary, Sums, shared_counts, top_k_flags, top_k_values, warn_if_all_are_listed
from ..numerics import positions, segment_mean
from ._answers import Answers
from ._regression import Regression
from ._task import Measure

DEFAULT_TOP_K = 10
_MEASURES = {"top_k_overlap": Measure("Overlap of the top lists", "The share of a query's list that two models share")}


class Ranking(Regression):
    """Outputs are scores ``[rows, 1, 1]``, or ``[queries, candidates, 1]``. Labels say how relevant each is."""

    name, options, column, measures = "ranking", ("top_k", "query"), "candidate", _MEASURES
    has_queries, is_continuous = True, False

    def check(self, raw: Tensor) -> None:
        if raw.size(1) == 2:
            raise ValueError(
                "A ranking needs one score for each item, and the output has two columns. If they are classes, pass "
                "their difference: `ModelAdapter(forward=lambda module, data: module(data).diff(dim=1))`."
            )

    def _without(self, labels: Tensor, ignore_index: int, name: str) -> Tensor:
        return labels.masked_fill(labels == ignore_index, math.nan)

    @property
    def _k(self) -> int:
        return self.decision.top_k or DEFAULT_TOP_K

    def _decided(self, values: Tensor, labels: Tensor | None, queries: Tensor | None) -> tuple[Tensor, Tensor]:
        scores = values[..., 0]
        flags, weights = top_k_flags(scores, _or_one_query(queries, scores), self._k)
        return flags.to(scores.dtype).masked_fill(scores.isnan(), math.nan), weights

    def is_invalid(self, values: Tensor) -> Tensor:
        """An infinite score may be given on purpose."""
        return values.isnan()

    def tally(self, answers: Answers) -> Sums:
        flags, invalid = answers.decided == 1, answers.decided.isnan().sum(1)
        both, items = shared_counts(flags, answers.weights), invalid.new_tensor(flags.size(1))
        return {"both": both, "invalid": invalid, "items": items, "listed": flags[0].sum()}

    def summarize(self, sums: Sums, *, warn: bool = False) -> StabilitySummary:
        if warn:
            warn_if_all_are_listed(int(sums["items"]), int(sums["listed"]), self._k)
        return top_k_values(sums["both"], sums["invalid"], sums["items"]).summary(warn=warn)

    def changes(self, is_binary: bool, labelled: bool) -> list[str]:
        return ["top_k_overlap", *["lost_positives"] * labelled]

    def qualities(self, answers: Answers) -> list[str]:
        """The labels must be grades from 0, for irrelevant, upwards."""
        target = answers.target
        are_grades = target is not None and bool(((target >= 0) & (target == target.round())).all())
        return ["average_precision"] * are_grades

    def quality(self, name: str, answers: Answers, model: int) -> float:
        """A mean over the queries."""
        assert answers.target is not None
        scores, relevant = answers.values[model, :, 0], answers.target > 0
        if not relevant.any():
            return math.nan
        query = answers.query_numbers
        order = scores.argsort(descending=True, stable=True)  # of equal scores, the earlier item comes first
        order = order[query[order].argsort(stable=True)]
        size, hits = int(query.max()) + 1, relevant[order]
        places, owners = positions(query[order], size)[hits], query[order][hits]
        precisions = (positions(owners, size) + 1).cpu().double() / (places + 1).cpu()
        return float(segment_mean(precisions, owners.cpu(), size)[owners.unique().cpu()].mean())

    def groupings(self, answers: Answers) -> dict[str, Tensor]:
        return {}

    def subject(self, answers: Answers, names: Sequence[str]) -> str:
        return self.name

    def rule(self, is_binary: bool) -> str:
        return f" by the top {self._k} of each list"


def _or_one_query(queries: Tensor | None, scores: Tensor) -> Tensor:
    return scores.new_zeros(scores.size(-1), dtype=torch.long) if queries is None else queries
