"""Which task was measured, and how to measure another."""

from ..study import StudyResult, why_unexplainable
from ..tasks import task_for

OTHER_TASKS = (
    "If you ship another decision, pass ModelAdapter(task='regression'), (task='ranking', top_k=20), (threshold=0.2) "
    "or, for one column of the output, (output_index=0). The command takes the same, as --adapter '{threshold: 0.2}'."
)


def _measured(result: StudyResult) -> str | None:
    if (stability := result.stability) is not None:
        task = stability._task
        return task.subject(stability._answers, result.class_names) + task.rule(stability.probs.size(2) == 2)
    point = next((point for swept in result.sweeps for point in swept.points), None)
    if point is None:
        return None
    return point.decision.task + task_for(point.decision).rule("positive_overlap" in point.estimates)


def task_note(result: StudyResult) -> str:
    """Empty for a result without predictions."""
    if (measured := _measured(result)) is None:
        return ""
    column = "" if result.output_index is None else f", on column {result.output_index} of the output"
    why = None if result.stability is None else why_unexplainable(result.stability)
    return f"Measured as {measured}{column}." + (f" There are no explanations, since {why}." if why else "")
