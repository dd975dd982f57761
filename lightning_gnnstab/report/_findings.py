"""The results in plain sentences. A difference is claimed only where the intervals support it."""

import math
from collections.abc import Iterator

from ..explanation import RANDOM_ROW, ExplainerTable
from ..numerics import Estimate, estimate_mean
from ..stability import StabilityResult
from ..study import COLLAPSED_SHARE, Result, StudyResult, SweepResult, as_study, collapsed_members
from ._cautions import cautions
from ._words import MOVEMENTS, STATISTICS, class_name, counted, interval, items, listed, number, percent, score_label

_ROUNDING = 1e-6  # a smaller change of a float32 probability is no evidence


def _with_interval(estimate: Estimate, as_percent: bool = False) -> str:
    span = interval(estimate, as_percent)
    return f" (95% interval {span})" if span else ""


def _instability(result: StudyResult, stability: StabilityResult) -> Iterator[str]:
    summary, members, noun = stability.summary, len(stability.probs), items(result)
    differ = summary["disagreement"]
    if math.isnan(differ.mean) or len(collapsed_members(stability)) == members:
        return  # a caution has said all that holds
    total = counted(summary.num_items, noun.removesuffix("s"))
    if not differ.mean:
        right = "" if stability.target is None else f" They are right on {percent(summary['accuracy'].mean)}."
        yield f"All {members} models predict the same as each other on the {total}.{right}"
        return
    yield (
        f"Another seed changes {percent(differ.mean)} of the predictions{_with_interval(differ, True)}. All "
        f"{members} models agree on {percent(summary['stable_fraction'].mean)} of the {total}."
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
            kind = "Class" if stability.labels is None else "Label"
            yield (
                f"{kind} “{class_name(result, ranked[-1].low)}” is the least stable, at {percent(worst.mean)}, and "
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


def _failed_points(result: StudyResult) -> Iterator[str]:
    for swept in result.sweeps:
        collapsed = [point.label for point in swept.points if COLLAPSED_SHARE in point.estimates]
        if collapsed:
            yield (
                f"In the sweep over {swept.name}, models have collapsed at {listed(collapsed)}: they give every item "
                "the same answer. Such points are not ranked."
            )
        diverged = [point.label for point in swept.points if math.isnan(point.estimates["disagreement"].mean)]
        if diverged:
            yield f"In the sweep over {swept.name}, models returned NaN at {listed(diverged)}: they probably diverged."


def _sweep(swept: SweepResult) -> Iterator[str]:
    points = [point for point in swept.points if COLLAPSED_SHARE not in point.estimates]
    points = [point for point in points if not math.isnan(point.estimates["disagreement"].mean)]
    points.sort(key=lambda point: point.estimates["disagreement"].mean)
    if len(points) < 2:
        return
    best, worst = points[0].estimates, points[-1].estimates
    if math.isnan(worst["disagreement"].low + best["disagreement"].high):
        yield f"The sweep over {swept.name} cannot be judged: intervals need at least three models for each value."
        return
    if worst["disagreement"].low <= best["disagreement"].high:
        yield f"The sweep over {swept.name} shows no clear difference in disagreement."
        return
    sentence = (
        f"In the sweep over {swept.name}, {points[0].label} is the steadiest: {percent(best['disagreement'].mean)} "
        f"disagreement, against {percent(worst['disagreement'].mean)} for {points[-1].label}."
    )
    if "error_rate" in best:
        errors = best["error_rate"], worst["error_rate"]
        price = ", so the steadiness costs accuracy" if errors[0].low > errors[1].high else ""
        sentence += f" Their error rates are {percent(errors[0].mean)} and {percent(errors[1].mean)}{price}."
    yield sentence


def _is_above_zero(lift: Estimate) -> bool:
    return lift.low > 0 and lift.mean > _ROUNDING


def _is_below_zero(lift: Estimate) -> bool:
    return lift.high < 0 and lift.mean < -_ROUNDING


def _doubts_of_explanations(result: StudyResult, table: ExplainerTable) -> Iterator[str]:
    if result.stability is not None and 0 in collapsed_members(result.stability):
        yield "The explainers were compared on member 0, which has collapsed: their scores say little about them."
    score = table.scores[0]
    if score in MOVEMENTS and all(bool((row[score].abs() < _ROUNDING).all()) for row in table.values.values()):
        yield (
            f"{score_label(score)} is 0 for every explanation, random ones too, which is no merit: the model ignores "
            "these edges or is saturated, or the explanations leave nothing to delete."
        )


def _explainers(result: StudyResult) -> Iterator[str]:
    table = result.explainers
    if table is None:
        return
    yield from _doubts_of_explanations(result, table)
    score, whose = table.scores[0], "" if result.stability is None else " on the first model"
    label = score_label(score)
    lifts = {name: table.lift(name, score) for name in table.lifts if name != RANDOM_ROW}
    better = sorted((name for name in lifts if _is_above_zero(lifts[name])), key=lambda name: -lifts[name].mean)
    worse = [name for name in lifts if _is_below_zero(lifts[name])]
    unknown = [name for name in lifts if math.isnan(lifts[name].mean)]
    if better:
        best, also = lifts[better[0]], f" Also above random: {', '.join(better[1:])}." if better[1:] else ""
        yield (
            f"Explanations by {better[0]} beat random ones by {number(best.mean)} in {label}"
            f"{_with_interval(best)}{whose}.{also}"
        )
    for name in worse:
        yield (
            f"Explanations by {name} are worse than random ones{whose}: their lift in {label} is "
            f"{number(lifts[name].mean)}{_with_interval(lifts[name])}."
        )
    if rest := [name for name in lifts if name not in (*better, *worse, *unknown)]:
        yield f"Not shown to beat random explanations in {label}{whose}: {', '.join(rest)}."
    if unknown:
        yield f"{label} could not be measured{whose}, since every value is NaN: {', '.join(unknown)}."


def _agreement(result: StudyResult) -> Iterator[str]:
    agreement = result.agreement
    if agreement is None:
        return
    overlap, chance = estimate_mean(agreement.overlap), estimate_mean(agreement.chance)
    failed = set() if result.stability is None else {*collapsed_members(result.stability)}
    failed |= {*agreement.scores.isnan().all(1).nonzero().flatten().tolist()}
    doubt = " That includes models that have collapsed or diverged, whose explanations are arbitrary."
    yield (
        f"Two seeds share {percent(overlap.mean)} of the edges in their {agreement.explainer} explanations; "
        f"chance would give {percent(chance.mean)}.{doubt * any(member < len(agreement.scores) for member in failed)}"
    )
    lifts = [estimate_mean(of_member) for of_member in agreement.lifts]
    above, below = sum(map(_is_above_zero, lifts)), sum(map(_is_below_zero, lifts))
    worse = f", and are worse than random for {below}" if below else ""
    yield f"Those explanations clearly beat random ones for {above} of the {len(lifts)} models{worse}."
    with_lift = result.correlations().get("lift")
    moved = bool((agreement.lifts.abs() > _ROUNDING).any())
    if moved and with_lift is not None and not math.isnan(with_lift.correlation.mean):
        rho, how = with_lift.correlation, "not clearly explained worse"
        if rho.high < 0 or rho.low > 0:
            how = "explained worse" if rho.high < 0 else "explained better"
        yield (
            f"Unstable predictions are {how} than stable ones: the rank correlation of instability with lift is "
            f"{number(rho.mean, 2)} (95% interval {number(rho.low, 2)} to {number(rho.high, 2)})."
        )


def _flips(flips: dict[str, float]) -> str:
    if math.isnan(flips["churn"]):
        return "Flips against the reference model cannot be counted: it or a member returned NaN."
    sentence = f"Against the reference model, {percent(flips['churn'])} of the predictions changed."
    if "negative_flips" in flips:
        negative, positive = (percent(flips[f"{sign}_flips"]) for sign in ("negative", "positive"))
        sentence += f" {negative} went from right to wrong, and {positive} from wrong to right."
    return sentence


def findings(result: Result) -> list[str]:
    """The sentences that open the report. A difference is claimed only where the intervals support it.

    Args:
        result: A ``StudyResult``, or what ``analyze_stability``, ``compare_explainers``, ``explanation_agreement`` or
            ``sweep`` returned.

    Returns:
        Plain text, one finding in each string. Models that have collapsed or diverged come first.

    Example:
        >>> findings(StudyResult(flips={"churn": 0.031}))
        ['Against the reference model, 3.1% of the predictions changed.']
    """
    result = as_study(result)
    found = [*cautions(result), *([] if result.stability is None else _instability(result, result.stability))]
    if result.flips:
        found.append(_flips(result.flips))
    sweeps = [sentence for swept in result.sweeps for sentence in _sweep(swept)]
    return [*found, *_failed_points(result), *sweeps, *_explainers(result), *_agreement(result)]
