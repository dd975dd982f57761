"""Which task was measured, and how to measure another."""

from ..stability import Decision, StabilityResult
from ..study import StudyResult, why_unexplainable
from ._words import counted, listed

OTHER_TASKS = (
    "If you ship another decision, pass ModelAdapter(task='regression'), (task='ranking', top_k=20), (threshold=0.2) "
    "or, for one column of the output, (output_index=0). The command takes the same, as --adapter '{threshold: 0.2}'."
)


def _classification(stability: StabilityResult) -> str:
    if stability.labels is not None:
        return f"a yes or no to each of {counted(len(stability.labels.unique()), 'label')}"
    classes = stability.probs.size(2)
    return "binary classification" if classes == 2 else f"{classes}-way classification"


def _rule(decision: Decision, is_binary: bool) -> str:
    if decision.task == "regression":
        return "" if decision.tolerance is None else f", where values within {decision.tolerance:g} agree"
    if decision.task == "ranking":
        return f" by the top {decision.top_k} of each list"
    if not decision.thresholds:
        return ", positive above a probability of 0.5" if is_binary else ", by the likeliest class"
    thresholds = listed([f"{threshold:g}" for threshold in decision.thresholds])
    return f", positive from a probability of {thresholds}{' in turn' * (len(decision.thresholds) > 1)}"


def _measured(result: StudyResult) -> str | None:
    stability, points = result.stability, [point for swept in result.sweeps for point in swept.points]
    if stability is None:
        return (
            points[0].decision.task + _rule(points[0].decision, "positive_overlap" in points[0].estimates)
            if points
            else None
        )
    what: str = stability.decision.task
    if what == "classification":
        what = _classification(stability)
    elif what == "regression" and stability.labels is not None:
        what = f"regression of {counted(len(stability.labels.unique()), 'target')}"
    elif what == "regression" and len(result.class_names) == 1:
        what = f"regression of “{result.class_names[0]}”"
    return what + _rule(stability.decision, is_binary=stability.probs.size(2) == 2)


def task_note(result: StudyResult) -> str:
    """Empty for a result without predictions."""
    if (measured := _measured(result)) is None:
        return ""
    column = "" if result.output_index is None else f", on column {result.output_index} of the output"
    why = None if result.stability is None else why_unexplainable(result.stability)
    return f"Measured as {measured}{column}." + (f" There are no explanations, since {why}." if why else "")
