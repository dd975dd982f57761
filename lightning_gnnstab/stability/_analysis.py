"""From trained members and data to the full result."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._checks import check_choice
from ..data import Stage, batches
from ..graph import graph_in, graphs_in, on_device
from ..model import ModelAdapter, device_of, isolated, members_of, or_default, predict
from ..numerics import forked_rng
from ..training import EnsembleModule, predictor_for
from ._items import EvaluatedItems
from ._layers import LayerSimilarity
from ._result import StabilityResult


def analyze_stability(
    ensemble: EnsembleModule | Sequence[nn.Module],
    data: Any,
    *,
    stage: Stage = "test",
    adapter: ModelAdapter | None = None,
    layers: Sequence[str] | None = None,
    statistics: bool = True,
) -> StabilityResult:
    """Run trained members on the data, and find how much and where they disagree.

    Args:
        ensemble: An ``EnsembleModule`` or a list of trained modules. They are left as they are. An ensemble's
            ``runner`` says whether they predict stacked.
        data: A graph, a data set, a list or a loader. Items keep their place even if the loader shuffles.
            Several loaders, in lists, dicts or a ``CombinedLoader`` of any mode, count as one data set, end to end.
        stage: The split that is measured. Its mask, such as ``test_mask``, selects the nodes; a set of graphs
            is taken to be that split already.
        adapter: How to call the members.
        layers: Submodules whose outputs are compared by CKA, among the first ten members. By default the
            message-passing layers; ``[]`` for none.
        statistics: Compute the graph statistics for ``by_statistic``.

    Returns:
        Every member's probabilities, values or scores for the labelled items (for all, if there are no labels), in
        the order of their ids, with the measures that follow from them.
    """
    members, adapter = members_of(ensemble), or_default(adapter)
    check_choice("stage", stage, ("train", "val", "test"))
    predictor = predictor_for(ensemble)
    similarity = LayerSimilarity(members, layers)
    items = EvaluatedItems(data, statistics)
    with forked_rng(torch.device("cpu"), 0):
        for batch in batches(data, "data"):
            predictions = predictor.stacked(adapter, members, batch, stage, watching=similarity.watching_stacked) or []
            for index, member in enumerate([] if predictions else members):
                moved = on_device(batch, device_of(member))
                with isolated(member) as model:
                    similarity.watch(index, model)
                    predictions.append(predict(adapter, model, moved, stage))
                adapter = predictions[-1].adapter
            adapter = predictions[-1].adapter
            graph = graph_in(batch) if len(graphs_in(batch)) == 1 else None  # a pair has no size or nodes of its own
            similarity.update(graph, predictions[0])
            items.add(graph, predictions)
    return items.result(similarity.compute())
