"""The findings on explanations: one verdict for each explainer, from the estimate that the table shows."""

import math
from collections.abc import Iterator, Mapping

from torch import Tensor

from ..explanation import ExplainerTable, ExplanationAgreement, lifts_by_member, values_by_member
from ..numerics import Estimate, estimate_crossed, estimate_mean
from ..stability import collapsed_members
from ..study import StudyResult
from ._explained import whose
from ._words import MOVEMENTS, listed, number, percent, score_label, with_interval

_ROUNDING = 1e-6  # a smaller change of a float32 probability is no evidence


def explanation_findings(result: StudyResult) -> Iterator[str]:
    table, agreement = result.explainers, result.agreement
    if table is not None:
        score = table.scores[0]
        yield from _doubts(result, table)
        lifts = {name: table.lift(name, score) for name in table.explainers}
        yield from _verdicts(lifts, score, _judged_on(result, table.num_members))
        yield from _consensus(table)
    if agreement is not None:
        if table is None or agreement.explainer not in table.lifts:
            lifts = {agreement.explainer: estimate_crossed(agreement.lifts)}
            yield from _verdicts(lifts, agreement.score, _judged_on(result, len(agreement.lifts)))
        yield from _agreement(result, agreement)


def _is_above_zero(lift: Estimate) -> bool:
    return lift.low > 0 and lift.mean > _ROUNDING


def _is_below_zero(lift: Estimate) -> bool:
    return lift.high < 0 and lift.mean < -_ROUNDING


def _judged_on(result: StudyResult, num_members: int) -> str:
    if num_members == 1:
        return "" if result.stability is None else f" on {whose(result, 1)}"
    return f" over {whose(result, num_members)}"


def _collapsed_among(result: StudyResult, num_members: int) -> list[int]:
    return [] if result.stability is None else [m for m in collapsed_members(result.stability) if m < num_members]


def _diverged(scores: Tensor) -> list[int]:
    return scores.isnan().all(1).nonzero().flatten().tolist()


def _doubts(result: StudyResult, table: ExplainerTable) -> Iterator[str]:
    if collapsed := _collapsed_among(result, table.num_members):
        if table.num_members == 1:
            yield "The explainers were compared on member 0, which has collapsed: their scores say little about them."
        else:
            yield (
                f"The explainers' scores include member(s) {listed(collapsed)}, which collapsed: there they say "
                "little about the explainers."
            )
    score = table.scores[0]
    rows = [row[score] for row in values_by_member(table).values()]
    if 0 < len(diverged := _diverged(rows[0])) < table.num_members:
        yield f"The explainers' scores leave out member(s) {listed(diverged)}, on which every score is NaN."
    if score in MOVEMENTS and all(bool((row.abs() < _ROUNDING).all()) for row in rows):
        yield (
            f"{score_label(score)} is 0 for every explanation, random ones too, which is no merit: the model ignores "
            f"these {table.perturb} or is saturated, or the explanations leave nothing to change."
        )


def _verdicts(lifts: Mapping[str, Estimate], score: str, judged_on: str) -> Iterator[str]:
    label = score_label(score)
    better = sorted((name for name in lifts if _is_above_zero(lifts[name])), key=lambda name: -lifts[name].mean)
    worse = [name for name in lifts if _is_below_zero(lifts[name])]
    unknown = [name for name in lifts if math.isnan(lifts[name].mean)]
    if better:
        best, also = lifts[better[0]], f" Also above random: {', '.join(better[1:])}." if better[1:] else ""
        yield (
            f"Explanations by {better[0]} beat random ones by {number(best.mean)} in {label}"
            f"{with_interval(best)}{judged_on}.{also}"
        )
    for name in worse:
        yield (
            f"Explanations by {name} are worse than random ones{judged_on}: their lift in {label} is "
            f"{number(lifts[name].mean)}{with_interval(lifts[name])}."
        )
    if rest := [name for name in lifts if name not in (*better, *worse, *unknown)]:
        yield f"Not shown to beat random explanations in {label}{judged_on}: {', '.join(rest)}."
    if unknown:
        yield f"{label} could not be measured{judged_on}, since every value is NaN: {', '.join(unknown)}."


def _consensus(table: ExplainerTable) -> Iterator[str]:
    """Only against the models' own explanations, so that each explainer keeps one verdict against chance."""
    score, lifts = table.scores[0], lifts_by_member(table)
    clauses, unclear = [], []
    for row, name in (table.consensus or {}).items():
        gain = estimate_crossed(lifts[row][score] - lifts[name][score])
        if _is_above_zero(gain) or _is_below_zero(gain):
            how = "better" if gain.mean > 0 else "worse"
            clauses.append(f"{how} with {name}, where the lift changes by {number(gain.mean)}{with_interval(gain)}")
        elif not math.isnan(gain.mean):
            unclear.append(name)
    clauses += [f"neither clearly better nor worse with {listed(unclear)}"] if unclear else []
    if clauses:
        yield f"Set against a model's own explanation, the consensus of the other seeds does {'; '.join(clauses)}."


def _agreement(result: StudyResult, agreement: ExplanationAgreement) -> Iterator[str]:
    overlap, chance = estimate_mean(agreement.overlap), estimate_mean(agreement.chance)
    has_failed = bool(_collapsed_among(result, len(agreement.scores)) or _diverged(agreement.scores))
    doubt = " That includes models that have collapsed or diverged, whose explanations are arbitrary."
    yield (
        f"Two seeds share {percent(overlap.mean)} of the {agreement.on} in their {agreement.explainer} explanations; "
        f"chance would give {percent(chance.mean)}.{doubt * has_failed}"
    )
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
