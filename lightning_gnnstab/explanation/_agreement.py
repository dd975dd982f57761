"""Whether models that differ only by chance give the same explanations."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from ..model import Stage, members_of
from ..numerics import segment_sum
from ._explain import Explainer, name_of, resolve, source_of, trained
from ._functional import RANDOM_DRAWS
from ._scores import measure, measure_random, scored_subjects
from ._selection import choose
from ._settings import Options, Settings
from ._tour import tour


@dataclass(frozen=True)
class ExplanationAgreement:
    """One column for each of ``ids``, the node ids or positions of graphs."""

    explainer: str
    score: str
    """``"oar"`` or ``"simoar"``."""
    ids: Tensor
    overlap: Tensor
    """The share of one member's explanation that is also in another's, over all pairs."""
    chance: Tensor
    """What random explanations of the same sizes would share."""
    scores: Tensor
    """``[members, items]``."""
    lifts: Tensor
    """``[members, items]``: the score minus that of random explanations."""


def explanation_agreement(
    members: nn.Module | Sequence[nn.Module],
    data: Any,
    explainer: Explainer = "saliency",
    *,
    train_graphs: Any = None,
    stage: Stage = "test",
    max_explanations: int | None = 256,
    **options: Unpack[Options],
) -> ExplanationAgreement:
    """Let each member explain its own prediction for the same items; the rest is as in ``compare_explainers``."""
    members, settings = members_of(members), Settings.of(options)
    score = "simoar" if settings.ood is None else "oar"
    found = []
    for model in members:
        ready, parts, seen = (trained(resolve(explainer), model, train_graphs, settings.adapter, settings.seed), [], 0)
        with closing(tour(model, data, settings.adapter, stage, max_explanations, settings.chunk_size)) as scenes:
            for scene, ids in scenes:
                source = source_of(ready, scene, settings.seed)
                for subjects in scored_subjects(scene, [score], settings):
                    chosen = choose(subjects, source(subjects), settings.top_k, settings.truth_key)
                    own = measure(chosen, [score], settings)[score]
                    lift = own - measure_random(chosen, [score], settings, RANDOM_DRAWS)[score]
                    item, rows = chosen.units.graph[chosen.field] + seen, chosen.graphs.graph["_row"].cpu()
                    parts.append((ids[rows], item, chosen.explained[chosen.field], own, lift))
                    seen += len(subjects)
        if not parts:
            raise ValueError("`data` has nothing to explain. Check `stage` and the masks.")
        found.append([torch.cat(column).cpu() for column in zip(*parts, strict=True)])

    ids, item = found[0][:2]
    if not all(torch.equal(member[1], item) for member in found):
        raise ValueError("The members' receptive fields differ. Give one depth with `ModelAdapter(num_hops=...)`.")
    explained, scores, lifts = (torch.stack([member[column] for member in found]) for column in (2, 3, 4))
    votes, sizes = explained.sum(0), segment_sum(explained.t(), item, len(ids))
    possible = sizes.sum(1) * (len(members) - 1)
    overlap = segment_sum(votes * (votes - 1), item, len(ids)) / possible
    chance = (sizes.sum(1) ** 2 - (sizes**2).sum(1)) / item.bincount(minlength=len(ids)) / possible
    return ExplanationAgreement(name_of(explainer), score, ids, overlap, chance, scores, lifts)
