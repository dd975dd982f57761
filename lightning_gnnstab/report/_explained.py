"""What the page says of its table of explainers: what it rests on, and what the scores mean."""

from ..explanation import ExplainerTable
from ..study import StudyResult
from ._words import counted, noun

CONSENSUS = (
    "A consensus ranks by the mean rank that the seeds give, among those that predict the most common class. Each "
    "model scores the consensus of the others, and so has no part in it. Its intervals leave out how the consensus "
    "itself would change with other seeds."
)


def whose(result: StudyResult, num_members: int) -> str:
    """The models on which explainers were judged, out of all that the study has."""
    total = num_members if result.stability is None else len(result.stability.probs)
    if num_members < total:
        return "the first model alone" if num_members == 1 else f"the first {num_members} of the {total} models"
    return "one model" if num_members == 1 else f"{num_members} models"


def basis(result: StudyResult, table: ExplainerTable) -> str:
    item = noun(table.level)
    start = f"{whose(result, table.num_members).capitalize()} on {counted(len(table.ids), item)}."
    if table.num_members == 1:
        return f"{start} The 95% intervals cover the choice of {item}s, but rest on one seed: another may differ."
    return f"{start} The 95% intervals cover the choice of both seeds and {item}s."
