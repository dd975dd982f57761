"""Copies of a batch without some of its edges."""

from typing import Any

from torch import nn

from ...explanation import EdgeUnits, despite_ties
from ...graph import Thinning, explainable
from ...model import ModelAdapter
from ...numerics import mix, uniform


def with_dropped_edges(
    batch: Any, model: nn.Module, adapter: ModelAdapter, share: float, seeds: list[int]
) -> list[Any]:
    """One copy for each seed. Each edge goes with the chance ``share``, and both its directions together."""
    thinning = despite_ties(Thinning, model, adapter, explainable(batch, adapter.target))
    units = EdgeUnits.of(thinning.graphs, adapter.directed)
    return [thinning.keeping((uniform(mix(units.key, units.graph, seed)) >= share)[units.of_edge]) for seed in seeds]
