"""From trained members and data to the full result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..data import Column, Items, Stage
from ..graph import graph_in, graphs_in
from ..model import ModelAdapter, Rows
from ..predictions import AnyModel, Device, Predictor, Recorder, Recording, collect
from ._items import EvaluatedItems
from ._layers import LayerSimilarity
from ._result import StabilityResult


def analyze_stability(
    ensemble: AnyModel,
    data: Any = None,
    *,
    stage: Stage = "test",
    adapter: ModelAdapter | None = None,
    layers: Sequence[str] | None = None,
    statistics: bool = True,
    device: Device = None,
) -> StabilityResult:
    """Run trained members on the data, and find how much and where they disagree.

    Args:
        ensemble: An ``EnsembleModule``, or a list of trained modules, checkpoints of their class, and recorded
            predictions or their folders. Records are matched by id. The modules are left as they are. An ensemble's
            ``runner`` says whether they predict stacked.
        data: A graph, a data set, a list, a loader or a data module; records alone need none. Items keep their place
            even if the loader shuffles.
            Several loaders, in lists, dicts or a ``CombinedLoader`` of any mode, count as one data set, end to end.
        stage: The split that is measured. Its mask, such as ``test_mask``, selects the nodes; a set of graphs
            is taken to be that split already.
        adapter: How to call the members.
        layers: Submodules whose outputs are compared by CKA, among the first ten members. By default the
            message-passing layers; ``[]`` for none.
        statistics: Compute the graph statistics for ``by_statistic``.
        device: Where the members run. By default each runs where it is; one that is elsewhere is copied.

    Returns:
        Every member's probabilities, values or scores for the labelled items (for all, if there are no labels), in
        the order of their ids, with the measures that follow from them. If a loader samples, ``sampling_noise`` has
        those between two draws of the first member.
    """
    members = Predictor.of(ensemble, "ensemble", adapter, device=device).several()
    return analyzed(members, Items(data, stage), layers=layers, statistics=statistics)[0]


def analyzed(
    members: Predictor, items: Items, *further: Recorder, layers: Sequence[str] | None = None, statistics: bool = True
) -> tuple[StabilityResult, list[Recording]]:
    """With what was kept of the members, and by the ``further`` recorders of the same pass."""
    similarity = LayerSimilarity([source.model for source in members.live], layers)
    evaluated = EvaluatedItems(items, statistics)

    def describe(found: Rows, batch: Any) -> dict[str, Column]:
        graph = graph_in(batch) if len(graphs_in(batch)) == 1 else None
        similarity.update(graph, found if found.target is None else found.keeping(~found.target.isnan().all(1)))
        return evaluated.describe(found, graph)

    recorder = Recorder([members], items, describe=describe, with_ids=bool(members.records))
    first = replace(members, sources=members.live[:1])
    recording, *others = collect(items, recorder, *further, watcher=similarity, twice=first)
    return evaluated.result(recording, similarity.compute()), [recording, *others]
