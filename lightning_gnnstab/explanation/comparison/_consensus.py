"""One explanation from several seeds."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from torch import Tensor

from ...graph import on_device
from ...model import ModelAdapter, device_of
from ...predictions import AnyModel, Device, Predictor
from ..engine import ExplainedBatch, ExplainedClass, ForwardPass, forward_pass
from ..explainers import Explainer, in_users_order, resolve_explainer
from ..functional import Index, batch_for, explained_by_each, likely_level
from ..masks import On
from ..scores import ScoreOptions, Scorer, takes_options
from ._comparison import fitted_to_each
from ._votes import Ballot, Votes, ballot_of, spread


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
    members: AnyModel,
    batch: Any,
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
    options: ScoreOptions | None = None,
    device: Device = None,
) -> Consensus:
    """Let each member explain the batch, and pool the explanations by their mean rank.

    The members that predict an item's most common class vote; the others explain another answer.

    Args:
        members: An ``EnsembleModule`` or a list of trained modules. They are left as they were.
        batch, explainer, index: As for ``explain``.
        top_k: The size of each member's explanation: a count, or a share (by default 0.2).
        train_graphs: An explainer that learns is fitted to these, once for each member.
        options: The scoring keywords as one ``ScoreOptions``, which describes each.

    Returns:
        The consensus, with each unit's agreement.
    """
    if isinstance(top_k, str):
        raise ValueError(f"`top_k` must be a count or a share; got {top_k!r}.")
    models, scorer = Predictor.of(members, "members", device=device).members(), Scorer([], options)
    ready = fitted_to_each({"": resolve_explainer(explainer)}, models, train_graphs, scorer.options)
    batch = batch_for(models[0], batch, device)

    def pass_of(member: int) -> AbstractContextManager[ForwardPass]:
        data = on_device(batch, device_of(models[member]))
        return forward_pass(models[member], data, adapter, likely_level(index), seed=seed, chunk_size=chunk_size)

    def ballots_of(member: int, forward: ForwardPass) -> list[Ballot]:
        return [ballot_of(each[""]) for each in explained_by_each(ready[member], forward.at_rows(index), scorer)]

    with pass_of(0) as first:
        ballots = [ballots_of(0, first)]
        if not ballots[0]:
            raise ValueError("`index` is empty, so there is nothing to explain.")
        for member in range(1, len(models)):
            with pass_of(member) as forward:
                ballots.append(ballots_of(member, forward))
        pooled = partial(_pooled, Votes.of(ballots))
        return Consensus(*(in_users_order(first, partial(pooled, f.name), target, on) for f in fields(Consensus)))


def _pooled(votes: Votes, field: str, batch: ExplainedBatch) -> Tensor:
    own = votes.on(batch)
    voters = own.voters()
    if field == "agreement":
        return batch.units.by_element(spread(own.agreement(voters), batch))
    return batch.units.by_element(getattr(own.consensus(batch, voters), field))
