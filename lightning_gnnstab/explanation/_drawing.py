"""What it takes to draw an explanation without the model or the data."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..numerics import pointers
from ._subjects import Subjects, target_nodes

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
    graphs, units, targets = subjects.graphs, subjects.units, target_nodes(subjects.graphs)
    truth = subjects.truth(truth_key) if truth_key in graphs.edge else None
    number = subjects.field_nodes.cumsum(0) - 1 - pointers(size)[graphs.batch]
    drawings = []
    for row in dict.fromkeys(order[:_EACH] + order[-_EACH:]):
        drawn = (subjects.field & (units.graph == row)).nonzero().flatten()
        drawings.append(
            Drawing(
                int(ids[int(graphs.graph["_row"][row])]),
                float(scores[row]),
                int(subjects.classes[row, 0]),
                int(size[row]),
                number[units.ends[:, drawn]].cpu(),
                subjects.explained[drawn].cpu(),
                None if truth is None else truth[drawn].cpu(),
                None if targets is None else int(number[targets[row]]),
            )
        )
    return drawings


def keep_extremes(drawings: list[Drawing]) -> list[Drawing]:
    """Sorted from worst to best."""
    ranked = sorted(drawings, key=lambda drawing: drawing.score)
    return ranked if len(ranked) <= 2 * _EACH else ranked[:_EACH] + ranked[-_EACH:]
