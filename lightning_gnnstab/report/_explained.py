"""What the page says of its table of explainers: what it rests on, and what the scores mean."""

from ..explanation import ExplainerTable
from ..study import StudyResult
from ..tasks import TASKS
from ._words import MOVEMENTS, counted, is_multilabel, noun

CONSENSUS = (
    "A consensus ranks by the mean rank that the seeds give, among those that give the most common answer. Each "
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


def meaning(result: StudyResult, table: ExplainerTable) -> str:
    """Of OAR and SimOAR, if the table has them."""
    if not set(table.scores) & set(MOVEMENTS):
        return ""
    donated = "features outside the explanation are replaced by those of training nodes"
    change = donated if table.perturb == "features" else f"{table.perturb} outside the explanation are deleted"
    if not TASKS[table.task].has_classes:
        return f"OAR and SimOAR are minus how far the output moves, in its own unit, when {change}, so 0 is unmoved. "
    followed = "the explained class's probability"
    if is_multilabel(result):
        followed = "the mean probability of the model's yes or no to each label"
    return (
        f"OAR and SimOAR are the change in {followed} when {change}, so 0 is unmoved. In a mean, rises offset falls. "
    )
