"""What it takes to draw an explanation without the model or the data."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..numerics import pointers
from .engine import ExplainedBatch
from .scores import direction

MAX_DRAWN_NODES = 150
_EACH = 2
_MOVEMENTS = ("oar", "simoar")  # changes of the prediction: 0 is best, and a rise is as much a change as a fall


@dataclass(frozen=True)
class Drawing:
    """One explanation in a form that can be drawn without the model or the data.

    Attributes:
        id: The node's id, or the graph's position in the data set.
        score: Its score, negated if it is one where lower is better.
        predicted: The explained class; ``None`` in a multi-label task, where all labels are explained together.
        num_nodes: Of the graph, or of the receptive field.
        edges: ``[2, edges]``, with one column for each undirected edge.
        explained: ``[edges]`` booleans, the explanation.
        truth: ``[edges]`` booleans, the true edges, if they are known.
        target: In a node task, the explained node's number in this drawing.
    """

    id: int
    score: float
    predicted: int | None
    num_nodes: int
    edges: Tensor
    explained: Tensor
    truth: Tensor | None
    target: int | None


def _merit(score: str, signed: Any) -> Any:
    return -abs(signed) if score in _MOVEMENTS else signed


def extreme_drawings(
    batch: ExplainedBatch, score: str, measured: dict[str, Tensor], ids: Tensor, truth_key: str
) -> list[Drawing]:
    """The worst and the best explanations among the graphs that are small enough to draw."""
    scores = direction(score) * measured[score]
    size = torch.bincount(batch.graphs.batch[batch.graphs.field_nodes], minlength=len(batch))
    fit = (size <= MAX_DRAWN_NODES) & (batch.units.count(batch.explanation) > 0) & ~scores.isnan()
    if score in _MOVEMENTS:  # an explanation that leaves nothing to delete scores 0 without merit
        fit &= batch.units.count(batch.in_field & ~batch.explanation) > 0
    order = fit.nonzero().flatten()[_merit(score, scores[fit]).argsort(stable=True)].tolist()
    graphs, units, anchors = batch.graphs, batch.units, batch.graphs.anchor_nodes
    truth = batch.truth(truth_key) if truth_key in graphs.edge else None
    number = batch.graphs.field_nodes.cumsum(0) - 1 - pointers(size)[graphs.batch]
    drawings = []
    for row in dict.fromkeys(order[:_EACH] + order[-_EACH:]):
        drawn = (batch.in_field & (units.graph == row)).nonzero().flatten()
        drawings.append(
            Drawing(
                int(ids[int(batch.rows[row])]),
                float(scores[row]),
                int(batch.decisions[row, 0]) if batch.decisions.size(1) == 1 else None,
                int(size[row]),
                number[units.ends[:, drawn]].cpu(),
                batch.explanation[drawn].cpu(),
                None if truth is None else truth[drawn].cpu(),
                None if anchors is None else int(number[anchors[row]]),
            )
        )
    return drawings


def keep_extremes(drawings: list[Drawing], score: str) -> list[Drawing]:
    """Sorted from worst to best."""
    ranked = sorted(drawings, key=lambda drawing: _merit(score, drawing.score))
    return ranked if len(ranked) <= 2 * _EACH else ranked[:_EACH] + ranked[-_EACH:]
