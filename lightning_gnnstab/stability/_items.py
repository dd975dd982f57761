"""Gathering the members' predictions over batches into a result."""

from typing import Any

import torch
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor
from torch_geometric.data import Data

from ..graph import dataset_order, edges_of, is_sampled
from ..model import UNLABELLED, Classification, Predictions, stack_outputs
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

    def add(self, batch: Any, predictions: list[Predictions]) -> None:
        first = predictions[0]
        self.level, rows = str(first.adapter.level), first.rows.cpu()
        probs = Classification.probabilities(stack_outputs(predictions))
        part = {"probs": probs.transpose(0, 1).cpu(), "ids": rows + self.seen}
        if first.labels is not None:
            part["target"] = first.labels.cpu()
        if self.level == "node" and "n_id" in first.store:
            part["ids"], self.has_node_ids = first.store["n_id"].cpu()[rows], True
        if self.statistics and isinstance(batch, Data) and ("edge_index" in batch or "adj_t" in batch):
            if self.level == "graph":
                nodes = batch.ptr.diff().cpu() if "ptr" in batch else torch.tensor([batch.num_nodes])
                part["nodes"] = nodes[rows].double()
            elif self.level == "node" and not is_sampled(batch):
                self.edges.append(edges_of(batch).cpu() + self.seen)
                part["place"] = rows + self.seen
        self.parts.append(part)
        self.seen += first.num_rows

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
        evaluated = torch.ones_like(probs[:, 0, :, 0], dtype=torch.bool) if target is None else target != UNLABELLED
        order_by_id = found["ids"].argsort(stable=True)
        rows, labels = evaluated[order_by_id].nonzero().t()
        rows = order_by_id[rows]
        return StabilityResult(
            probs[rows, :, labels].transpose(0, 1).contiguous(),
            None if target is None else target[rows, labels],
            found.pop("ids")[rows],
            self.level,
            labels.contiguous() if probs.size(2) > 1 else None,
            {name: values[rows] for name, values in found.items()},
            cka,
        )
