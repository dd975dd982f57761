"""The pictures, the order and the captions of the drawn explanations."""

from ..explanation import Drawing, ExplainerTable
from ..study import StudyResult
from ._figures import graph
from ._molecules import molecule_of, structure
from ._words import MOVEMENTS, class_name, item_name, noun, number, score_label


def picture(drawing: Drawing) -> str:
    return structure(drawing) or graph(drawing)


def name_of(result: StudyResult, table: ExplainerTable, drawing: Drawing) -> str:
    return item_name(result, drawing.id) or f"{noun(table.level)} {drawing.id}"


def class_of(result: StudyResult, drawing: Drawing) -> str:
    return "" if drawing.predicted is None else f", class {class_name(result, drawing.predicted)}"


def legend(drawing: Drawing) -> str:
    """What the colours and signs in such a drawing mean."""
    is_molecule = molecule_of(drawing) is not None
    if drawing.explained_nodes is None:
        parts = [f"Orange {'bonds' if is_molecule else 'edges'} are the explanation."]
        parts += [f"Blue bands are the true {'bonds' if is_molecule else 'edges'}."] * (drawing.truth is not None)
    elif is_molecule:
        parts = ["The darker an atom's orange, the more important it is in its molecule."]
        parts += ["Blue bands join the true atoms."] * (drawing.true_nodes is not None)
    else:
        parts = ["Orange nodes are the explanation."]
        parts += ["Blue discs are the true nodes."] * (drawing.true_nodes is not None)
    if drawing.destination is not None:
        parts.append("The dashed line is the explained link, from the filled star to the open one.")
    elif drawing.target is not None:
        parts.append("The star is the explained node.")
    return " ".join(parts)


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
        value, name = number(_value(table, explainer, drawing)), name_of(result, table, drawing)
        found.append((drawing, f"{rank}{score_label(score)} {value}, {name}{class_of(result, drawing)}"))
    return found


def _value(table: ExplainerTable, explainer: str, drawing: Drawing) -> float:
    """The first score as the table has it; a drawing holds it signed."""
    values = table.values[explainer][table.scores[0]][table.ids == drawing.id]
    return drawing.score if bool((values == drawing.score).any()) else -drawing.score
