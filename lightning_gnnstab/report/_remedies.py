"""What ``stabilize`` found, in sentences."""

from collections.abc import Iterator

from ..measures import HIGHER_IS_STEADIER
from ..study import Remedy, Stabilization
from ._measures import Measure
from ._words import counted, with_interval

MEASURES = {
    "churn": Measure("Churn", "The answer changes"),
    "mae": Measure("Mean difference", "In the target's unit", is_share=False),
    "positive_overlap": Measure("Overlap of positives", "Of what either model calls positive, both do"),
    "top_k_overlap": Measure("Overlap of the top lists", "The share of a query's list that stays"),
    "accuracy": Measure("Accuracy", "The answer is right"),
    "average_precision": Measure("Average precision", "A mean over labels or queries"),
    "error": Measure("Mean absolute error", "In the target's unit", is_share=False),
}


def _budget(tried: Stabilization) -> str:
    assert tried.budget is not None
    side = "at least" if tried.measure in HIGHER_IS_STEADIER else "at most"
    return f"the budget of {side} {MEASURES[tried.measure].write(tried.budget)}"


def _on_test_data(tried: Stabilization, remedy: Remedy) -> str:
    measure, plain = MEASURES[tried.measure], tried.remedies[0]
    against = "against the release" if tried.has_release else "between two runs"
    sentence = (
        f"On test data its {measure.name.lower()} {against} is {measure.write(remedy.test_change.mean)}"
        f"{with_interval(remedy.test_change, measure.is_share)}"
    )
    if remedy is not plain:
        sentence += f", where plain retraining has {measure.write(plain.test_change.mean)}"
    if tried.quality is not None:
        quality = MEASURES[tried.quality]
        sentence += f"; its {quality.name.lower()} is {quality.write(remedy.test_quality.mean)}"
        sentence += "" if remedy is plain else f", against {quality.write(plain.test_quality.mean)}"
    return f"{sentence}."


def remedy_findings(tried: Stabilization) -> Iterator[str]:
    chosen, closest = tried.chosen, tried.steadiest
    if closest is None:
        yield "No remedy could be judged: the measures of plain retraining are NaN on the validation data."
    elif chosen is None:
        yield (
            f"No remedy keeps both {_budget(tried)} and the quality on validation data. The closest is: "
            f"{closest.name}. {_on_test_data(tried, closest)}"
        )
    elif chosen.kind == "plain":
        why = "No remedy is steadier at its quality" if tried.budget is None else f"It keeps {_budget(tried)}"
        yield f"Ship plain retraining. {why} on validation data. {_on_test_data(tried, chosen)}"
    else:
        yield (
            f"Of {counted(len(tried.remedies) - 1, 'way')} to cut the change, validation data chose the {chosen.name}, "
            f"which takes {counted(chosen.num_fits, 'training')} and runs {counted(chosen.num_models, 'model')}. "
            f"{_on_test_data(tried, chosen)}"
        )
    if tried.serving:
        yield tried.serving.replace("`", "")
    if chosen is not None and tried.budget is not None and not tried.is_within_budget(chosen.test_change.mean):
        yield f"On test data the chosen model misses {_budget(tried)}, which it kept on validation data."
