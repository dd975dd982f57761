"""Gathering the members' predictions over batches into a result."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph import dataset_order, edges_of, is_sampled
from ..model import UNLABELLED, Classification, Predictions, stack_outputs
from ._result import StabilityResult
from ._structure import node_statistics


class EvaluatedItems:
    """The predictions and the place of every evaluated item."""

    def __init__(self, data: Any, statistics: bool) -> None:
        self.data, self.statistics = data, statistics
        self.parts: list[dict[str, Tensor]] = []
        self.edges: list[Tensor] = []
        self.seen, self.level = 0, ""

    def add(self, batch: Any, predictions: list[Predictions]) -> None:
        first = predictions[0]
        self.level, rows = str(first.adapter.level), first.rows.cpu()
        probs = Classification.probabilities(stack_outputs(predictions))
        part = {"probs": probs.transpose(0, 1).cpu(), "ids": rows + self.seen}
        if first.labels is not None:
            part["target"] = first.labels.cpu()
        if self.level == "node" and "n_id" in first.store:
            part["ids"] = first.store["n_id"].cpu()[rows]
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
        found = {key: torch.cat([part[key] for part in self.parts]) for key in self.parts[0]}
        if not len(found["ids"]):
            raise ValueError("`data` has no labelled item in this stage. Check `stage` and the masks.")
        order, whole = dataset_order(self.data), getattr(self.data, "data", None)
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
