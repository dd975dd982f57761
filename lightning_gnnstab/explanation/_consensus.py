"""One explanation from several seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch_geometric.data import Data

from ..graph import on_device
from ..model import ModelAdapter, device_of, members_of
from ._comparison import fitted_to_each
from ._explain import explained_by_each
from ._question import Index, likely_level
from ._votes import Votes, ballot_of, spread
from .engine import ExplainedBatch, ExplainedClass, forward_pass
from .explainers import Explainer, in_users_order, resolve_explainer
from .masks import On
from .scores import ScoreOptions, Scorer, options_in, takes_options


@dataclass(frozen=True)
class Consensus:
    """What ``explain_consensus`` found. Each field is a mask in the form that ``explain`` gives, and every score takes.

    Attributes:
        importance: The mean rank that the voters give a unit, from 0 to 1.
        explanation: Booleans: the most important units, as many as the voters' explanations have on average.
        agreement: The share of all members that vote and have the unit in their own explanation.
    """

    importance: Any
    explanation: Any
    agreement: Any


@takes_options()
def explain_consensus(
    members: nn.Module | Sequence[nn.Module],
    batch: Data,
    explainer: Explainer = "saliency",
    *,
    index: Index = None,
    on: On = "edges",
    top_k: int | float | None = None,
    seed: int = 0,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    train_graphs: Any = None,
    chunk_size: int | None = None,
) -> Consensus:
    """Let each member explain the batch, and pool the explanations by their mean rank.

    The members that predict an item's most common class vote; the others explain another answer.

    Args:
        members: An ``EnsembleModule`` or a list of trained modules. They are left as they were.
        batch: A PyG ``Data``, ``HeteroData`` or ``Batch``.
        explainer: As for ``explain``.
        index: The nodes to explain, or the links by their positions in ``edge_label_index``.
        top_k: The size of each member's explanation: a count, or a share (by default 0.2).
        train_graphs: An explainer that learns is fitted to these, once for each member.

    Returns:
        The consensus, with each unit's agreement.
    """
    if isinstance(top_k, str):
        raise ValueError(f"`top_k` must be a count or a share; got {top_k!r}.")
    options, models = ScoreOptions(**options_in(locals())), members_of(members)
    ready, scorer = (
        fitted_to_each({"": resolve_explainer(explainer)}, models, train_graphs, options),
        Scorer([], options),
    )

    def pass_of(model: nn.Module) -> Any:
        data = on_device(batch, device_of(model))
        return forward_pass(model, data, adapter, likely_level(index), seed=seed, chunk_size=chunk_size)

    ballots = []
    for model, explainers in zip(models, ready, strict=True):
        with pass_of(model) as forward:
            ballots.append(
                [ballot_of(each[""]) for each in explained_by_each(explainers, forward.at_rows(index), scorer)]
            )
    if not ballots[0]:
        raise ValueError("`index` is empty, so there is nothing to explain.")
    votes = Votes.of(ballots)

    def mask(name: str) -> Any:
        def of_part(part: ExplainedBatch) -> Any:
            own = votes.on(part)
            voters = own.voters()
            found = (
                spread(own.agreement(voters), part)
                if name == "agreement"
                else getattr(own.consensus(part, voters), name)
            )
            return part.units.by_element(found)

        return in_users_order(forward, of_part, target, on)

    with pass_of(models[0]) as forward:
        forward.at_rows(index)
        return Consensus(mask("importance"), mask("explanation"), mask("agreement"))
