"""Classification: by the likeliest class, or by a threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from .._checks import warn
from .._numbers import counted, listed
from ..measures import (
    FLIPS,
    UNLABELLED,
    ClassScores,
    StabilitySummary,
    Sums,
    Tally,
    applicable_measures,
    check_thresholds_fit,
    class_labels,
    is_positive,
    likeliest,
    likeliest_in_columns,
    log_probabilities,
    merged,
    pair_values,
    places_by,
    positive_values,
    positives,
    probabilities,
    shared_counts,
    tally,
)
from ._answers import Answers, Decision
from ._task import Measure, Task

MASKED = -1e30  # a finite logit keeps a masked class (-inf) from turning differences into NaN
_MEASURES = {
    "disagreement": Measure("Disagreement", "Two models predict different classes"),
    "positive_overlap": Measure("Overlap of positives", "Of what either of two models calls positive, both do"),
    "lower_bound": Measure("Lower bound", "The least that the error rates allow"),
    "upper_bound": Measure("Upper bound", "The most that the error rates allow"),
    "normalized": Measure("Normalized", "Where disagreement lies between the bounds"),
    "true": Measure("True disagreement", "Among the items that a model gets right"),
    "false": Measure("False disagreement", "Among the items that a model gets wrong"),
    "mae": Measure("Output MAE", "Mean difference of two models' probabilities"),
    "symmetric_kl": Measure("Symmetric KL", "Between two models' probabilities, in nats", is_share=False),
    "stable_fraction": Measure("Stable fraction", "All models predict the same class"),
    "accuracy": Measure("Accuracy", "Mean over the models"),
    "error_rate": Measure("Error rate", "Mean over the models"),
}
_MULTILABEL_MEANINGS = {
    "disagreement": "Two models differ on whether a label applies",
    "true": "Among the item-label pairs that a model gets right",
    "false": "Among the item-label pairs that a model gets wrong",
    "stable_fraction": "All models agree on whether a label applies",
    "accuracy": "Of the item-label pairs, as a mean over the models",
}


class Classification(Task):
    """Outputs are logits ``[rows, labels, classes]``. Only multi-label ones have several labels, of two classes."""

    name, options, column, measures = "classification", ("threshold", "multilabel"), "label", _MEASURES
    has_classes = True

    @classmethod
    def for_decision(cls, decision: Decision) -> type[Task]:
        return Thresholded if decision.thresholds else cls

    def _is_binary(self, raw: Tensor) -> bool:
        return raw.size(1) == 1 or bool(self.multilabel)

    def check(self, raw: Tensor) -> None:
        unlike = ((raw < 0) | (raw > 1 + 1e-3)).any()
        if not self._is_binary(raw):
            unlike |= ((raw.sum(1) - 1).abs() > 2e-2).any()
        if self.from_probabilities and bool(unlike):
            raise ValueError(
                f"`output` is 'probs', but the model returned values from {float(raw.min()):.3g} to "
                f"{float(raw.max()):.3g} that are no probabilities. Use output='logits', or `multilabel=True` "
                "if each column is a probability of its own."
            )
        enough = raw.numel() >= (8 if self._is_binary(raw) else 2)
        if not self.from_probabilities and enough and not bool(unlike | raw.isnan().any()):
            warn(
                "The model's outputs look like probabilities but are read as logits. If they are, pass "
                "`adapter=ModelAdapter(output='probs')`. If they are logits that happen to be small, ignore this."
            )

    def read(self, raw: Tensor) -> Tensor:
        if self.from_probabilities:
            probs = torch.stack([1 - raw, raw], -1) if self._is_binary(raw) else raw.unsqueeze(1)
            return probs.clamp(min=torch.finfo(raw.dtype).tiny).log()
        raw = raw.clamp(min=MASKED)
        return torch.stack([-raw / 2, raw / 2], -1) if self._is_binary(raw) else raw.unsqueeze(1)

    def read_labels(self, y: Tensor, shape: Sequence[int], ignore_index: int | None, name: str) -> Tensor:
        rows, columns = shape
        if columns > 1 and y.numel() == rows * columns and rows and y.size(-1) in (columns, y.numel()):
            labels = class_labels(y.reshape(rows, columns), 2, ignore_index, name)
            if self.multilabel is False:
                return likeliest(labels).where((labels == 1).any(1), UNLABELLED).unsqueeze(1)
            if self.multilabel is None and rows > 1 and bool((labels.sum(1) == 1).all()):
                warn(
                    f"{name} looks one-hot but is read as multi-label. Pass `ModelAdapter(multilabel=False)` "
                    "for one class a row, or `multilabel=True` to confirm."
                )
            return labels
        if y.numel() != rows or (self.multilabel and columns > 1):
            raise ValueError(
                f"{name} has shape {list(y.shape)}, which does not fit an output of shape {list(shape)}. "
                "Name the labels with `ModelAdapter(target=...)`."
            )
        return class_labels(y.reshape(rows, 1), max(columns, 2), ignore_index, name)

    def is_labelled(self, labels: Tensor) -> Tensor:
        return labels != UNLABELLED

    def values(self, outputs: Tensor) -> Tensor:
        return probabilities(outputs)

    def average(self, outputs: Tensor) -> Tensor:
        return log_probabilities(outputs).logsumexp(0) - math.log(len(outputs))

    def mismatch(self, outputs: Tensor, goals: Tensor, temperature: float) -> Tensor:
        """KL from the goals. The factor T² keeps the size of its gradient (Hinton et al. 2015)."""
        if temperature != 1:
            return self.mismatch(outputs / temperature, goals / temperature, 1) * temperature**2
        wanted = log_probabilities(goals)
        return (wanted.exp() * (wanted - log_probabilities(outputs))).sum(-1)

    def decide(self, outputs: Tensor) -> Tensor:
        return likeliest(outputs)

    def followed(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``f(G)_c``, the probability of the class; in a multi-label task, its mean over the labels."""
        return _of_class(log_probabilities(outputs), decisions).exp().mean(1)

    def loss(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        return -_of_class(log_probabilities(outputs), decisions).mean(1)

    def evidence(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        return _of_class(outputs, decisions).sum(1)

    def strength(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        others = outputs.scatter(-1, decisions.unsqueeze(-1), -math.inf).logsumexp(-1)
        return (_of_class(outputs, decisions) - others).sum(1)

    def margin(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        lead = _of_class(outputs, decisions) - outputs.scatter(-1, decisions.unsqueeze(-1), -math.inf).amax(-1)
        return lead.masked_fill((self.decide(outputs) != decisions) & ~lead.isnan(), -math.inf).amin(1)

    def divergence(self, outputs: Tensor, intact: Tensor) -> Tensor:
        """In a multi-label task, the mean over the labels."""
        own = log_probabilities(outputs)
        return (own.exp() * (own - log_probabilities(intact))).sum(-1).mean(1).clamp(min=0)

    def agree(self, found: Tensor, expected: Tensor, tolerance: float) -> bool:
        scale = 1 + expected.abs().where(expected > MASKED / 10, 0).amax((1, 2), keepdim=True)
        impossible = (probabilities(found) == 0) & (probabilities(expected) == 0)
        return bool((((found - expected).abs() <= tolerance * scale) | impossible | expected.isnan()).all())

    def _decided(self, values: Tensor, labels: Tensor | None, queries: Tensor | None) -> tuple[Tensor, None]:
        return likeliest_in_columns(values.mT), None

    def tally(self, answers: Answers) -> Sums:
        measures = applicable_measures(None, answers.target is not None, graded=True)
        sums = vars(tally(ClassScores(answers.values, answers.target), False, measures, answers.decided))
        if answers.target is not None:
            sums["labelled"] = sums["items"]
        if answers.values.size(2) == 2:
            sums["both_positive"] = shared_counts(answers.decided == 1)
        return sums

    def summarize(self, sums: Sums, *, warn: bool = False) -> StabilitySummary:
        total = Tally(*(sums[field.name] for field in fields(Tally)))
        found = pair_values(total, applicable_measures(None, "labelled" in sums, graded=True)).summary(warn=warn)
        if "both_positive" not in sums:
            return found
        return merged(found, positive_values(sums["both_positive"], total.invalid, total.items).summary(warn=False))

    def changes(self, is_binary: bool, labelled: bool) -> list[str]:
        of_positives = ["positive_overlap", *["lost_positives"] * labelled]
        return [*(FLIPS if labelled else FLIPS[:1]), *of_positives * is_binary]

    def qualities(self, answers: Answers) -> list[str]:
        return [] if answers.target is None else [*["average_precision"] * (answers.values.size(2) == 2), "accuracy"]

    def quality(self, name: str, answers: Answers, model: int) -> float:
        """Average precision is a mean over the labels."""
        assert answers.target is not None
        scores, target = answers.values[model, :, 1], answers.target.long()
        if name == "accuracy":
            return int((answers.decided[model] == target).sum()) / len(target)
        parts = [slice(None)] if answers.labels is None else [own for _, own in places_by(answers.labels)]
        found = [
            _average_precision(scores[own], target[own] == 1) for own in parts if target[own].min() != target[own].max()
        ]
        return fmean(found) if found else math.nan

    def groupings(self, answers: Answers) -> dict[str, Tensor]:
        if answers.labels is not None:
            return {"label": answers.labels}
        return {} if answers.target is None else {"class": answers.target}

    def words(self, answers: Answers | None = None) -> Mapping[str, Measure]:
        meanings = {} if answers is None or answers.labels is None else _MULTILABEL_MEANINGS
        return {key: replace(m, meaning=meanings.get(key, m.meaning)) for key, m in self.measures.items()}

    def subject(self, answers: Answers, names: Sequence[str]) -> str:
        if answers.labels is not None:
            return f"a yes or no to each of {counted(len(answers.labels.unique()), 'label')}"
        classes = answers.values.size(2)
        return "binary classification" if classes == 2 else f"{classes}-way classification"

    def rule(self, is_binary: bool) -> str:
        return ", positive above a probability of 0.5" if is_binary else ", by the likeliest class"


class Thresholded(Classification):
    """Two classes, of which the second is predicted from a probability on: one for all labels, or one for each."""

    def read(self, raw: Tensor) -> Tensor:
        outputs = super().read(raw)
        check_thresholds_fit(len(self.decision.thresholds), *outputs.shape[1:])
        return outputs

    def decide(self, outputs: Tensor) -> Tensor:
        thresholds = outputs.new_tensor(self.decision.thresholds)
        if self.from_probabilities:  # the way back from a logarithm can end just under the threshold that was met
            return (outputs[..., 1] >= thresholds.log()).long()
        return is_positive(probabilities(outputs)[..., 1], thresholds).long()

    def values(self, outputs: Tensor) -> Tensor:
        """Probabilities that rounding has not carried across the threshold."""
        probs, thresholds = probabilities(outputs), outputs.new_tensor(self.decision.thresholds)
        if self.from_probabilities:
            own, just_under = probs[..., 1], thresholds * (1 - torch.finfo(outputs.dtype).eps)
            probs[..., 1] = torch.where(self.decide(outputs) == 1, own.clamp(min=thresholds), own.clamp(max=just_under))
        return probs

    def margin(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        above = outputs[..., 1] - outputs[..., 0] - outputs.new_tensor(self.decision.thresholds).logit()
        lead = above.where(decisions == 1, -above)
        return lead.masked_fill((self.decide(outputs) != decisions) & ~lead.isnan(), -math.inf).amin(1)

    def _decided(self, values: Tensor, labels: Tensor | None, queries: Tensor | None) -> tuple[Tensor, None]:
        thresholds = values.new_tensor(self.decision.thresholds)
        own = thresholds if len(thresholds) == 1 or labels is None else thresholds[labels]
        return positives(values, own, from_logits=False), None

    def rule(self, is_binary: bool) -> str:
        thresholds = [f"{threshold:g}" for threshold in self.decision.thresholds]
        return f", positive from a probability of {listed(thresholds)}{' in turn' * (len(thresholds) > 1)}"


def _average_precision(scores: Tensor, is_positive: Tensor) -> float:
    """As torchmetrics has it, but without sorting places, which takes ten times as long as sorting values."""
    every, positive = (
        np.sort(own.float().numpy(force=True) if own.element_size() < 4 else own.numpy(force=True))
        for own in (scores, scores[is_positive])
    )
    return float(
        np.mean((len(positive) - positive.searchsorted(positive)) / (len(every) - every.searchsorted(positive)))
    )


def _of_class(values: Tensor, classes: Tensor) -> Tensor:
    return values.gather(-1, classes.unsqueeze(-1)).squeeze(-1)
