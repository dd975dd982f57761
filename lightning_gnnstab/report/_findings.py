"""A study's results in plain sentences. A difference is claimed only where the intervals support it."""

import math

from ..stability import has_rare_positives
from ..study import StudyResult
from ._cautions import cautions
from ._explanation_findings import explanation_findings
from ._instability import instability
from ._remedies import remedy_findings
from ._sweep_findings import failed_points, steadiest_point
from ._words import listed, number, percent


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
    return sentence + _flips_by_sampling(flips)


def _flips_by_sampling(flips: dict[str, float]) -> str:
    ways = {
        "sampling_churn_mae": lambda value: f"moves a prediction by {number(value)}",
        "sampling_churn": lambda value: f"changes {percent(value)} of the predictions",
        "sampling_churn_top_k_overlap": lambda value: f"keeps {percent(value)} of the top lists",
        "sampling_churn_positive_overlap": lambda value: f"has positives that overlap by {percent(value)}",
    }
    found = [say(flips[key]) for key, say in ways.items() if not math.isnan(flips.get(key, math.nan))]
    return f" That includes the loader's sampling: on a second draw, one model {listed(found)}." if found else ""


def study_findings(result: StudyResult) -> list[str]:
    found = [*cautions(result), *([] if result.stability is None else instability(result, result.stability))]
    if result.flips:
        found.append(_flips(result))
    for say in (failed_points, steadiest_point):
        found += [sentence for swept in result.sweeps for sentence in say(swept)]
    remedies = [] if result.stabilization is None else remedy_findings(result.stabilization)
    return [*found, *explanation_findings(result), *remedies]
