"""What it takes to draw an explanation without the model or the data."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._subjects import Subjects

MAX_DRAWN_NODES = 150
_EACH = 2


@dataclass(frozen=True)
class Drawing:
    """A graph, or a receptive field, with one column of ``edges`` for each undirected edge."""

    id: int
    score: float
    predicted: int
    num_nodes: int
    edges: Tensor
    explained: Tensor
    truth: Tensor | None
    target: int | None


def extremes(subjects: Subjects, scores: Tensor, ids: Tensor, truth_key: str) -> list[Drawing]:
    """The worst and the best explanations among the graphs that are small enough to draw."""
    size = torch.bincount(subjects.graphs.batch[subjects.field_nodes], minlength=len(subjects))
    fit = (size <= MAX_DRAWN_NODES) & (subjects.units.count(subjects.explained) > 0) & ~scores.isnan()
    order = fit.nonzero().flatten()[scores[fit].argsort(stable=True)].tolist()
    drawings = []
    for row in dict.fromkeys(order[:_EACH] + order[-_EACH:]):
        one = subjects.select(torch.tensor([row], device=scores.device))
        number, field, target = one.field_nodes.cumsum(0) - 1, one.field, one.graphs.graph.get("_target")
        drawings.append(
            Drawing(
                int(ids[int(one.graphs.graph["_row"])]),
                float(scores[row]),
                int(one.classes[0, 0]),
                int(size[row]),
                number[one.units.ends[:, field]].cpu(),
                one.explained[field].cpu(),
                one.truth(truth_key)[field].cpu() if truth_key in one.graphs.edge else None,
                None if target is None else int(number[target]),
            )
        )
    return drawings


def keep_extremes(drawings: list[Drawing]) -> list[Drawing]:
    """Sorted from worst to best."""
    ranked = sorted(drawings, key=lambda drawing: drawing.score)
    return ranked if len(ranked) <= 2 * _EACH else ranked[:_EACH] + ranked[-_EACH:]
