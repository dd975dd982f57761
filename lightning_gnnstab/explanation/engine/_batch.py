"""What scores and explainers work on: graphs, their explanations, and the model's answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch_geometric.data import Batch, Data

from ..masks import MaskSpace
from ._caller import ModelCaller


@dataclass(frozen=True)
class ExplainedBatch(MaskSpace):
    """One graph for each explanation: a whole graph, or the crop around a node or link. Scores and explainers get it.

    A unit is all the edges between two nodes, a node, a feature column, or one feature of a node. A ``Score`` gets
    the units that ``perturb`` changes. The attributes and methods named here are public; the others are not.

    Attributes:
        on: What the units are: ``"edges"``, ``"nodes"``, ``"columns"`` or ``"features"``.
        explanation: ``[units]`` booleans, the units of the explanation.
        in_field: ``[units]`` booleans, the units of G. A crop reaches beyond the receptive field.
        confidence: ``[graphs]``, the probability of the explained class on the intact graph; in regression 0.
        edge_index: ``[2, edges]``, the edges of all graphs, in the order of an explainer's importances.
        uniform: ``uniform(seed, samples)`` gives ``[samples, units]`` random numbers from 0 to 1, which are the
            same for a graph in any batch.
        to_data: ``to_data()`` gives the graphs as a new PyG ``Batch``.
        logit: ``logit(data)`` runs the model on that batch, perhaps with other features, and gives ``[graphs]``
            logits of the explained class; in regression, the outputs.
    """

    caller: ModelCaller
    rows: Tensor
    """``[graphs]``: the position of each explanation in the user's call."""
    outputs: Tensor
    """The model's, on the intact graphs."""
    decisions: Tensor
    """``[graphs, labels]``: what is explained."""

    _PER_GRAPH: ClassVar[tuple[str, ...]] = ("keys", "rows", "outputs", "decisions")

    @property
    def confidence(self) -> Tensor:
        return self.caller.task.followed(self.outputs, self.decisions)

    @property
    def edge_index(self) -> Tensor:
        return self.graphs.edge_index

    def to_data(self) -> Batch:
        return self.graphs.to_data()

    def logit(self, data: Data) -> Tensor:
        return self.caller.task.evidence(self.caller.outputs(self.graphs, data), self.decisions)


Importances = Callable[[ExplainedBatch], Tensor]
"""Gives a batch's mask, of importances or of booleans, in the shape ``batch.units.shape``."""
