"""Where each evaluated item stands in the data, and the result that holds the members' answers for them."""

from typing import Any

import torch
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor
from torch_geometric.data import Data

from .._checks import warn
from ..data import Column, repeats_in, take
from ..graph import edges_of, is_sampled
from ..model import Rows, link_ends
from ..predictions import Matching, Recording, warn_if_relabelled
from ._result import StabilityResult
from ._structure import node_statistics


def _sampled_graph(data: Any) -> Any:
    """The graph whose node ids the batches carry, if the loaders show it."""
    loaders = getattr(data, "flattened", None) or CombinedLoader(data).flattened
    first, *others = (getattr(loader, "data", None) for loader in loaders)
    if any(other is not first for other in others):
        raise ValueError(
            "`data` has several loaders that do not all sample from one graph, so a node id would mean several "
            "nodes. Analyze each graph on its own."
        )
    return first


class EvaluatedItems:
    def __init__(self, data: Any, statistics: bool) -> None:
        self._data, self._statistics = data, statistics
        self._edges: list[Tensor] = []
        self._num_nodes, self._whole = 0, getattr(data, "data", None)

    def describe(self, found: Rows, graph: Any) -> dict[str, Column]:
        """``graph`` is ``None`` for a pair of graphs, which has no size or nodes of its own."""
        level, rows, columns = found.adapter.level, found.rows, dict[str, Column]()
        has_edges = self._statistics and isinstance(graph, Data) and ("edge_index" in graph or "adj_t" in graph)
        if level == "node" and has_edges and not is_sampled(graph):
            self._edges.append(edges_of(graph) + self._num_nodes)
        self._num_nodes += found.num_rows
        if level == "node" and "n_id" in found.store:
            self._whole = _sampled_graph(self._data) if self._whole is None else self._whole
            columns["n_id"] = found.store["n_id"][rows]
        if level == "graph" and has_edges:
            columns["nodes"] = (graph.ptr.diff() if "ptr" in graph else torch.tensor([graph.num_nodes]))[rows].double()
        return columns | (self._of_links(found) if level == "edge" and graph is not None else {})

    def _of_links(self, found: Rows) -> dict[str, Column]:
        store, ends = found.store, link_ends(found.graph, found.store, found.num_rows)
        columns: dict[str, Column] = {} if ends is None else {"ends": ends[found.rows]}
        is_whole = "edge_index" in store and "edge_label_index" in store and "input_id" not in store
        if columns and self._statistics and found.queries is not None and is_whole:
            sources = store["edge_label_index"][0, found.rows]
            degrees = store["edge_index"][0].bincount(minlength=int(sources.max()) + 1 if len(sources) else 0)
            columns["source_degree"] = degrees[sources].double()
        return columns

    def _node_statistics(self, places: Tensor, ids: Tensor) -> dict[str, Tensor]:
        if self._edges:
            return node_statistics(torch.cat(self._edges, 1), self._num_nodes, places)
        if self._statistics and self._num_nodes and isinstance(self._whole, Data):
            return node_statistics(edges_of(self._whole).cpu(), self._whole.num_nodes, ids)
        return {}

    def result(self, recording: Recording, cka: dict[str, float]) -> StabilityResult:
        lead, columns = recording.lead.model, dict[str, Any](recording.columns)
        ids = columns.pop("n_id", recording.places)
        if not self._num_nodes and lead.id_key is None and len(lead.ids) == 1:  # records alone, which number the items
            ids = lead.ids[0]
        if lead.level == "node":
            columns |= self._node_statistics(recording.places, ids)
        matching, order = Matching(recording.sides, recording.lead), ids.argsort(stable=True)
        order = order[matching.found_in(0)[order]]
        if not len(order):
            raise ValueError("No id occurs in every member's predictions. Check `id_key` and `stage` of the records.")
        if len(order) < (most := max(source.model.outputs.size(1) for source in recording.sides[0])):
            warn(f"Only {len(order):,} of {most:,} items are known to every member, and the others are left out.")
        lineup = matching.line_up(order)
        if not len(lineup.rows) or (lineup.target is None and lead.target is not None and self._num_nodes):
            raise ValueError("`data` has no labelled item in this stage. Check `stage` and the masks.")
        if "n_id" in recording.columns and (repeats := repeats_in([ids])):
            warn(f"In `n_id`, {repeats}. Each occurrence counts as an item of its own.")
        warn_if_relabelled(lineup)
        rows, ends = order[lineup.rows], columns.pop("ends", None)
        return StabilityResult(
            lineup.values[0],
            lineup.target,
            ids[rows],
            lead.level,
            lineup.labels,
            {name: values[rows] for name, values in columns.items()},
            cka,
            lineup.task(0).decision,
            lineup.queries,
            None if ends is None else ends[rows],
            None if lead.id_key is None else [take(column, rows) for column in lead.ids],
        )
