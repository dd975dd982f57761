"""Classification: the one place where a softmax makes probabilities and an argmax a class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._checks import warn
from ._labels import UNLABELLED, class_labels
from ._task import ExplainableTask

_MASKED = -1e30  # a finite logit keeps a masked class (-inf) from turning differences into NaN
_MEASURES = (
    *("disagreement", "lower_bound", "upper_bound", "normalized", "true", "false"),
    *("mae", "symmetric_kl", "stable_fraction", "accuracy"),
)
_NEED_LABELS = ("lower_bound", "upper_bound", "normalized", "true", "false", "accuracy")
_NEED_PROBABILITIES = ("mae", "symmetric_kl")


@dataclass(frozen=True)
class Classification(ExplainableTask):
    """Outputs are logits ``[rows, labels, classes]``. Only multi-label ones have several labels, of two classes."""

    from_probabilities: bool = False
    multilabel: bool | None = None
    """``None`` leaves it to the shape of the labels."""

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
        raw = raw.clamp(min=_MASKED)
        return torch.stack([-raw / 2, raw / 2], -1) if self._is_binary(raw) else raw.unsqueeze(1)

    def read_labels(self, y: Tensor, shape: Sequence[int], ignore_index: int | None, name: str) -> Tensor:
        rows, columns = shape
        if columns > 1 and y.numel() == rows * columns and rows and y.size(-1) in (columns, y.numel()):
            labels = class_labels(y.reshape(rows, columns), 2, ignore_index, name)
            if self.multilabel is False:
                return Classification.decide(labels).where((labels == 1).any(1), UNLABELLED).unsqueeze(1)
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
        return self.probabilities(outputs)

    def average(self, outputs: Tensor) -> Tensor:
        return self.log_probabilities(outputs).logsumexp(0) - math.log(len(outputs))

    def mismatch(self, outputs: Tensor, goals: Tensor, temperature: float) -> Tensor:
        """KL from the goals. The factor T² keeps the size of its gradient (Hinton et al. 2015)."""
        if temperature != 1:
            return self.mismatch(outputs / temperature, goals / temperature, 1) * temperature**2
        wanted = self.log_probabilities(goals)
        return (wanted.exp() * (wanted - self.log_probabilities(outputs))).sum(-1)

    @staticmethod
    def probabilities(logits: Tensor, dim: int = -1) -> Tensor:
        return logits.softmax(dim)

    @staticmethod
    def log_probabilities(logits: Tensor, dim: int = -1) -> Tensor:
        return logits.log_softmax(dim)

    @staticmethod
    def decide(outputs: Tensor) -> Tensor:
        """The first of the highest classes. It serves for probabilities too."""
        return outputs.argmax(-1)

    @staticmethod
    def decide_columns(outputs: Tensor) -> Tensor:
        """:meth:`decide` for ``[..., classes, items]``, as floats with NaN where a model has diverged.

        With the items last the work is vectorised, which an argmax over a few classes is not.
        """
        classes, highest = outputs.size(-2), outputs.amax(-2, keepdim=True)
        countdown = torch.arange(classes, 0, -1, dtype=outputs.dtype, device=outputs.device).unsqueeze(1)
        first = torch.eq(outputs, highest, out=torch.empty_like(outputs)).mul_(countdown).amax(-2)
        return (classes - first).where(highest.squeeze(-2).isfinite(), math.nan)

    def followed(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        """``f(G)_c``, the probability of the class; in a multi-label task, its mean over the labels."""
        return _of_class(self.log_probabilities(outputs), decisions).exp().mean(1)

    def loss(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        return -_of_class(self.log_probabilities(outputs), decisions).mean(1)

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
        own = self.log_probabilities(outputs)
        return (own.exp() * (own - self.log_probabilities(intact))).sum(-1).mean(1).clamp(min=0)

    def agree(self, found: Tensor, expected: Tensor, tolerance: float) -> bool:
        scale = 1 + expected.abs().where(expected > _MASKED / 10, 0).amax((1, 2), keepdim=True)
        impossible = (self.probabilities(found) == 0) & (self.probabilities(expected) == 0)
        return bool((((found - expected).abs() <= tolerance * scale) | impossible | expected.isnan()).all())

    @staticmethod
    def measures(labelled: bool = True, graded: bool = True) -> list[str]:
        return [
            m for m in _MEASURES if (labelled or m not in _NEED_LABELS) and (graded or m not in _NEED_PROBABILITIES)
        ]


@dataclass(frozen=True)
class Thresholded(Classification):
    """Two classes, of which the second is predicted from a probability on: one for all labels, or one for each."""

    thresholds: tuple[float, ...] = (0.5,)

    def read(self, raw: Tensor) -> Tensor:
        outputs = super().read(raw)
        check_thresholds_fit(len(self.thresholds), *outputs.shape[1:])
        return outputs

    def decide(self, outputs: Tensor) -> Tensor:  # type: ignore[override]
        thresholds = outputs.new_tensor(self.thresholds)
        if self.from_probabilities:  # the way back from a logarithm can end just under the threshold that was met
            return (outputs[..., 1] >= thresholds.log()).long()
        return is_positive(self.probabilities(outputs)[..., 1], thresholds).long()

    def values(self, outputs: Tensor) -> Tensor:
        """Probabilities that rounding has not carried across the threshold."""
        probs, thresholds = self.probabilities(outputs), outputs.new_tensor(self.thresholds)
        if self.from_probabilities:
            own, just_under = probs[..., 1], thresholds * (1 - torch.finfo(outputs.dtype).eps)
            probs[..., 1] = torch.where(self.decide(outputs) == 1, own.clamp(min=thresholds), own.clamp(max=just_under))
        return probs

    def margin(self, outputs: Tensor, decisions: Tensor) -> Tensor:
        above = outputs[..., 1] - outputs[..., 0] - outputs.new_tensor(self.thresholds).logit()
        lead = above.where(decisions == 1, -above)
        return lead.masked_fill((self.decide(outputs) != decisions) & ~lead.isnan(), -math.inf).amin(1)


def is_positive(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    return probabilities >= thresholds.to(probabilities)


def check_thresholds_fit(thresholds: int, labels: int, classes: int) -> None:
    if classes != 2:
        raise ValueError(
            f"A `threshold` decides between two classes, and the output has {classes}. If each column is a label "
            "of its own, pass `multilabel=True`."
        )
    if thresholds not in (1, labels):
        raise ValueError(f"`threshold` has {thresholds} values for {labels} label(s). Give one, or one for each.")


def _of_class(values: Tensor, classes: Tensor) -> Tensor:
    return values.gather(-1, classes.unsqueeze(-1)).squeeze(-1)
