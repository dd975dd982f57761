"""A candidate's change from a release, in sentences."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from ..measures import HIGHER_IS_STEADIER
from ..numerics import Estimate
from ..study import ReleaseComparison
from ..tasks import Task, task_for
from ._measures import Measure
from ._remedies import MEASURES
from ._words import MISSING, counted, listed, noun, number, percent, with_interval

CHANGE_MEASURES = MEASURES | {
    "churn": Measure("Churn", "The share of answers that change"),
    "mae": Measure("Mean difference", "How far a value moves on average, in its own unit", is_share=False),
    "positive_overlap": Measure(
        "Overlap of positives", "Of all that either side calls positive, the share that both do"
    ),
    "negative_flips": Measure("Negative flips", "The share of answers that go from right to wrong"),
    "positive_flips": Measure("Positive flips", "The share of answers that go from wrong to right"),
    "lost_positives": Measure("Lost positives", "Of the true positives that the release found, those now missed"),
    "accuracy": Measure("Accuracy", "The share of answers that are right"),
    "average_precision": Measure("Average precision", "How well the scores rank the true positives first"),
    "held": Measure("Answers held back", "The released answer is served", is_share=False),
}
CAUSES = {
    "data": ("The data", "The released model on today's data, against its recorded answers"),
    "weights": ("The weights", "The candidate against the released model, on the very same data"),
    "sampling": ("Sampling", "One unchanged model on two draws of the loader"),
}
_STATISTICS = {
    "in_degree": "{} incoming edges",
    "source_in_degree": "{} edges into the source",
    "destination_in_degree": "{} edges into the destination",
    "nodes": "{} nodes",
    "target": "a true value of {}",
}
_EFFECTS = {
    "churn": "changes {} of the answers",
    "mae": "moves a value by {} on average",
    "positive_overlap": "leaves an overlap of {} among the positives",
    "top_k_overlap": "keeps {} of the top lists",
}


def effect(measure: str, estimate: Estimate, *, interval: bool = False) -> str:
    words = CHANGE_MEASURES[measure]
    text = _EFFECTS[measure].format(words.write(estimate.mean))
    return text + with_interval(estimate, words.is_share) * interval


def amount(measure: str, value: float) -> float:
    """0 for no change, and more for more."""
    return 1 - value if measure in HIGHER_IS_STEADIER else value


def points(measure: Measure, value: float) -> str:
    """A difference, with its sign."""
    text = number(100 * value, 1) if measure.is_share else number(value)
    return "+" * (value > 0) + text


def _rounded(span: str) -> str:
    return re.sub(r"-?\d+\.\d+(?![\de])", lambda found: number(float(found[0]), 2), span)


@dataclass(frozen=True)
class ChangeWords:
    """What the findings, the tables and the next steps share."""

    change: ReleaseComparison

    @property
    def task(self) -> Task:
        return task_for(self.change.decision)

    @property
    def measure(self) -> Measure:
        return CHANGE_MEASURES[self.change.main_measure]

    @property
    def noun(self) -> str:
        return noun(self.change.level)

    @property
    def items(self) -> str:
        return f"{self.noun}s" if self.change.labels is None else "answers"

    @property
    def is_amount(self) -> bool:
        return self.task.is_continuous and self.change.decision.tolerance is None

    @property
    def has_changed(self) -> bool:
        return bool(self.change.on_all_items._is_changed.any())

    @cached_property
    def broken_side(self) -> str | None:
        sides = {"candidate": self.change.candidate, "release": self.change.reference}
        return next((side for side, values in sides.items() if self.task.is_invalid(values).any()), None)

    @property
    def is_measured(self) -> bool:
        return bool(len(self.change.rows)) and self.broken_side is None

    def name(self, number: float) -> str:
        """Of a class, label or target."""
        names = self.change.class_names or []
        return names[int(number)] if 0 <= number < len(names) else str(int(number))

    def answer(self, value: float) -> str:
        if math.isnan(value):
            return MISSING
        if self.task.is_continuous:
            return number(value)
        if self.task.has_queries:
            return "listed" if value else "not listed"
        is_binary = self.change.labels is not None or (
            self.change.candidate.size(1) == 2 and not self.change.class_names
        )
        if is_binary:
            return "yes" if value else "no"
        return self.name(value) if self.change.class_names else f"class {value:.0f}"

    def group(self, by: str, key: Any) -> str:
        """As it reads after "with"."""
        if (own := self.change.groups.get(by)) is not None:
            is_range = isinstance(own, Tensor) and own.is_floating_point()
            return f"{by} {_rounded(key)}" if is_range else f"{by} “{key}”"
        if by == "neighbourhood_changed":
            return "new or lost neighbours" if key else "the same neighbours"
        if by == "class":
            return f"the true answer “{self.answer(key)}”"
        if by == "label":
            return f"the {self.task.column} “{self.name(key)}”"
        return _STATISTICS.get(by, by + " {}").format(_rounded(str(key)))

    @cached_property
    def hotspots(self) -> list[Any]:
        return list(self.change.hotspots().itertuples()) if self.is_measured else []

    @cached_property
    def causes(self) -> dict[str, Estimate]:
        """The largest first. The weights alone are no finding where they are the whole change."""
        change = self.change
        found = change.causes if self.is_measured and (change.released is not None or change.sampling_noise) else {}
        known = {name: own for name, own in found.items() if not math.isnan(own.mean)}
        return dict(sorted(known.items(), key=lambda cause: -amount(change.main_measure, cause[1].mean)))

    @property
    def is_data_noise(self) -> bool:
        """Whether what the data changes could be sampling alone, which it includes."""
        data, noise = self.causes.get("data"), self.causes.get("sampling")
        return data is not None and noise is not None and not (data.low > noise.high or data.high < noise.low)

    @cached_property
    def quality(self) -> str | None:
        """The key of the one to judge by."""
        own = self.change.summary.candidate_quality if self.is_measured else {}
        return next((name for name, value in own.items() if not math.isnan(value)), None)

    @property
    def gain(self) -> int:
        """1 if the candidate is clearly better, -1 if clearly worse, and else 0."""
        if self.quality is None:
            return 0
        difference = self.change.summary.quality[f"difference_{self.quality}"]
        return ((difference.low > 0) - (difference.high < 0)) * (-1 if self.quality == "error" else 1)

    def scope(self) -> str:
        change, task = self.change, self.task
        is_binary, subject = change.candidate.size(1) == 2, task.subject(change._change.new, change.class_names or [])
        rule = task.rule(is_binary) if change.has_scores or not task.has_classes else ", on decisions without scores"
        if change.has_scores and change.reference_decision != change.decision:
            rule += f" (the release{task_for(change.reference_decision).rule(is_binary).removeprefix(',')})"
        left_out = {
            "only the candidate has": change.num_new,
            "only the release has": change.num_vanished,
            "have no label": change.num_unlabelled,
            "are negatives that the loader drew": change.num_negatives,
        }
        parts = [f"{count:,} that {why}" for why, count in left_out.items() if count]
        compared = counted(change.num_matched - change.num_unlabelled, self.noun)
        return f"Measured as {subject}{rule}, on {compared}." + (f" Left out are {listed(parts)}." if parts else "")

    def findings(self) -> Iterator[str]:
        if not len(self.change.rows):
            yield "No id occurs on both sides, so nothing could be compared."
        elif self.broken_side:
            yield f"The {self.broken_side} returned NaN or infinity, so the change cannot be measured."
        else:
            yield from filter(None, (self._size(), self._gathering(), self._why(), self._quality()))

    def _size(self) -> str:
        change, key = self.change, self.change.main_measure
        every, own = change.on_all_items, change.summary[key]
        if not self.has_changed and not (self.task.is_continuous and own.mean):
            text = "The candidate gives the same answers as the release."
        elif math.isnan(own.mean):
            text = f"Neither side calls any of the compared {self.items} positive."
        else:
            text = f"The candidate {effect(key, own, interval=True)}."
            if key != "churn" and "churn" in change.summary:
                beyond = " by more than the tolerance" * self.task.is_continuous
                text += f" It {effect('churn', change.summary['churn'])}{beyond}."
        if every is not change and self.has_changed and not math.isnan(every.summary[key].mean):
            text += f" With the unlabelled {self.items} too, it {effect(key, every.summary[key])}."
        if every.held is not None:
            text += f" That is with {counted(int(every.held.sum()), 'answer')} held back."
        return text

    def _gathering(self) -> str:
        if not self.hotspots:
            return ""
        top = self.hotspots[0]
        return (
            f"The change gathers in the {self.items} with {self.group(top.by, top.group)}: they are "
            f"{percent(top.share_of_items)} of all, and have {percent(top.share_of_change)} of it."
        )

    def _why(self) -> str:
        change, key = self.change, self.change.main_measure
        subjects = {"data": "the new data", "weights": "the new model", "sampling": "sampling"}
        parts = [f"{subjects[name]} {effect(key, own)}" for name, own in self.causes.items()]
        found = [f"Taken alone, {listed(parts)}."] if parts else []
        if self.is_data_noise:
            found.append("The data's figure includes sampling, and may be nothing more.")
        if "sampling" in self.causes and change.same_batches:
            found.append("Both models saw the same batches, so sampling is not in the change.")
        if change.seed_noise and self.has_changed:
            relation = "more" if change.exceeds_seed_noise else "no more"
            seeds = effect(key, Estimate(change.seed_noise[key].mean))
            found.append(f"The change is {relation} than chance explains: a new seed typically {seeds}.")
        return " ".join(found)

    def _quality(self) -> str:
        if self.quality is None:
            return "Quality is unknown: that takes labels." if self.change.target is None else ""
        measure, found = CHANGE_MEASURES[self.quality], self.change.summary.quality
        old, new = (measure.write(found[f"{side}_{self.quality}"].mean) for side in ("reference", "candidate"))
        if old == new and not self.gain:
            return f"{measure.name} stays at {old}."
        judged = {1: "is clearly better", -1: "is clearly worse", 0: "is not clearly better or worse"}[self.gain]
        return f"The candidate {judged}: {measure.name.lower()} goes from {old} to {new}."
