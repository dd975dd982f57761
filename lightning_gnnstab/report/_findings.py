"""The results in plain sentences. A difference is claimed only where the intervals support it."""

import math

from ..stability import has_rare_positives
from ..study import Result, StudyResult, as_study
from ._cautions import cautions
from ._explanation_findings import explanation_findings
from ._instability import instability
from ._remedies import remedy_findings
from ._sweep_findings import failed_points, steadiest_point
from ._words import number, percent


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
    return [*found, *explanation_findings(result), *remedies]
