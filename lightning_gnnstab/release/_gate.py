"""Limits on a candidate's change from a release."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from .._checks import check_count
from ..stability import StabilityResult, collapsed_members
from ._change import ChangeSummary
from ._comparison import ReleaseComparison
from ._limits import MIN_GROUP_SIZE, Limit, Verdict, beside_noise, limits_in, read_group_limits, worst_group

_SAME_ANSWER = "it gives every item the same answer"


def _values(summary: ChangeSummary) -> dict[str, float]:
    values = {measure: estimate.mean for measure, estimate in summary.items()} | summary.candidate_quality
    for name, old in list(summary.reference_quality.items())[:1]:
        values["quality_drop"] = values[name] - old if name == "error" else old - values[name]
    return values


def _groups(change: ReleaseComparison) -> dict[str, tuple[int, dict[str, float]]]:
    return {
        f"{name} {key}": (summary.num_items, _values(summary))
        for name in change.groups or change.group_names
        for key, summary in change.by_group(name).items()
    }


def _judged(change: ReleaseComparison, limits: list[Limit], of_groups: list[Limit], min_size: int) -> list[Verdict]:
    fault, groups = _fault(change), _groups(change) if of_groups else {}
    verdicts = [limit.verdict(_values(change.summary), fault) for limit in limits]
    return verdicts + [worst_group(limit, groups, min_size, fault) for limit in of_groups]


def _fault(change: ReleaseComparison) -> str:
    """Why no measure has a value, or nothing."""
    if not len(change.rows):
        return "no labelled item was matched" if change.num_matched else "no item was matched"
    sides = {"candidate": change.candidate, "reference": change.reference}
    broken = [side for side, values in sides.items() if change._change.task.is_invalid(values).any()]
    return f"the {broken[0]} returned NaN or infinity" if broken else ""


def _has_collapsed(change: ReleaseComparison) -> bool:
    if not len(change.rows):
        return False
    twice = change.candidate.expand(2, -1, -1)  # a result has at least two members
    result = StabilityResult(twice, change.target, change.rows, change.level, change.labels, decision=change.decision)
    return bool(collapsed_members(replace(result, queries=change.queries)))


def _soundness(change: ReleaseComparison, min_matched: Limit, min_items: int) -> list[Verdict]:
    recorded, compared = change.num_matched + change.num_vanished, change.num_matched - change.num_unlabelled
    share, invalid, collapsed = change.num_matched / recorded, change.num_invalid, _has_collapsed(change)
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
    if not (limits or of_groups or within_seed_noise):
        raise ValueError(f"No limit was given. Set one of {', '.join(given)}, group_limits or within_seed_noise.")
    fault, verdicts = _fault(change), _soundness(change, of_matches, min_items)
    if change.relabelled and not allow_relabelled:
        reason = f"{change.relabelled}. If the labels are right, set `allow_relabelled`"
        verdicts.append(Verdict("labels changed wholesale", 1, 0, False, reason))
    if _lists_hold_everything(change):
        reason = f"each list of {change.decision.top_k} holds all of its query's items, whatever the model"
        verdicts.append(Verdict("queries with items to choose from", 0, 1, False, reason))
    judged = _judged(change, limits, of_groups, min_group_size)
    if change._against_itself is not None:
        floors = _judged(change._against_itself, limits, of_groups, min_group_size)
        for place, (limit, floor) in enumerate(zip(limits + of_groups, floors, strict=True)):
            if limit.measure not in change.summary.candidate_quality:  # one model's quality is no change
                judged[place] = beside_noise(judged[place], limit, abs(floor.value), change.same_batches)
    verdicts += judged
    return [*verdicts, _against_seeds(change, fault)] if within_seed_noise else verdicts
