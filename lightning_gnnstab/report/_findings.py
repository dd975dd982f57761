"""The results in plain sentences. A difference is claimed only where the intervals support it."""

import math
from collections.abc import Iterator

from ..explanation import RANDOM_ROW
from ..numerics import Estimate, estimate_mean
from ..stability import StabilityResult
from ..study import Result, StudyResult, as_study
from ._words import STATISTICS, class_name, interval, items, number, percent, score_label


def _with_interval(estimate: Estimate, as_percent: bool = False) -> str:
    span = interval(estimate, as_percent)
    return f" (95% interval {span})" if span else ""


def _instability(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    summary, members, noun = stability.summary, len(stability.probs), items(result)
    differ = summary["disagreement"]
    if math.isnan(differ.mean):
        broken = stability.probs.isnan().flatten(1).any(1).nonzero().flatten().tolist()
        yield f"Disagreement cannot be measured: member(s) {broken} returned NaN and have probably diverged."
        return
    if not differ.mean:
        yield f"All {members} models predict the same class for each of the {summary.num_items:,} {noun}."
        return
    yield (
        f"Another seed changes {percent(differ.mean)} of the predictions{_with_interval(differ, True)}. All "
        f"{members} models agree on {percent(summary['stable_fraction'].mean)} of the {summary.num_items:,} {noun}."
    )
    if stability.target is not None:
        if not math.isnan(summary["true"].mean + summary["false"].mean):
            yield (
                f"The models are right on {percent(summary['accuracy'].mean)}. Another seed changes "
                f"{percent(summary['true'].mean)} of the right predictions and {percent(summary['false'].mean)} "
                "of the wrong ones."
            )
        ranked = sorted(stability.by_class(), key=lambda group: group.summary["disagreement"].mean)
        best, worst = (group.summary["disagreement"] for group in (ranked[0], ranked[-1]))
        if worst.low > best.high:
            yield (
                f"Class “{class_name(result, ranked[-1].low)}” is the least stable, at {percent(worst.mean)}, and "
                f"“{class_name(result, ranked[0].low)}” the most, at {percent(best.mean)}."
            )
    clear = {}  # the statistics whose lowest and highest groups differ beyond their intervals
    for name in stability.statistics:
        groups = [group.summary["disagreement"] for group in stability.by_statistic(name)]
        if groups[0].low > groups[-1].high or groups[-1].low > groups[0].high:
            clear[name] = groups[0].mean, groups[-1].mean
    if clear:
        name = max(clear, key=lambda key: abs(clear[key][0] - clear[key][1]))
        low, high = map(percent, clear[name])
        statistic = STATISTICS.get(name, name)
        yield f"Disagreement is {low} among the {noun} of lowest {statistic}, and {high} among the highest."
    largest = stability.ensemble_sizes()[-1]
    if largest.size > 1:
        yield f"Two ensembles of {largest.size} models each disagree on {percent(largest.disagreement)}."


def _sweeps(result: StudyResult) -> Iterator[str]:
    for swept in result.sweeps:
        points = [point for point in swept.points if not math.isnan(point.estimates["disagreement"].mean)]
        points.sort(key=lambda point: point.estimates["disagreement"].mean)
        if len(points) < 2:
            continue
        best, worst = points[0].estimates, points[-1].estimates
        if not worst["disagreement"].low > best["disagreement"].high:
            yield f"The sweep over {swept.name} shows no clear difference in disagreement."
            continue
        rates = [percent(each["error_rate"].mean) for each in (best, worst) if "error_rate" in each]
        yield (
            f"In the sweep over {swept.name}, {points[0].label} is the steadiest: {percent(best['disagreement'].mean)} "
            f"disagreement, against {percent(worst['disagreement'].mean)} for {points[-1].label}."
            + (f" Their error rates are {' and '.join(rates)}." if rates else "")
        )


def _explainers(result: StudyResult) -> Iterator[str]:
    table = result.explainers
    if table is None:
        return
    score, whose = table.scores[0], "" if result.stability is None else " on the first model"
    lifts = {name: table.lift(name, score) for name in table.lifts if name != RANDOM_ROW}
    better = sorted((name for name in lifts if lifts[name].low > 0), key=lambda name: -lifts[name].mean)
    if better:
        best, also = lifts[better[0]], f" Also above random: {', '.join(better[1:])}." if better[1:] else ""
        yield (
            f"Explanations by {better[0]} beat random ones by {number(best.mean)} in {score_label(score)}"
            f"{_with_interval(best)}{whose}.{also}"
        )
    if rest := [name for name in lifts if name not in better]:
        yield f"Not shown to beat random explanations in {score_label(score)}{whose}: {', '.join(rest)}."


def _agreement(result: StudyResult) -> Iterator[str]:
    agreement = result.agreement
    if agreement is None:
        return
    overlap, chance = estimate_mean(agreement.overlap), estimate_mean(agreement.chance)
    yield (
        f"Two seeds share {percent(overlap.mean)} of the edges in their {agreement.explainer} explanations; "
        f"chance would give {percent(chance.mean)}."
    )
    above = sum(estimate_mean(lifts).low > 0 for lifts in agreement.lifts)
    yield f"Those explanations clearly beat random ones for {above} of the {len(agreement.lifts)} models."
    with_lift = result.correlations().get("lift")
    if with_lift is not None and not math.isnan(with_lift.correlation.mean):
        rho, how = with_lift.correlation, "not clearly explained worse"
        if rho.high < 0 or rho.low > 0:
            how = "explained worse" if rho.high < 0 else "explained better"
        yield (
            f"Unstable predictions are {how} than stable ones: the rank correlation of instability with lift is "
            f"{number(rho.mean, '.2f')} (95% interval {number(rho.low, '.2f')} to {number(rho.high, '.2f')})."
        )


def findings(result: Result) -> list[str]:
    """The sentences that open the report. A difference is claimed only where the intervals support it.

    Args:
        result: A ``StudyResult``, or what ``analyze_stability``, ``compare_explainers``, ``explanation_agreement`` or
            ``sweep`` returned.

    Returns:
        Plain text, one finding in each string.

    Example:
        >>> findings(StudyResult(flips={"churn": 0.031}))
        ['Against the reference model, 3.1% of the predictions changed.']
    """
    result = as_study(result)
    found = [] if result.stability is None else list(_instability(result, result.stability))
    if result.flips:
        found.append(f"Against the reference model, {percent(result.flips['churn'])} of the predictions changed.")
    if "negative_flips" in result.flips:
        negative, positive = (percent(result.flips[f"{sign}_flips"]) for sign in ("negative", "positive"))
        found[-1] += f" {negative} went from right to wrong, and {positive} from wrong to right."
    return [*found, *_sweeps(result), *_explainers(result), *_agreement(result)]
