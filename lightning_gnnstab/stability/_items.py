"""Gathering the members' predictions over batches into a result."""

from typing import Any

import torch
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor
from torch_geometric.data import Data

from .._compat import edge_type_of
from ..data import dataset_order
from ..graph import edges_of, is_sampled
from ..model import Predictions, QueryNumbers, link_ends, stack_outputs, task_of
from ._decision import decision_of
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
    """The predictions and the place of every evaluated item."""

    def __init__(self, data: Any, statistics: bool) -> None:
        self.data, self.statistics = data, statistics
        self.parts: list[dict[str, Tensor]] = []
        self.edges: list[Tensor] = []
        self.seen, self.level, self.has_node_ids = 0, "", False
        self._queries = QueryNumbers()

    def add(self, batch: Any, predictions: list[Predictions]) -> None:
        first = predictions[0]
        self.level, rows = str(first.adapter.level), first.rows.cpu()
        has_edges = self.statistics and isinstance(batch, Data) and ("edge_index" in batch or "adj_t" in batch)
        is_whole_graph = has_edges and self.level == "node" and not is_sampled(batch)
        if is_whole_graph:
            self.edges.append(edges_of(batch).cpu() + self.seen)
        if self.parts and not len(rows):  # a batch without labels has not settled the task
            self.seen += first.num_rows
            return
        if self.parts and not len(self.parts[0]["ids"]):
            self.parts.clear()
        self.adapter = first.adapter
        probs = task_of(first.adapter).values(stack_outputs(predictions))
        part = {"probs": probs.transpose(0, 1).cpu(), "ids": rows + self.seen}
        if first.labels is not None:
            part["target"] = first.labels.cpu()
        if self.level == "node" and "n_id" in first.store:
            part["ids"], self.has_node_ids = first.store["n_id"].cpu()[rows], True
        if first.queries is not None:
            part["queries"] = self._queries.of(first.queries, first.queries_are_shared).cpu()
        if self.level == "edge" and batch is not None:
            part |= self._of_links(batch, first)
        if has_edges and self.level == "graph":
            nodes = batch.ptr.diff().cpu() if "ptr" in batch else torch.tensor([batch.num_nodes])
            part["nodes"] = nodes[rows].double()
        if is_whole_graph:
            part["place"] = rows + self.seen
        self.parts.append(part)
        self.seen += first.num_rows

    def _of_links(self, batch: Any, first: Predictions) -> dict[str, Tensor]:
        edge_type = edge_type_of(first.store)
        store, rows = batch[edge_type] if edge_type else batch.stores[0], first.rows.cpu()
        ends = link_ends(batch, store, first.num_rows)
        if ends is None:
            return {}
        found = {"ends": ends.cpu()[rows]}
        is_whole = "edge_index" in store and "edge_label_index" in store and "input_id" not in store
        if self.statistics and first.queries is not None and is_whole:
            sources = store["edge_label_index"][0].cpu()[rows]
            degrees = store["edge_index"][0].cpu().bincount(minlength=int(sources.max()) + 1 if len(rows) else 0)
            found["source_degree"] = degrees[sources].double()
        return found

    def result(self, cka: dict[str, float]) -> StabilityResult:
        whole = _sampled_graph(self.data) if self.has_node_ids else getattr(self.data, "data", None)
        if len({"target" in part for part in self.parts}) > 1:
            raise ValueError("Some batches of `data` have labels and others have none. Analyze each kind on its own.")
        if not self.parts:
            raise ValueError("`data` is empty.")
        found = {key: torch.cat([part[key] for part in self.parts]) for key in self.parts[0]}
        if not len(found["ids"]):
            raise ValueError("`data` has no labelled item in this stage. Check `stage` and the masks.")
        order = dataset_order(self.data)
        if self.level == "graph" and order is not None:
            found["ids"] = torch.tensor(order)[found["ids"]]
        if self.edges:
            found |= node_statistics(torch.cat(self.edges, 1), self.seen, found.pop("place"))
        elif self.statistics and self.level == "node" and isinstance(whole, Data):
            found |= node_statistics(edges_of(whole).cpu(), whole.num_nodes, found["ids"])

        probs, target = found.pop("probs"), found.pop("target", None)
        every = torch.ones_like(probs[:, 0, :, 0], dtype=torch.bool)
        evaluated = every if target is None else task_of(self.adapter).is_labelled(target)
        order_by_id = found["ids"].argsort(stable=True)
        rows, labels = evaluated[order_by_id].nonzero().t()
        rows = order_by_id[rows]
        queries, ends = (found.pop(key)[rows] if key in found else None for key in ("queries", "ends"))
        return StabilityResult(
            probs[rows, :, labels].transpose(0, 1).contiguous(),
            None if target is None else target[rows, labels],
            found.pop("ids")[rows],
            self.level,
            labels.contiguous() if probs.size(2) > 1 else None,
            {name: values[rows] for name, values in found.items()},
            cka,
            decision_of(self.adapter),
            queries,
            ends,
        )
