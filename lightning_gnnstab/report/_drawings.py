"""The order and the captions of the drawn explanations."""

from ..explanation import Drawing, ExplainerTable
from ..study import StudyResult
from ._words import MOVEMENTS, class_name, is_multilabel, number, score_label


def captioned(result: StudyResult, table: ExplainerTable, explainer: str) -> list[tuple[Drawing, str]]:
    """Worst first. They are ranked again here, since results of release 0.1 hold the largest rise last."""
    score = table.scores[0]

    def merit(drawing: Drawing) -> float:
        return -abs(drawing.score) if score in MOVEMENTS else drawing.score

    ranked = sorted(table.drawings[explainer], key=merit)
    middle = (merit(ranked[len(ranked) // 2]) + merit(ranked[(len(ranked) - 1) // 2])) / 2
    found = []
    for drawing in ranked:
        rank = "Worst: " if merit(drawing) < middle else "Best: " if merit(drawing) > middle else ""
        caption = f"{rank}{score_label(score)} {number(_value(table, explainer, drawing))}, {table.level} {drawing.id}"
        if not is_multilabel(result):
            caption += f", class {class_name(result, drawing.predicted)}"
        found.append((drawing, caption))
    return found


def _value(table: ExplainerTable, explainer: str, drawing: Drawing) -> float:
    """The first score as the table has it; a drawing holds it signed."""
    values = table.values[explainer][table.scores[0]][table.ids == drawing.id]
    return drawing.score if bool((values == drawing.score).any()) else -drawing.score
