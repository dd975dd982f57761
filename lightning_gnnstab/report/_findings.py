"""The results in plain sentences. A difference is claimed only where the intervals support it."""

import math
from collections.abc import Iterator

from ..explanation import RANDOM_ROW, ExplainerTable
from ..numerics import Estimate, estimate_mean
from ..study import Result, StudyResult, as_study, collapsed_members, has_rare_positives
from ._cautions import cautions
from ._instability import instability
from ._remedies import remedy_findings
from ._sweep_findings import failed_points, steadiest_point
from ._words import MOVEMENTS, number, percent, score_label, with_interval

_ROUNDING = 1e-6  # a smaller change of a float32 probability is no evidence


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
            f"{with_interval(best)}{whose}.{also}"
        )
    for name in worse:
        yield (
            f"Explanations by {name} are worse than random ones{whose}: their lift in {label} is "
            f"{number(lifts[name].mean)}{with_interval(lifts[name])}."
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


def _flips(result: StudyResult) -> str:
    flips, changes = result.flips, []
    if math.isnan(next((flips[key] for key in ("churn", "churn_mae", "churn_top_k_overlap") if key in flips), 0)):
        return "Flips against the reference model cannot be counted: it or a member returned NaN."
    if "churn_mae" in flips:
        changes.append(f"a prediction moved by {number(flips['churn_mae'])} on average")
    if "churn" in flips:
        beyond = " by more than the tolerance" if "churn_mae" in flips else ""
        changes.append(f"{percent(flips['churn'])} of the predictions changed{beyond}")
    if "churn_top_k_overlap" in flips:
        changes.append(f"{percent(flips['churn_top_k_overlap'])} of the top lists stayed")
    if not math.isnan(overlap := flips.get("churn_positive_overlap", math.nan)):
        leads = result.stability is not None and has_rare_positives(result.stability)
        changes.insert(0 if leads else len(changes), f"the positives overlap by {percent(overlap)}")
    sentence = f"Against the reference model, {', and '.join(changes)}."
    if "negative_flips" in flips:
        negative, positive = (percent(flips[f"{sign}_flips"]) for sign in ("negative", "positive"))
        of_all = " of all" if len(changes) > 1 else ""
        sentence += f" {negative}{of_all} went from right to wrong, and {positive} from wrong to right."
    return sentence


def findings(result: Result) -> list[str]:
    """The sentences that open the report. A difference is claimed only where the intervals support it.

    Args:
        result: A ``StudyResult``, or what ``analyze_stability``, ``compare_explainers``, ``explanation_agreement``,
            ``sweep`` or ``stabilize`` returned.

    Returns:
        Plain text, one finding in each string. Models that have collapsed or diverged come first.

    Example:
        >>> findings(StudyResult(flips={"churn": 0.031}))
        ['Against the reference model, 3.1% of the predictions changed.']
    """
    result = as_study(result)
    found = [*cautions(result), *([] if result.stability is None else instability(result, result.stability))]
    if result.flips:
        found.append(_flips(result))
    for say in (failed_points, steadiest_point):
        found += [sentence for swept in result.sweeps for sentence in say(swept)]
    remedies = [] if result.stabilization is None else remedy_findings(result.stabilization)
    return [*found, *_explainers(result), *_agreement(result), *remedies]
