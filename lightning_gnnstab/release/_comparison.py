"""A candidate's answers beside a reference's, and everything that follows from them without the models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from scipy.special import stdtrit
from torch import Tensor

from .._checks import check_choice, check_count, check_share
from .._frames import Tabular, frame_of_rows
from ..data import Column, as_array, take
from ..measures import HIGHER_IS_STEADIER, differ, places_by
from ..numerics import Estimate
from ..predictions import id_columns
from ..tasks import Answers, Decision, task_for
from ._change import Change, ChangeSummary
from ._holding import Holding
from ._hotspots import hotspots, numbered_groups
from ._limits import Limit, Verdict, budget_name, keeps

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SeedNoise:
    """One measure of a candidate's change, beside what retraining the old recipe does to it.

    Attributes:
        candidate: From the reference to the candidate.
        mean: From the reference to a retraining, on average.
        bound: What one more retraining would keep 95 times in 100: an upper bound, or for an overlap a lower one.
        exceeded: Whether the candidate is beyond the bound. NaN is.
    """

    candidate: float
    mean: float
    bound: float
    exceeded: bool


def _seed_noise(measure: str, candidate: float, retrained: list[float]) -> SeedNoise:
    """Student's one-sided prediction bound."""
    values, sign = torch.tensor(retrained, dtype=torch.float64), -1 if measure in HIGHER_IS_STEADIER else 1
    mean, count = float(values.mean()), len(values)
    bound = mean + sign * float(stdtrit(count - 1, 0.95)) * float(values.std()) * math.sqrt(1 + 1 / count)
    return SeedNoise(candidate, mean, bound, not keeps(candidate, bound, is_floor=sign < 0))


