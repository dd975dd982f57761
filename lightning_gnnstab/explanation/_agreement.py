"""Whether models that differ only by chance give the same explanations."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .._frames import Tabular, frame_of, frame_of_rows
from ..model import ModelAdapter, Stage, members_of
from ..numerics import estimate_mean, joined, segment_sum
from ._explain import explained_by_each
from ._functional import Columns
from .engine import ExplainedClass, ForwardPass, forward_passes
from .explainers import Explainer, ReadyExplainer, fitted_copy, name_of, resolve_explainer, warn_if_none_learns
from .masks import TopK
from .scores import OOD, EdgeFill, Protect, Ratio, ScoreOptions, Scorer, Weighting, options_in, takes_options

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class ExplanationAgreement(Tabular):
    """What ``explanation_agreement`` found.

    Attributes:
        explainer: Its name.
        score: ``"oar"`` or ``"simoar"``.
        ids: ``[items]``: node ids, or the positions of the graphs.
        overlap: ``[items]``: the share of one member's explanation that is also in another's, over all pairs.
        chance: ``[items]``: what random explanations of the same sizes would share.
        scores: ``[members, items]``.
        lifts: ``[members, items]``: the score minus that of random explanations.
    """

    explainer: str
    score: str
    ids: Tensor
    overlap: Tensor
    chance: Tensor
    scores: Tensor
    lifts: Tensor

    def to_frame(self) -> "pd.DataFrame":
        """The items as a table.

        Returns:
            A row for each item: its ``id``, ``overlap`` and ``chance``, and for each member ``score_0``, ``lift_0``
            and so on.
        """
        columns = {"id": self.ids, "overlap": self.overlap, "chance": self.chance}
        for name, values in (("score", self.scores), ("lift", self.lifts)):
            columns |= {f"{name}_{member}": own for member, own in enumerate(values)}
        return frame_of(columns)

    def _caption(self) -> str:
        return f"{self.explainer} on {len(self.ids):,} items by {len(self.scores)} members"

    def _overview(self) -> "pd.DataFrame":
        by_item = {"overlap": self.overlap, "chance": self.chance}
        by_item |= {self.score: self.scores.nanmean(0), "lift": self.lifts.nanmean(0)}
        return frame_of_rows({name: vars(estimate_mean(values)) for name, values in by_item.items()})


@takes_options()
def explanation_agreement(
    members: nn.Module | Sequence[nn.Module],
    data: Any,
    explainer: Explainer = "saliency",
    *,
    train_graphs: Any = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
    ood: OOD | None = None,
    weighting: Weighting = "inverse",
    num_samples: int | None = None,
    ratio: Ratio = 0.1,
    seed: int = 0,
    top_k: TopK = None,
    adapter: ModelAdapter | None = None,
    target: ExplainedClass = "predicted",
    truth_key: str = "edge_truth",
    chunk_size: int | None = None,
    protect: Protect = "edges",
    drop_isolated: bool = False,
    insert_ratio: float = 0.0,
    edge_fill: EdgeFill = None,
) -> ExplanationAgreement:
    """Let each member explain its own prediction for the same items, and see how far the explanations overlap.

    Args:
        members: An ``EnsembleModule`` or a list of trained modules. They are left as they were.
        data: A graph, a data set, a list or a loader.
        explainer: As for ``explain``.
        train_graphs: An explainer that learns is fitted to these, once for each member.
        stage: Whose mask selects the nodes of a node task.
        max_explanations: A fixed sample of this many graphs or nodes; ``None`` for all.

    Returns:
        Each item's overlap, and each member's SimOAR, or with ``ood`` OAR, and its lift.
    """
    score, resolved = "simoar" if ood is None else "oar", resolve_explainer(explainer)
    scorer = Scorer([score], ScoreOptions(**options_in(locals()))).checked()
    warn_if_none_learns([resolved], train_graphs)
    found = []
    for model in members_of(members):
        ready = fitted_copy(resolved, model, train_graphs, adapter, seed)
        with closing(forward_passes(model, data, adapter, stage, max_explanations, chunk_size)) as passes:
            found.append(_explain_all(ready, passes, scorer, score))

    ids, item = found[0]["ids"], found[0]["item_of_unit"]
    if not all(torch.equal(member["item_of_unit"], item) for member in found):
        raise ValueError("The members' receptive fields differ. Give one depth with `ModelAdapter(num_hops=...)`.")
    chosen, scores, lifts = (torch.stack([member[key] for member in found]) for key in ("chosen", "score", "lift"))
    votes, sizes = chosen.sum(0), segment_sum(chosen.t(), item, len(ids))
    possible = sizes.sum(1) * (len(found) - 1)
    overlap = segment_sum(votes * (votes - 1), item, len(ids)) / possible
    chance = (sizes.sum(1) ** 2 - (sizes**2).sum(1)) / item.bincount(minlength=len(ids)) / possible
    return ExplanationAgreement(name_of(explainer), score, ids, overlap, chance, scores, lifts)


def _explain_all(
    explainer: ReadyExplainer, passes: Iterable[tuple[ForwardPass, Tensor]], scorer: Scorer, score: str
) -> Columns:
    """One member's scores by item, and its choice by unit of the items' fields."""
    parts, seen = [], 0
    for forward, ids in passes:
        for explained in explained_by_each({"": explainer}, forward, scorer):
            batch = explained[""]
            own, field = scorer.measure(batch), batch.in_field
            by_item = {
                "ids": ids[batch.rows.cpu()],
                "score": own[score],
                "lift": scorer.lifts(own, scorer.baseline(batch))[score],
            }
            parts.append(
                by_item | {"item_of_unit": batch.units.graph[field] + seen, "chosen": batch.explanation[field]}
            )
            seen += len(batch)
    if not parts:
        raise ValueError("`data` has nothing to explain. Check `stage` and the masks.")
    return {name: values.cpu() for name, values in joined(parts).items()}
