"""What the callbacks sum over an epoch, for each task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, TypeVar

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from .._checks import warn
from ..model import (
    UNLABELLED,
    Classification,
    ModelAdapter,
    Predictions,
    QueryNumbers,
    classification_of,
    stack_outputs,
)
from ..stability import (
    Decision,
    FlipMetrics,
    PositiveOverlap,
    RegressionFlipMetrics,
    RegressionMetrics,
    StabilityMetrics,
    StabilitySummary,
    TopKOverlap,
    decision_of,
    item_instability,
    merged,
    vote_counts,
)
from ..training import gathered

_BATCHES_PER_UPDATE = 16
BINS = 20
T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    """What decides which measures apply."""

    decision: Decision
    is_binary: bool

    @classmethod
    def of(cls, found: Predictions) -> "Kind":
        decision = decision_of(found.adapter)
        return cls(decision, decision.task == "classification" and found.outputs.size(2) == 2)


class PerLoader(Generic[T]):
    """A tracker that is made once a batch has shown the task."""

    def __init__(self, make: Callable[[Kind], T], adapter: ModelAdapter) -> None:
        self._make, self._kind = make, Kind(decision_of(adapter), False)
        self._tracker: T | None = None

    def of(self, found: Predictions) -> T | None:
        """``None`` for a batch whose labels are all missing, and which therefore tells nothing."""
        if found.adapter.task is None:
            return None
        if self._tracker is None:
            self._kind = Kind.of(found)
            self._tracker = self._make(self._kind)
        return self._tracker

    def settled(self, trainer: Trainer) -> T:
        """Every rank must then sum the same states."""
        kinds = {kind for kind in gathered(trainer, self._tracker and self._kind) if kind is not None}
        if len(kinds) > 1:
            tasks = sorted(kind.decision.task for kind in kinds)
            raise ValueError(f"The ranks' labels suggest different tasks, {tasks}. Set `ModelAdapter(task=...)`.")
        return self._tracker or self._make(next(iter(kinds), self._kind))


def _labelled(values: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """``[models, rows, labels, ...]`` as ``[models, items, ...]``, without the unlabelled items."""
    values = values.flatten(1, 2)
    if labels is None:
        return values, None
    if labels.size(1) == 1:  # rows without any label were dropped when they were read
        return values, labels.flatten()
    known = ~labels.flatten().isnan() if labels.is_floating_point() else labels.flatten() != UNLABELLED
    return values[:, known], labels.flatten()[known]


def _decided(outputs: Tensor, found: Predictions) -> Tensor:
    """``[models, rows, labels]`` classes as floats, with NaN where a model has diverged."""
    classes = Classification.decide_columns(outputs.flatten(1, 2).mT).view(outputs.shape[:3])
    if found.adapter.threshold is None:
        return classes
    return classification_of(found.adapter).decide(outputs).to(classes).where(~classes.isnan(), math.nan)


def _decided_by_each(outputs: Tensor, models: Sequence[Predictions]) -> Tensor:
    """Recorded predictions keep their own scale and threshold."""
    if all(found.adapter.threshold is None for found in models):
        return _decided(outputs, models[0])
    return torch.cat([_decided(own, found) for own, found in zip(outputs.split(1), models, strict=True)])


def _ranked(outputs: Tensor, found: Predictions, queries: Tensor) -> tuple[Tensor, Tensor]:
    scores = _labelled(outputs[..., 0], found.labels)[0]
    return scores, _labelled(queries.view(1, -1, 1).expand(1, *outputs.shape[1:3]), found.labels)[0][0]


class Agreement:
    """Among members."""

    def __init__(self, trainer: Trainer, device: torch.device, has_histogram: bool, kind: Kind) -> None:
        self._decision, self._queries = kind.decision, QueryNumbers(trainer.global_rank, trainer.world_size)
        self.histogram: Tensor | None = None
        """How many items have each share of disagreeing pairs."""
        self._overlap = PositiveOverlap().to(device) if kind.is_binary else None
        if kind.decision.task == "regression":
            self._metric: RegressionMetrics | TopKOverlap | StabilityMetrics = RegressionMetrics(
                kind.decision.tolerance
            )
        elif kind.decision.top_k is not None:
            self._metric = TopKOverlap(kind.decision.top_k)
        elif thresholds := kind.decision.thresholds:
            self._metric = StabilityMetrics(multilabel=True, ignore_index=None, threshold=thresholds)
        else:
            self._metric = StabilityMetrics(from_logits=True, multilabel=False)
        if has_histogram and kind.decision.task == "classification":
            self.histogram = torch.zeros(BINS, device=device)
        self._metric.to(device)

    def add(self, members: Sequence[Predictions]) -> None:
        outputs, first = stack_outputs(members), members[0]
        if first.queries is not None:
            self._metric.update(*_ranked(outputs, first, self._queries.of(first.queries, first.queries_are_shared)))
        elif self._decision.task == "regression":
            self._metric.update(outputs[..., 0], first.labels)
        else:
            self._add_classes(outputs, first)

    def _add_classes(self, outputs: Tensor, first: Predictions) -> None:
        if self._decision.thresholds:
            labels = None if first.labels is None else first.labels.where(first.labels != UNLABELLED, math.nan)
            self._metric.update(classification_of(first.adapter).values(outputs)[..., 1], labels)
        else:
            self._metric.update(*_labelled(outputs, first.labels))
        if self._overlap is not None or self.histogram is not None:
            decided = _labelled(_decided(outputs, first), first.labels)[0]
            if self._overlap is not None:
                self._overlap.update(decided.unsqueeze(-1))
            if self.histogram is not None:
                # `histc` is refused on CUDA in deterministic mode.
                shares = item_instability(vote_counts(decided, outputs.size(3)))
                bins = (shares[~shares.isnan()] * BINS).long().clamp_(max=BINS - 1)
                self.histogram = self.histogram + bins.bincount(minlength=BINS)

    def summary(self) -> StabilitySummary:
        found = self._metric.summary()
        return found if self._overlap is None else merged(found, self._overlap.summary())


class Changes:
    """Within pairs of a model and a reference, averaged over the pairs."""

    def __init__(self, trainer: Trainer, device: torch.device, num_pairs: int, kind: Kind) -> None:
        self._trainer, self._kind, self._num_pairs = trainer, kind, num_pairs
        self._queries = QueryNumbers(trainer.global_rank, trainer.world_size)
        self._pending: list[tuple[Tensor, Tensor | None]] = []
        self._positives = torch.zeros(num_pairs, 2, device=device, dtype=torch.long)
        """For each pair, the items that both call positive, and that either does."""
        if kind.decision.task == "regression":
            self._metric: RegressionFlipMetrics | TopKOverlap | FlipMetrics = RegressionFlipMetrics(
                kind.decision.tolerance
            )
        else:
            self._metric = FlipMetrics() if kind.decision.top_k is None else TopKOverlap(kind.decision.top_k)
        self._metric.to(device)

    def add(self, pairs: Sequence[tuple[Predictions, Predictions]]) -> None:
        """One batch, as each model and then its reference answers it."""
        first = pairs[0][0]
        queries = None if first.queries is None else self._queries.of(first.queries, first.queries_are_shared)
        for number, pair in enumerate(pairs):
            outputs = stack_outputs(pair)
            if queries is not None:  # each pair has lists of its own
                self._metric.update(*_ranked(outputs, first, queries * self._num_pairs + number))
            elif isinstance(self._metric, RegressionFlipMetrics):
                self._metric.update(outputs[0, ..., 0], outputs[1, ..., 0], first.labels)
            else:
                self._pending.append(_labelled(_decided_by_each(outputs, pair), first.labels))
                if self._kind.is_binary:
                    is_positive = self._pending[-1][0] == 1
                    self._positives[number] += torch.stack([is_positive.all(0), is_positive.any(0)]).sum(1)
        if len(self._pending) >= _BATCHES_PER_UPDATE:
            self._count_pending()

    def _count_pending(self) -> None:
        """Counting costs nearly as much as a small model's batch, so several are counted together."""
        pending, self._pending = self._pending, []
        for labelled, parts in groupby(pending, lambda part: part[1] is not None):
            classes, targets = zip(*parts, strict=True)
            self._metric.update(*torch.cat(classes, 1), torch.cat(targets) if labelled else None)  # type: ignore[call-arg]

    def compute(self) -> dict[str, Tensor]:
        self._count_pending()
        found = self._metric.compute()
        if isinstance(found, Tensor):
            return {"churn_top_k_overlap": found}
        if self._kind.is_binary:
            both, either = torch.stack(gathered(self._trainer, self._positives.cpu())).sum(0).t()
            found["churn_positive_overlap"] = (both / either).nanmean().where(~found["churn"].cpu().isnan(), math.nan)
            if not either.any() and not found["churn"].isnan():
                warn("churn_positive_overlap is NaN: no item is predicted to be positive.")
        return found

    def unknown(self) -> dict[str, Tensor]:
        """NaN for every key, where there is no reference."""
        decision, keys = self._kind.decision, ["churn", "negative_flips", "positive_flips"]
        if decision.task == "ranking":
            keys = ["churn_top_k_overlap"]
        elif decision.task == "regression":
            keys = ["churn_mae", *(keys if decision.tolerance is not None else ())]
        return dict.fromkeys([*keys, *["churn_positive_overlap"] * self._kind.is_binary], torch.tensor(math.nan))
