"""Limits on a study's results, for a release check."""

import math
from collections.abc import Mapping
from statistics import fmean

import torch

from .._checks import check_choice, warn, warn_ignored
from .._numbers import decimal
from ..explanation import RANDOM_ROW, SCORE_REGISTRY, ExplainerTable, lifts_by_member
from ..measures import change_means, changes_in, range_in_words
from ..release import (
    MIN_GROUP_SIZE,
    Limit,
    Verdict,
    beside_noise,
    limits_in,
    quality_of,
    read_group_limits,
    worst_group,
)
from ..stability import Decision, StabilityResult, StabilitySummary, collapsed_members
from ._result import Result, StudyResult, as_study

_OF_GROUPS = ("max_disagreement", "min_positive_overlap", "min_top_k_overlap", "max_mae", "min_accuracy", "max_error")


def _negative_flips(result: StudyResult, limit: Limit) -> Verdict:
    stability = result.stability
    if "negative_flips" in result.flips:
        what, value = "against the reference", result.flips["negative_flips"]
    elif stability is None or stability.target is None:
        raise ValueError("`max_negative_flips` cannot be checked: the result has no labelled predictions.")
    elif "negative_flips" not in stability._task.changes(is_binary=False, labelled=True):
        raise ValueError("`max_negative_flips` cannot be checked: it needs classification, or a `tolerance`.")
    else:
        what, value = "between seeds", _flips_between(stability)
    verdict = limit.judge(value, _fault(stability) * math.isnan(value), f"negative flips {what}")
    if "sampling_negative_flips" in result.flips:
        return beside_noise(verdict, limit, result.flips["sampling_negative_flips"], same_batches=False)
    if stability is None or stability._against_itself is None:
        return verdict
    same_batches = stability.same_batches or "negative_flips" in result.flips
    return beside_noise(verdict, limit, _flips_between(stability._against_itself), same_batches)


def _flips_between(stability: StabilityResult) -> float:
    pairs = (~torch.eye(len(stability.probs), dtype=torch.bool)).nonzero().t()
    sums = changes_in(stability._task.tally(stability._answers), ["negative_flips"], *pairs)
    return float(change_means(sums, warn=False)["negative_flips"])


def _fault(stability: StabilityResult | None) -> str:
    if stability is None:
        return ""
    broken = stability._task.is_invalid(stability.probs).flatten(1).any(1).nonzero().flatten().tolist()
    return f"member(s) {broken} returned NaN or infinity" if broken else ""


def _means(summary: StabilitySummary) -> dict[str, float]:
    return {measure: estimate.mean for measure, estimate in summary.items()}


def _predictions(result: StudyResult, limit: Limit) -> StabilityResult:
    if result.stability is None:
        raise ValueError(f"`{limit.name}` cannot be checked: the result has no predictions.")
    return result.stability


def _on_all_items(result: StudyResult, limit: Limit) -> Verdict:
    stability = _predictions(result, limit)
    values = _means(stability.summary)
    task, answers, name = stability._task, stability._answers, limit.measure
    if name in task.qualities(answers) and name not in values:
        values[name] = fmean(quality_of(task, name, answers, member) for member in range(len(answers.values)))
    verdict, noise = limit.verdict(values, _fault(stability)), stability.sampling_noise
    if noise is None or name in task.qualities(answers):
        return verdict
    return beside_noise(verdict, limit, noise[name].mean, stability.same_batches)


def _groups(stability: StabilityResult) -> dict[str, tuple[int, dict[str, float]]]:
    groupings = {name: stability.by_statistic(name) for name in stability.statistics}
    for name, values in stability._task.groupings(stability._answers).items():
        groupings[name] = stability.by_statistic(name) if values.is_floating_point() else stability.by_class()
    return {
        f"{name} {range_in_words(group.low, group.high)}": (group.summary.num_items, _means(group.summary))
        for name, groups in groupings.items()
        for group in groups
    }


def _lifts(result: StudyResult, limit: Limit, explainer: str | None) -> list[Verdict]:
    table = result.explainers
    if table is None or not table.explainers:
        raise ValueError("`min_lift` cannot be checked: the result has no explainers.")
    if explainer is not None:
        check_choice("explainer", explainer, [name for name in table.lifts if name != RANDOM_ROW])
    return [_lift(table, name, limit) for name in ([explainer] if explainer else table.explainers)]


