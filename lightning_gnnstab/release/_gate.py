"""Limits on a candidate's change from a release."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from .._checks import check_count
from ..stability import StabilityResult, collapsed_members
from ._change import ChangeSummary
from ._comparison import ReleaseComparison
from ._limits import (
    MIN_GROUP_SIZE,
    Limit,
    Verdict,
    beside_noise,
    limits_in,
    read_group_limits,
    read_limits,
    worst_group,
)

Groups = dict[str, tuple[int, dict[str, float]]]
_SAME_ANSWER = "it gives every item the same answer"


def _values(summary: ChangeSummary) -> dict[str, float]:
    values = {measure: estimate.mean for measure, estimate in summary.items()} | summary.candidate_quality
    for name, old in list(summary.reference_quality.items())[:1]:
        values["quality_drop"] = values[name] - old if name == "error" else old - values[name]
    return values


def _groups(change: ReleaseComparison) -> Groups:
    return {
        f"{name} {key}": (summary.num_items, _values(summary))
        for name in change.groups or change.group_names
        for key, summary in change.by_group(name).items()
    }


def _judged(change: ReleaseComparison, limit: Limit, min_size: int | None, groups: dict[int, Groups]) -> Verdict:
    """With a ``min_size``, in the worst group. ``groups`` keeps each comparison's for the next limit."""

    def of(own: ReleaseComparison) -> Verdict:
        if min_size is None:
            return limit.verdict(_values(own.summary), _fault(own))
        if id(own) not in groups:
            groups[id(own)] = _groups(own)
        return worst_group(limit, groups[id(own)], min_size, _fault(own))

    if change._against_itself is None or limit.measure in change.summary.candidate_quality:  # that is no change
        return of(change)
    return beside_noise(of(change), limit, abs(of(change._against_itself).value), change.same_batches)


def _fault(change: ReleaseComparison) -> str:
    """Why no measure has a value, or nothing."""
    if not len(change.rows):
        return "no labelled item was matched" if change.num_matched else "no item was matched"
    sides = {"candidate": change.candidate, "reference": change.reference}
    broken = [side for side, values in sides.items() if change._change.task.is_invalid(values).any()]
    return f"the {broken[0]} returned NaN or infinity" if broken else ""


def has_collapsed(change: ReleaseComparison) -> bool:
    if not len(change.rows):
        return False
    twice = change.candidate.expand(2, -1, -1)  # a result has at least two members
    result = StabilityResult(twice, change.target, change.rows, change.level, change.labels, decision=change.decision)
    return bool(collapsed_members(replace(result, queries=change.queries)))


def _soundness(change: ReleaseComparison, min_matched: Limit, min_items: int, collapsed: bool) -> list[Verdict]:
    recorded, compared = change.num_matched + change.num_vanished, change.num_matched - change.num_unlabelled
    share, invalid = change.num_matched / recorded, change.num_invalid
    counts = f"{change.num_matched:,} of {recorded:,}; {change.num_vanished:,} vanished, {change.num_new:,} new"
    unlabelled = f"{change.num_unlabelled:,} more have no label" * bool(change.num_unlabelled)
    negatives = f"{change.num_negatives:,} drawn negatives were left out" * bool(change.num_negatives)
    diverged = "the candidate returned NaN or infinity" * bool(invalid)
    return [
        min_matched.judge(share, counts, "share of the release's items matched"),
        Verdict(
            "items compared",
            compared,
            min_items,
            compared >= min_items,
            "; ".join(filter(None, (unlabelled, negatives))),
        ),
        Verdict("items without a valid answer", invalid, 0, not invalid, diverged),
        Verdict("collapsed candidate", int(collapsed), 0, not collapsed, _SAME_ANSWER * collapsed),
    ]


def _against_seeds(change: ReleaseComparison, fault: str) -> Verdict:
    if change.retrainings is None:
        raise ValueError("`within_seed_noise` cannot be checked: the comparison has no `retrainings`.")
    noise, words = change.seed_noise[change.main_measure], Limit(f"max_{change.main_measure}", 0).words
    reason = fault or f"{len(change.retrainings)} retrainings give {noise.mean:.4g} on average"
    return Verdict(f"{words} against seed noise", noise.candidate, noise.bound, not noise.exceeded, reason)


def _lists_hold_everything(change: ReleaseComparison) -> bool:
    if change.queries is None or not len(change.queries):
        return False
    return int(torch.unique(change.queries, return_counts=True)[1].max()) <= (change.decision.top_k or 0)


