"""Copies of a batch without some of its edges."""

from typing import Any

from ...explanation import EdgeUnits
from ...graph import Graphs, SamplerLayout, explainable
from ...model import ModelAdapter
from ...numerics import mix, uniform


def with_dropped_edges(batch: Any, adapter: ModelAdapter, share: float, seeds: list[int]) -> list[Any]:
    """One copy for each seed. Each edge goes with the chance ``share``, and both its directions together."""
    data = explainable(batch, adapter.target)
    graphs, sampler = Graphs.from_data(data, adapter.edge_keys, adapter.target), SamplerLayout.of(data)
    units, copies = EdgeUnits.of(graphs, adapter.directed), []
    for seed in seeds:
        kept = uniform(mix(units.key, units.graph, seed)) >= share
        copy = graphs.with_edges(kept[units.of_edge].nonzero().flatten()).to_data()
        copies.append(copy if sampler is None else sampler.untrimmed(copy, graphs.data_class))
    return copies