def _lift(table: ExplainerTable, name: str, limit: Limit) -> Verdict:
    """The report's estimate. That leaves out what a diverged member could not score, which must not pass."""
    score = table.scores[0]
    what, lift = f"{score} lift of {name}", table.lift(name, score)
    broken = lifts_by_member(table)[name][score].isnan().any(1).nonzero().flatten().tolist()
    if broken and not (score in SCORE_REGISTRY and SCORE_REGISTRY[score].skips_nan):
        return limit.judge(math.nan, f"member(s) {broken} scored NaN", what)
    reason = "on one model" if table.num_members == 1 else f"over {table.num_members} members"
    if not math.isnan(lift.low):
        reason += f", 95% interval {decimal(lift.low, 4)} to {decimal(lift.high, 4)}"
    return limit.judge(lift.mean, reason, what)


def check_limits(
    result: Result,
    *,
    max_disagreement: float | None = None,
    max_negative_flips: float | None = None,
    min_lift: float | None = None,
    explainer: str | None = None,
    min_positive_overlap: float | None = None,
    min_top_k_overlap: float | None = None,
    max_mae: float | None = None,
    min_accuracy: float | None = None,
    min_average_precision: float | None = None,
    max_error: float | None = None,
    group_limits: Mapping[str, float] | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
    fail_collapsed: bool = False,
) -> list[Verdict]:
    """Compare the means in a result with limits. A limit on something that the result lacks is an error, never a pass.

    Args:
        result: A ``StudyResult``, or a part of one.
        max_disagreement: The highest disagreement that passes, as a share.
        max_negative_flips: The highest share of items that go from right to wrong: against the result's
            reference model, or else between two seeds.
        min_lift: The lowest lift over random explanations that passes, in the first score of the explainer table.
            It is the mean over members and items, as in the report.
        explainer: Apply ``min_lift`` to this explainer alone, not to every one. It may name a consensus row, which is
            not judged otherwise.
        min_positive_overlap: The lowest Jaccard index of two seeds' positives.
        min_top_k_overlap: The lowest share of a top-k list that two seeds have in common.
        max_mae: The highest mean absolute difference between two seeds' values, or probabilities.
        min_accuracy: The members' lowest mean accuracy.
        min_average_precision: Their lowest mean average precision.
        max_error: Their highest mean absolute error, in regression.
        group_limits: Limits for the worst class, label or quantile of a statistic, as ``{"max_disagreement": 0.2}``:
            on disagreement, an overlap, ``mae``, accuracy or error.
        min_group_size: Groups with fewer items are not judged.
        fail_collapsed: Fail if a member gives every item the same answer. That is so anyway for a threshold, a
            regression or a ranking, and with any limit but the first three; otherwise it only draws a warning.

    Returns:
        A verdict for each limit, in the order above, and for ``min_lift`` one for each explainer. Then a failed one
        for collapsed members, if there are any and they fail.
    """
    result, verdicts = as_study(result), []
    if explainer is not None and min_lift is None:
        warn_ignored("explainer", "it needs `min_lift`")
    further = limits_in(
        {
            "min_positive_overlap": min_positive_overlap,
            "min_top_k_overlap": min_top_k_overlap,
            "max_mae": max_mae,
            "min_accuracy": min_accuracy,
            "min_average_precision": min_average_precision,
            "max_error": max_error,
        }
    )
    of_groups, stability = read_group_limits(group_limits, _OF_GROUPS, min_group_size), result.stability
    if max_disagreement is not None:
        verdicts.append(_on_all_items(result, Limit("max_disagreement", max_disagreement)))
    if max_negative_flips is not None:
        verdicts.append(_negative_flips(result, Limit("max_negative_flips", max_negative_flips)))
    if min_lift is not None:
        verdicts += _lifts(result, Limit("min_lift", min_lift), explainer)
    verdicts += [_on_all_items(result, limit) for limit in further]
    if of_groups:
        groups = _groups(_predictions(result, of_groups[0]))
        verdicts += [worst_group(limit, groups, min_group_size, _fault(stability)) for limit in of_groups]
    if not verdicts:
        raise ValueError("No limit was given. Set `max_disagreement`, `max_negative_flips`, `min_lift` or another.")
    if stability is None:
        if fail_collapsed:
            raise ValueError("`fail_collapsed` cannot be checked: the result has no predictions.")
    elif collapsed := collapsed_members(stability):
        reason = f"Member(s) {collapsed} have collapsed: each gives every item the same answer"
        if fail_collapsed or further or of_groups or stability.decision != Decision():
            return [*verdicts, Verdict("collapsed members", len(collapsed), 0, False, reason)]
        warn(f"{reason}. A limit that such models keep says nothing about them.")
    return verdicts
