"""What scores and explainers work on: graphs, their explanations, and the model's answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar

from torch import Tensor
from torch_geometric.data import Batch, Data

from ..._checks import warn
from ..masks import MaskSpace
from ._caller import LostTrustError, ModelCaller

T = TypeVar("T")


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
    follows_labels: bool = False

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

    def as_trusted(self) -> list[Self]:
        """In parts that take no shortcut which is switched off or has failed, with outputs that took none either."""
        trust = self.caller.trust
        if (self.caller.lazy, self.caller.stacks) == (trust.lazy, trust.stacks):
            return [self]
        caller, parts = replace(self.caller, lazy=trust.lazy, stacks=trust.stacks), []
        for part in [self] if trust.stacks else self.one_by_one():
            outputs = caller.outputs(part.graphs.keeping(caller.needs(part.graphs)))
            decisions = part.decisions if self.follows_labels else caller.task.decide(outputs)
            parts.append(replace(part, caller=caller, outputs=outputs, decisions=decisions))
        return parts

    def giving_way(self, work: Callable[[Self], T]) -> list[T]:
        """The results for consecutive parts. If a shortcut fails meanwhile, all are worked out again without it."""
        try:
            return [work(part) for part in self.as_trusted()]
        except LostTrustError:
            if not self.caller.trust.stacks:
                warn_that_graphs_run_alone()
        return self.giving_way(work)


def warn_that_graphs_run_alone() -> None:
    warn(
        "The model's output for a graph depends on the other graphs in the batch, as with normalisation by batch "
        "statistics or without `batch`, or top-k pooling of tied nodes. Each graph is therefore run alone, which is "
        "slow."
    )


Importances = Callable[[ExplainedBatch], Tensor]
"""Gives a batch's mask, of importances or of booleans, in the shape ``batch.units.shape``."""
