"""Where each evaluated item stands in the data, and the result that holds the members' answers for them."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._checks import warn
from .._compat import edge_type_of
from ..data import Column, Items, repeats_in, take
from ..graph import cut_of, edges_of, is_sampled, num_given_links, numbers_in_whole
from ..model import Rows, link_ends
from ..predictions import Matching, Recording, keys_of, link_nodes, redrawn, warn_if_relabelled
from ._result import StabilityResult
from ._structure import node_statistics


def _sampled_graph(items: Items) -> Any:
    """The graph whose nodes the batches number, if the loaders show it."""
    graphs = items.graphs
    if any(other is not graphs[0] for other in graphs):
        raise ValueError(
            "`data` has several loaders that do not all sample from one graph, so a node id would mean several "
            "nodes. Analyze each graph on its own."
        )
    return graphs[0]


class EvaluatedItems:
    def __init__(self, items: Items, statistics: bool) -> None:
        self._items, self._statistics = items, statistics
        self._edges: list[Tensor] = []
        self._num_nodes, self._whole = 0, None

    def describe(self, found: Rows, graph: Any) -> dict[str, Column]:
        """``graph`` is ``None`` for a pair of graphs, which has no size or nodes of its own."""
        level, rows, columns = found.adapter.level, found.rows, dict[str, Column]()
        has_edges = self._statistics and isinstance(graph, Data) and ("edge_index" in graph or "adj_t" in graph)
        if level == "node" and has_edges and not is_sampled(graph) and cut_of(graph) is None:
            self._edges.append(edges_of(graph) + self._num_nodes if self._num_nodes else edges_of(graph))
        self._num_nodes += found.num_rows
        if level == "node" and "n_id" in found.store:
            self._whole, numbers = _sampled_graph(self._items), numbers_in_whole(found.graph, found.store)
            columns["n_id"] = found.store["n_id"][rows]
            columns["number"] = columns["n_id"] if numbers is None else numbers[rows]
        if level == "graph" and has_edges:
            columns["nodes"] = (graph.ptr.diff() if "ptr" in graph else torch.tensor([graph.num_nodes]))[rows].double()
        return columns | (self._of_links(found) if level == "edge" and graph is not None else {})

    def _of_links(self, found: Rows) -> dict[str, Column]:
        store, ends = found.store, link_ends(found.graph, found.store, found.num_rows)
        columns: dict[str, Column] = {} if ends is None else {"ends": ends[found.rows]}
        if len(self._items.origins) == 1 and num_given_links(store) and (keys := keys_of(found)) is not None:
            columns["input_id"] = keys
        is_whole = "edge_index" in store and "edge_label_index" in store and "input_id" not in store
        if "ends" not in columns or not self._statistics or found.queries is None:
            return columns
        if is_whole and cut_of(found.graph) is None:
            sources = store["edge_label_index"][0, found.rows]
            degrees = store["edge_index"][0].bincount(minlength=int(sources.max()) + 1 if len(sources) else 0)
            columns["source_degree"] = degrees[sources].double()
        return columns | self._degrees_in_whole(found)

    @staticmethod
    def _degrees_in_whole(found: Rows) -> dict[str, Column]:
        nodes, node_type, places = (link_nodes(found) or [])[0]
        cut, kind, numbers = cut_of(found.graph), edge_type_of(found.store), numbers_in_whole(found.graph, nodes)
        if cut is None or numbers is None or (edges := cut.origin.store(kind)) is None or "edge_index" not in edges:
            return {}
        size = cut.origin.store(node_type).num_nodes
        degrees = cut.origin.kept(("out-degrees", kind), lambda: edges["edge_index"][0].bincount(minlength=size).cpu())
        return {"source_degree": degrees[numbers[places]].double()}

    def _node_statistics(self, places: Tensor, ids: Tensor) -> dict[str, Tensor]:
        if self._edges:
            return node_statistics(torch.cat(self._edges, 1).cpu(), self._num_nodes, places)
        if self._statistics and self._num_nodes and isinstance(self._whole, Data):
            return node_statistics(edges_of(self._whole).cpu(), self._whole.num_nodes, ids)
        return {}

    def result(self, recording: Recording, cka: dict[str, float]) -> StabilityResult:
        lead, columns = recording.lead.model, dict[str, Any](recording.columns)
        ids, numbers = columns.pop("n_id", recording.places), columns.pop("number", recording.places)
        if "input_id" in columns:  # drawn negatives are numbered after the given links
            ids = columns.pop("input_id")
            ids = ids.where(ids >= 0, (ids < 0).cumsum(0) + ids.max())
        if not self._num_nodes and lead.id_key is None and len(lead.ids) == 1:  # records alone, which number the items
            ids = lead.ids[0]
        if lead.level == "node":
            columns |= self._node_statistics(recording.places, numbers)
        noisy = [source for source in recording.sides[0] if source.model.second_draw is not None][:1]
        matching = Matching(recording.sides + [[each, redrawn(each)] for each in noisy], recording.lead)
        order = ids.argsort(stable=True)
        order = order[matching.found_in(0)[order]]
        if not len(order):
            raise ValueError("No id occurs in every member's predictions. Check `id_key` and `stage` of the records.")
        if len(order) < (most := max(source.model.outputs.size(1) for source in recording.sides[0])):
            warn(f"Only {len(order):,} of {most:,} items are known to every member, and the others are left out.")
        lineup = matching.line_up(order)
        if not len(lineup.rows) or (lineup.target is None and lead.target is not None and self._num_nodes):
            raise ValueError("`data` has no labelled item in this stage. Check `stage` and the masks.")
        if "n_id" in recording.columns and (repeats := repeats_in([ids] if lead.times is None else [ids, lead.times])):
            warn(f"In `n_id`, {repeats}. Each occurrence counts as an item of its own.")
        warn_if_relabelled(lineup)
        rows, ends = order[lineup.rows], columns.pop("ends", None)
        two_draws = lineup.values[1][:: len(lineup.values[1]) // 2] if noisy else None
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
            None if lead.times is None else lead.times[rows],
            two_draws,
            all(source.model.ids is lead.ids for source in recording.sides[0]),
        )