def check_release(
    change: ReleaseComparison,
    *,
    max_churn: float | None = None,
    max_negative_flips: float | None = None,
    max_lost_positives: float | None = None,
    min_positive_overlap: float | None = None,
    min_top_k_overlap: float | None = None,
    max_mae: float | None = None,
    min_accuracy: float | None = None,
    min_average_precision: float | None = None,
    max_error: float | None = None,
    max_quality_drop: float | None = None,
    group_limits: Mapping[str, float] | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
    within_seed_noise: bool = False,
    min_matched: float = 0.8,
    min_items: int = 30,
    allow_relabelled: bool = False,
    all_items: bool = False,
    weights_limits: Mapping[str, float] | None = None,
) -> list[Verdict]:
    """Judge a candidate. Whatever the limits, it fails with NaN, if it has collapsed, or if too few items match.

    Limits apply to the measured values, not to their intervals. One that does not fit the task is an error.
    If a loader samples, each verdict's ``reason`` has what that alone gives, and says if it would break the limit.

    Args:
        change: From ``compare_release``.
        max_churn: The highest share of items whose answer changes.
        max_negative_flips: The highest share of items that go from right to wrong.
        max_lost_positives: The highest share of the true positives that the release caught and the candidate misses.
        min_positive_overlap: The lowest Jaccard index of the two sets of positives.
        min_top_k_overlap: The lowest share of a top-k list that stays.
        max_mae: In regression, the highest mean absolute difference between the two, in the target's unit.
        min_accuracy: The candidate's lowest accuracy.
        min_average_precision: Its lowest average precision.
        max_error: Its highest mean absolute error.
        max_quality_drop: By how much it may be worse than the release: in average precision where the task has
            that, and else in accuracy or error.
        group_limits: Any of the limits above for the worst group, as ``{"max_churn": 0.2}``. The groups are the
            comparison's own ``groups``, or without any all of its ``group_names``.
        min_group_size: Groups with fewer items are not judged.
        within_seed_noise: Fail if the main measure moved further than the comparison's ``retrainings`` move it.
        min_matched: The lowest share of the release's items that the candidate answered too.
        min_items: The fewest nodes, graphs or links that may be compared.
        allow_relabelled: Do not fail if the matched items' labels have changed wholesale since the release was
            recorded, as those of a later time may.
        all_items: Judge the unlabelled items too, wherever a limit needs no labels.
        weights_limits: Any of the limits above on what the weights change alone, as ``{"max_churn": 0.02}``. It needs
            a comparison with ``reference_model``, or of two models that ran.

    Returns:
        Verdicts on whether the comparison can be trusted, then one for each limit in the order above.
    """
    if not isinstance(change, ReleaseComparison):
        raise TypeError(f"`change` must be what `compare_release` returns; got {type(change).__name__}.")
    given = {
        "max_churn": max_churn,
        "max_negative_flips": max_negative_flips,
        "max_lost_positives": max_lost_positives,
        "min_positive_overlap": min_positive_overlap,
        "min_top_k_overlap": min_top_k_overlap,
        "max_mae": max_mae,
        "min_accuracy": min_accuracy,
        "min_average_precision": min_average_precision,
        "max_error": max_error,
        "max_quality_drop": max_quality_drop,
    }
    limits, of_groups = limits_in(given), read_group_limits(group_limits, given, min_group_size)
    of_matches = Limit("min_matched", min_matched)
    check_count("min_items", min_items)
    of_weights = read_limits("weights_limits", weights_limits, given)
    if of_weights and "weights" not in change.by_cause:
        raise ValueError("`weights_limits` cannot be checked: the comparison has no `reference_model`.")
    if not (limits or of_groups or of_weights or within_seed_noise):
        raise ValueError(f"No limit was given. Set one of {', '.join(given)}, group_limits or within_seed_noise.")
    every = change.on_all_items if all_items else change
    verdicts = _soundness(every, of_matches, min_items, has_collapsed(change if len(change.rows) else every))
    if change.relabelled and not allow_relabelled:
        reason = f"{change.relabelled}. If the labels are right, set `allow_relabelled`"
        verdicts.append(Verdict("labels changed wholesale", 1, 0, False, reason))
    if _lists_hold_everything(every):
        reason = f"each list of {change.decision.top_k} holds all of its query's items, whatever the model"
        verdicts.append(Verdict("queries with items to choose from", 0, 1, False, reason))
    groups: dict[int, Groups] = {}

    def judged(limit: Limit, size: int | None = None, cause: str | None = None) -> Verdict:
        own = every if limit.measure in every.summary else change
        return _judged(own if cause is None else own.by_cause[cause], limit, size, groups)

    verdicts += [judged(limit) for limit in limits] + [judged(limit, min_group_size) for limit in of_groups]
    for verdict in (judged(limit, cause="weights") for limit in of_weights):
        verdicts.append(replace(verdict, what=f"{verdict.what} from the weights alone"))
    return [*verdicts, _against_seeds(every, _fault(every))] if within_seed_noise else verdicts