@dataclass(frozen=True, repr=False)
class ReleaseComparison(Tabular):
    """What ``compare_release`` found, in the order of the reference's items. It saves and loads like any result.

    A row is a node, graph or link. It is one item, or one for each of its known labels or targets.

    Attributes:
        reference: ``[models, items, classes]`` probabilities, or ``[models, items, 1]`` values or scores. There are
            several models if an ensemble is compared in pairs.
        candidate: ``[items, classes]``, likewise.
        target: ``[items]``: the true classes or values, if the candidate's data has labels.
        ids: Of the matched rows: one column, or two with the links' ends.
        rows: ``[items]``: each item's place in ``ids``.
        level: What a row is: ``"node"``, ``"edge"`` or ``"graph"``.
        decision: The task, with the candidate's threshold, the tolerance or the length of lists.
        reference_decision: The same with the reference's threshold.
        new_ids: Of the rows that the candidate alone answered; with their times, if those tell items apart.
        vanished_ids: Of those that the reference alone did.
        num_invalid: For how many rows, matched or not, the candidate returned NaN or infinity.
        labels: ``[items]``: the column that each item stands for, if there are several labels or targets.
        queries: ``[items]``: in a ranking, the list that each item competes in.
        groups: The user's attributes by name, with a value for each matched row.
        statistics: ``in_degree`` or the like by name, with a value for each matched row.
        retrainings: ``[retrainings, items, classes]``: the answers of the old recipe under other seeds.
        class_names: Of the classes, or of the labels or targets, if a side has any. The candidate's come first.
        relabelled: If the matched items' labels have changed wholesale since they were recorded, a sentence on how.
        times: For each matched row, the time at which a temporal loader asked about it.
        drawn: Flags for the matched rows that are negative links which the loader drew, where both models ran on them.
        num_negatives: How many such were left out instead, since a side is recorded.
        two_draws: ``[2, items, classes]``: one side's answers on two draws of a loader that samples, with NaN for an
            item that the second lacks.
        drawn_twice: That side: ``"candidate"`` or ``"reference"``.
        same_batches: Whether both sides ran on the very same batches, so that no sampling noise is in the change.
        released: ``[items, classes]``: the answers of ``reference_model`` on the candidate's data.
        neighbourhood_changed: Flags for the matched nodes to which other nodes point than in the recorded graph.
        has_scores: False if a side is a table of decisions alone. There is no average precision then.
        held: Flags for the items of a candidate from ``hold_back`` that are held.
        made: For a recorded ``"reference"`` and ``"candidate"``, its ``made_from``, with the time as ``"at"``.
        verdicts: Those of ``gnnstab gate``, in a comparison that it saved.
        unlabelled_too: What ``on_all_items`` needs, if there are items without a label.
    """

    reference: Tensor
    candidate: Tensor
    target: Tensor | None
    ids: list[Column]
    rows: Tensor
    level: str
    decision: Decision
    reference_decision: Decision
    new_ids: list[Column]
    vanished_ids: list[Column]
    num_invalid: int = 0
    labels: Tensor | None = None
    queries: Tensor | None = None
    groups: dict[str, Column] = field(default_factory=dict)
    statistics: dict[str, Tensor] = field(default_factory=dict)
    retrainings: Tensor | None = None
    class_names: list[str] | None = None
    relabelled: str = ""
    times: Tensor | None = None
    drawn: Tensor | None = None
    num_negatives: int = 0
    two_draws: Tensor | None = None
    drawn_twice: str | None = None
    same_batches: bool = False
    released: Tensor | None = None
    neighbourhood_changed: Tensor | None = None
    has_scores: bool = True
    held: Tensor | None = None
    made: dict[str, dict[str, str]] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    unlabelled_too: dict[str, Tensor | None] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """What an older release had computed is computed again."""
        kept = {name: value for name, value in state.items() if name in self.__dataclass_fields__}
        vars(self).update({"made": {}, "verdicts": []} | kept)

    @property
    def on_all_items(self) -> "ReleaseComparison":
        """The same comparison with the unlabelled items, and so without any labels. If there are none, this one."""
        return self if self.unlabelled_too is None else self._with_unlabelled

    @cached_property
    def _with_unlabelled(self) -> "ReleaseComparison":
        changes: dict[str, Any] = self.unlabelled_too or {}
        return replace(self, target=None, unlabelled_too=None, **changes)

    @property
    def num_matched(self) -> int:
        """The rows that both answered."""
        return len(self.ids[0])

    @property
    def num_new(self) -> int:
        """The rows that the candidate alone answered. No measure counts them."""
        return len(self.new_ids[0])

    @property
    def num_vanished(self) -> int:
        """The rows that the reference alone answered. No measure counts them."""
        return len(self.vanished_ids[0])

    @cached_property
    def num_unlabelled(self) -> int:
        """The matched rows without any label, in data that has labels. No measure counts them."""
        return self.num_matched - len(self.rows.unique_consecutive())

    def _answers(self, decision: Decision, values: Tensor) -> Answers:
        return task_for(decision).answers(values, self.target, self.labels, self.queries)

    @cached_property
    def _change(self) -> Change:
        old = self._answers(self.reference_decision, self.reference)
        return Change(
            task_for(self.decision),
            old,
            self._answers(self.decision, self.candidate.unsqueeze(0)),
            self.rows,
            self.has_scores,
        )

    @cached_property
    def summary(self) -> ChangeSummary:
        """Every measure of the task with its interval, and each side's quality."""
        return self._change.summary()

    @property
    def main_measure(self) -> str:
        """``churn``, ``mae`` or ``top_k_overlap``; with a threshold, ``positive_overlap``."""
        return "positive_overlap" if self.decision.thresholds else self._change.measures[0]

    @cached_property
    def seed_noise(self) -> dict[str, SeedNoise]:
        """By measure, the change beside that of a new seed alone. Empty without ``retrainings``."""
        if self.retrainings is None:
            return {}
        others = (self._answers(self.reference_decision, own.unsqueeze(0)) for own in self.retrainings)
        found = [Change(self._change.task, self._change.old, other, self.rows).estimates() for other in others]
        return {
            measure: _seed_noise(measure, estimate.mean, [own[measure].mean for own in found])
            for measure, estimate in self.summary.items()
        }

    @property
    def exceeds_seed_noise(self) -> bool | None:
        """Whether ``main_measure`` moved further than a new seed moves it; ``None`` without ``retrainings``."""
        return self.seed_noise[self.main_measure].exceeded if self.seed_noise else None

    def _between(self, **changes: Any) -> "ReleaseComparison":
        """Two other sides, and nothing beside them."""
        absent: dict[str, Any] = dict.fromkeys(("two_draws", "retrainings", "released", "unlabelled_too", "held"))
        return replace(self, **absent | changes)

    @cached_property
    def _against_itself(self) -> "ReleaseComparison | None":
        """One side on two draws, among the items that both have."""
        if self.two_draws is None:
            return None
        items = ~self.two_draws[1].isnan().all(1)
        decision = self.decision if self.drawn_twice == "candidate" else self.reference_decision
        of_items = {name: getattr(self, name) for name in ("target", "rows", "labels", "queries")}
        changes: dict[str, Any] = {name: own[items] for name, own in of_items.items() if own is not None}
        changes |= {"reference": self.two_draws[:1, items], "candidate": self.two_draws[1, items]}
        return self._between(decision=decision, reference_decision=decision, **changes)

    @property
    def sampling_noise(self) -> ChangeSummary | None:
        """The same measures between two draws of one unchanged model; ``None`` if drawing again changes nothing."""
        return None if self._against_itself is None else self._against_itself.summary

    @cached_property
    def by_cause(self) -> dict[str, "ReleaseComparison"]:
        """The comparison with each of the ``causes`` changed alone."""
        found = {}
        if self.released is not None:
            found["data"] = self._between(candidate=self.released, decision=self.reference_decision)
            found["weights"] = self._between(reference=self.released.unsqueeze(0), same_batches=True)
        elif self.same_batches:
            found["weights"] = self._between()
        return found if self._against_itself is None else found | {"sampling": self._against_itself}

    @property
    def _shown_causes(self) -> dict[str, "ReleaseComparison"]:
        """Empty where the weights are all that is known, since they are the whole change then."""
        return self.by_cause if self.released is not None or self.two_draws is not None else {}

    @property
    def causes(self) -> dict[str, Estimate]:
        """``main_measure`` with one thing changed alone. They do not add up.

        ``"data"`` is from the record to the released model on today's data, ``"weights"`` from that to the candidate,
        and ``"sampling"`` between two draws. The first needs ``reference_model``, and the second that or a live
        reference.
        """
        return {name: own.summary[self.main_measure] for name, own in self.by_cause.items()}

    def _groupings(self) -> dict[str, Column]:
        """With a value for each item, or for each row if it is a statistic or the user's."""
        return self._change.task.groupings(self._change.new) | self.statistics | self.groups

    @property
    def group_names(self) -> list[str]:
        """What ``by_group`` takes."""
        return list(self._groupings())

    def by_group(self, name: str, quantiles: int = 7) -> dict[Any, ChangeSummary]:
        """The summary for each group of items.

        Args:
            name: One of the ``groups`` or ``statistics``; or the true ``"class"``, the ``"label"`` column, or a
                regression's ``"target"``. ``group_names`` lists them.
            quantiles: Into how many groups of equal size a statistic or any floats are cut. Equal values stay together.

        Returns:
            By the group's string or integer, or by its range as text such as ``"2 to 5"``; lowest first.
        """
        check_choice("name", name, self._groupings())
        check_count("quantiles", quantiles)
        if not len(self.rows):
            return {}
        group, keys = self._numbered(name, quantiles)
        return {keys[number]: self._change.summary(own) for number, own in places_by(group)}

    def _numbered(self, name: str, quantiles: int = 7) -> tuple[Tensor, list[Any]]:
        """Each item's group, and the groups' names."""
        values, is_by_row = self._groupings()[name], name in self.groups or name in self.statistics
        if isinstance(values, Tensor) and (values.is_floating_point() or name in self.statistics.keys() - self.groups):
            return numbered_groups(values[self.rows] if is_by_row else values, quantiles)
        group, keys = numbered_groups(values, None)
        return group[self.rows] if is_by_row else group, keys

    def hotspots(self) -> "pd.DataFrame":
        """The groups in which the change gathers, of all that ``by_group`` takes, and ``neighbourhood_changed``.

        Returns:
            A row for each group of at least 30 items that changes more than the other items, beyond what chance gives
            one time in twenty among so many groups; the clearest first. ``by`` and ``group`` name it. ``change`` and
            ``elsewhere`` are the shares of changed items in it and outside, or in a regression without a tolerance the
            mean differences. ``share_of_items`` and ``share_of_change`` are its parts of the whole.
        """
        return self._hotspots.copy()

    @cached_property
    def _hotspots(self) -> "pd.DataFrame":
        old, new = self._change.old.decided, self._change.new.decided
        is_amount = self._change.task.is_continuous and self.decision.tolerance is None
        groupings = {name: self._numbered(name) for name in self.group_names if len(self.rows)}
        if self.neighbourhood_changed is not None:
            groupings["neighbourhood_changed"] = self.neighbourhood_changed[self.rows].long(), [False, True]
        return hotspots(groupings, (old - new).abs().mean(0) if is_amount else self._is_changed, self.rows)

    def _holding(self, measure: str) -> Holding:
        old = self._answers(self.reference_decision, self.reference.mean(0, keepdim=True))
        return Holding.of(self._change.task, old, self._change.new, measure, task_for(self.reference_decision))

    def held_back(self, shares: Sequence[float] = (0, 0.05, 0.1, 0.25, 0.5, 0.75, 1)) -> "pd.DataFrame":
        """What ``hold_back`` would give on these items, with no limit on what may be held.

        Args:
            shares: Each is a budget, as a share of the candidate's own change in ``main_measure``.

        Returns:
            A row for each share: the ``main_measure``, the number of items that are ``held``, and the quality.
        """
        measure, rows = self.main_measure, {}
        holding, own, is_floor = self._holding(measure), self.summary[measure].mean, measure in HIGHER_IS_STEADIER
        for share in shares:
            check_share("shares", share, allow_zero=True)
            budget = Limit(budget_name(measure), 1 - share * (1 - own) if is_floor else share * own)
            held = holding.held(budget)[0]
            summary = self._between(candidate=holding.values(held)).summary
            rows[share] = {measure: summary[measure].mean, "held": holding.items[:, held].numel()}
            rows[share] |= summary.candidate_quality
        return frame_of_rows(rows).rename_axis("share")

    @cached_property
    def _is_changed(self) -> Tensor:
        return differ(self._change.old.decided, self._change.new.decided, self.decision.tolerance).any(0)

    def _table(self, items: Tensor) -> "pd.DataFrame":
        import pandas as pd

        rows, change = self.rows[items], self._change
        columns = id_columns(
            [take(column, rows) for column in self.ids], None if self.times is None else self.times[rows]
        )
        columns |= {} if self.drawn is None else {"drawn": self.drawn[rows]}
        columns |= {n: v[items] for n, v in (("label", self.labels), ("target", self.target)) if v is not None}
        old = ["reference"] if len(self.reference) == 1 else [f"reference_{m}" for m in range(len(self.reference))]
        sides = [(name, change.old, model) for model, name in enumerate(old)] + [("candidate", change.new, 0)]
        for name, side, model in sides:
            decided = side.decided[model, items]
            columns[name] = decided if change.task.is_continuous or decided.isnan().any() else decided.long()
        for name, side, model in () if change.task.is_continuous else sides:
            values = side.values[model, items]
            columns[f"{name}_score"] = values[:, -1] if values.size(1) <= 2 else values.amax(1)
        columns["changed"] = self._is_changed[items]
        for cause, own in self._shown_causes.items():
            has = (
                ~self.two_draws[1].isnan().all(1) if cause == "sampling" and self.two_draws is not None else slice(None)
            )
            flipped = torch.zeros_like(self._is_changed)
            flipped[has] = own._is_changed
            columns[f"flipped_by_{cause}"] = flipped[items]
        columns |= (
            {} if self.neighbourhood_changed is None else {"neighbourhood_changed": self.neighbourhood_changed[rows]}
        )
        columns |= {} if self.held is None else {"held": self.held[items]}
        columns |= {f"group_{n}" if n in columns else n: take(values, rows) for n, values in self.groups.items()}
        return pd.DataFrame({name: as_array(column) for name, column in columns.items()})

    def to_frame(self) -> "pd.DataFrame":
        """The matched items as a table. ``summary.to_frame()`` has the measures.

        Returns:
            A row for each item: its ``id``, or a link's ``source`` and ``destination``; where there are such, its
            ``time``, whether it was ``drawn``, its ``label`` column and ``target``; the ``reference``'s and the
            ``candidate``'s class, value, or 1 for an item in its top k; each one's score, which is the probability of a
            positive, or of the chosen one of several classes; whether the answer ``changed``; for each of the
            ``causes``, whether it alone flips the item, as ``flipped_by_data`` and so on; for a node, whether its
            ``neighbourhood_changed``; whether it is ``held``; and the user's groups.
        """
        return self._table(torch.arange(len(self.rows)))

    def changed(self) -> "pd.DataFrame":
        """The items whose answer changed; in regression, by more than the tolerance.

        Returns:
            Those rows of ``to_frame``, the largest move of the output first.
        """
        items = self._is_changed.nonzero().flatten()
        moves = (self.reference[:, items] - self.candidate[items]).abs().amax((0, 2))
        return self._table(items[moves.argsort(descending=True, stable=True)]).drop(columns="changed")

    def _caption(self) -> str:
        level = "link" if self.level == "edge" else self.level
        parts = [f"{self.decision.task} of {self.num_matched:,} matched {level}s"]
        for top in self._hotspots[:1].itertuples():
            parts.append(
                f"{top.share_of_change:.0%} of the change in the {top.share_of_items:.0%} with {top.by} {top.group}"
            )
        parts += [f"{self.num_new:,} new", f"{self.num_vanished:,} vanished"]
        parts += [f"{self.num_unlabelled:,} left out as unlabelled"] * bool(self.num_unlabelled)
        parts += [f"{self.num_negatives:,} drawn negatives left out"] * bool(self.num_negatives)
        if (noise := self.sampling_noise) is not None:
            floor = f"sampling alone gives a {self.main_measure} of {noise[self.main_measure].mean:.4g}"
            parts.append(floor + ", but both saw the same batches" * self.same_batches)
        if self.exceeds_seed_noise is not None:
            parts.append(f"{self.main_measure} {'beyond' if self.exceeds_seed_noise else 'within'} seed noise")
        return ", ".join(parts)

    def _overview(self) -> "pd.DataFrame":
        table = self.summary.to_frame()
        for cause, own in self._shown_causes.items():
            table[f"{cause} alone"] = {name: estimate.mean for name, estimate in own.summary.items()}
        return table
