"""What it takes to draw an explanation without the model or the data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ...graph import NODE_TYPE, node_texts
from ..engine import ExplainedBatch, ForwardPass
from ..masks import field_sizes
from ..scores import direction

MAX_DRAWN_NODES = 150
_EACH = 2
Scored = TypeVar("Scored", "Drawing", "Chosen")
_MOVEMENTS = ("oar", "simoar")  # changes of the prediction: 0 is best, and a rise is as much a change as a fall


@dataclass(frozen=True)
class Drawing:
    """One explanation in a form that can be drawn without the model or the data.

    Attributes:
        id: The node's id, or the position of the graph or link.
        score: Its score, negated if it is one where lower is better.
        predicted: The explained class; ``None`` in regression, and in a multi-label task, where all labels are
            explained together.
        num_nodes: Of the graph, or of the receptive field.
        edges: ``[2, edges]``, with one column for each undirected edge.
        explained: ``[edges]`` booleans, the explanation.
        truth: ``[edges]`` booleans, the true edges, if they are known.
        target: The number in this drawing of the explained node, or of the link's source.
        destination: That of the link's other end.
        explained_nodes: ``[nodes]`` booleans, for a mask of nodes or their features.
        true_nodes: ``[nodes]`` booleans, if they are known.
        shades: ``[nodes]``: each one's importance over the highest, and 0 where it is negative.
        node_types: In a heterogeneous graph, each node's.
        node_labels: Each node's text, if an attribute was named for it.
        smiles: If the graph has that attribute, and so is a molecule.
    """

    id: int
    score: float
    predicted: int | None
    num_nodes: int
    edges: Tensor
    explained: Tensor
    truth: Tensor | None
    target: int | None
    destination: int | None = None
    explained_nodes: Tensor | None = None
    true_nodes: Tensor | None = None
    shades: Tensor | None = None
    node_types: list[str] | None = None
    node_labels: list[str] | None = None
    smiles: str | None = None


class Chosen(NamedTuple):
    """An explanation whose drawing is made only if it is needed."""

    score: float
    drawing: Callable[[], Drawing]


def _merit(score: str, signed: Any) -> Any:
    return -abs(signed) if score in _MOVEMENTS else signed


class Draughtsman:
    """Makes drawings of the explanations in one pass. ``ids`` has one for each of those."""

    def __init__(self, forward: ForwardPass, ids: Tensor, truth_key: str, node_label_key: str | None = None) -> None:
        self._ids, self._truth_key = ids, truth_key
        self._labels = None if node_label_key is None else node_texts(forward.data, node_label_key)
        smiles = getattr(forward.data, "smiles", None) if forward.level == "graph" else None
        self._smiles = [smiles] if isinstance(smiles, str) else smiles

    def drawable(self, batch: ExplainedBatch) -> Tensor:
        """``[graphs]``: small enough, and with something to show. Columns of features cannot be seen in a graph."""
        is_small = field_sizes(batch) <= MAX_DRAWN_NODES
        return is_small & (batch.units.count(batch.explanation) > 0) & (batch.on != "columns")

    def extremes(self, batch: ExplainedBatch, score: str, values: Tensor) -> list[Chosen]:
        """The worst and the best explanations among those that can be drawn."""
        signed = direction(score) * values
        fit = self.drawable(batch) & ~signed.isnan()
        if score in _MOVEMENTS:  # an explanation that leaves nothing to change scores 0 without merit
            fit &= batch.units.count(batch.in_field & ~batch.explanation) > 0
        order = fit.nonzero().flatten()[_merit(score, signed[fit]).argsort(stable=True)].tolist()
        scores = {row: float(signed[row]) for row in order[:_EACH] + order[-_EACH:]}
        return [Chosen(value, partial(self.of, batch, row, value)) for row, value in scores.items()]

    def of(self, batch: ExplainedBatch, row: int, score: float) -> Drawing:
        one = batch.part(slice(row, row + 1))
        graphs, field, place = one.graphs, one.graphs.field_nodes, int(one.rows)
        number, drawn = field.cumsum(0) - 1, field[one.edges.ends].all(0)
        truth = one.truth(self._truth_key) if one.has_truth(self._truth_key) else None
        anchors = [] if graphs.anchor_nodes is None else number[graphs.anchor_nodes.flatten()].tolist()
        more: dict[str, Any] = {"destination": anchors[1] if len(anchors) > 1 else None}
        if one.on != "edges":
            importance = one.importance.where(one.in_field, 0).nan_to_num(0, 0, 0).view(graphs.num_nodes, -1).sum(1)
            more["shades"] = (importance / importance.max()).nan_to_num(0).where(importance > 0, 0)[field].cpu()
            more["explained_nodes"] = one.nodes_of(one.explanation)[field].cpu()
            more["true_nodes"] = None if truth is None else one.nodes_of(truth)[field].cpu()
        if graphs.types is not None:
            more["node_types"] = [graphs.types.node_types[each] for each in graphs.node[NODE_TYPE][field].tolist()]
        if self._labels is not None and graphs.node_ids is not None:
            more["node_labels"] = [self._labels[node] for node in graphs.node_ids[field].tolist()]
        if isinstance(self._smiles, list):
            more["smiles"] = str(self._smiles[place])
        is_one_class = one.decisions.size(1) == 1 and not one.decisions.is_floating_point()
        return Drawing(
            int(self._ids[place]),
            score,
            int(one.decisions) if is_one_class else None,
            int(field.sum()),
            number[one.edges.ends[:, drawn]].cpu(),
            (one.explanation if one.on == "edges" else torch.zeros_like(drawn))[drawn].cpu(),
            truth[drawn].cpu() if truth is not None and one.on == "edges" else None,
            anchors[0] if anchors else None,
            **more,
        )


def keep_extremes(drawings: list[Scored], score: str) -> list[Scored]:
    """Sorted from worst to best."""
    ranked = sorted(drawings, key=lambda drawing: _merit(score, drawing.score))
    return ranked if len(ranked) <= 2 * _EACH else ranked[:_EACH] + ranked[-_EACH:]
