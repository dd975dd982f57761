"""Choosing which graphs, nodes or links to explain, the same whatever the order, the batches and the ranks."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from ..explanation import Choice, Entry, despite_ties
from ..graph import Graphs, anchors_of, dense, has_roots
from ..model import Rows
from ..numerics import mix, row_keys, segment_sum, split_by_cost
from ..predictions import keys_of
from ..training import gathered

_GRAPHS_AT_ONCE = 256


def _graph_keys(graphs: Graphs, features: bool) -> Tensor:
    local = torch.arange(graphs.num_nodes, device=graphs.device) - graphs.ptr[graphs.batch]
    source, destination = local[graphs.edge_index]
    keys = segment_sum(mix(source << 32, destination), graphs.edge_batch, len(graphs))
    x = graphs.node.get("x")
    if features and x is not None:
        local = local + row_keys(dense(x).to_dense().float())
    return keys + segment_sum(mix(local, 3), graphs.batch, len(graphs))


def _anchor_keys(graphs: Graphs, found: Rows) -> Tensor:
    level = found.adapter.level
    anchors = anchors_of(graphs, found.store, level, found.rows).view(len(found.rows), -1).t()
    if level == "edge" and "n_id" in graphs.node:
        return mix(*graphs.node["n_id"][anchors])
    graph = graphs.batch[anchors[0]]
    return mix(_graph_keys(graphs, False)[graph], *(anchors - graphs.ptr[graph]))


class Reservoir:
    """Keeps the items whose ids or content have the smallest hashes: graphs themselves, or else their batches."""

    def __init__(self, size: int | None) -> None:
        self._choice = Choice(size)

    def add(self, model: nn.Module, batch: Any, found: Rows) -> None:
        rows, source = found.rows, batch
        if not len(rows):
            return
        if (keys := keys_of(found)) is not None:
            keys, self._choice.keys_are_ids = mix(keys, 4).to(rows.device), True
        elif found.adapter.level == "graph":
            source = despite_ties(Graphs.from_data, model, found.adapter, batch)
            keys = _graph_keys(source, features=True)[rows]
            if (labels := found.labels) is not None:
                keys = mix(keys, row_keys(labels.nan_to_num()) if labels.is_floating_point() else labels.sum(1))
        elif has_roots(batch):
            keys = _graph_keys(Graphs.from_data(batch, ()), features=True)[rows]
        else:
            keys = _anchor_keys(Graphs.from_data(batch, found.adapter.edge_keys or (), found.adapter.target), found)
        if self._choice.add(Entry(source, rows, keys, rows)):
            for entry in self._choice.entries:
                if isinstance(entry.source, Graphs) and len(entry.rows) < len(entry.source):  # the others can go
                    entry.source, entry.rows = entry.source.select(entry.rows), torch.arange(len(entry.rows)).to(rows)

    def settle(self, trainer: Trainer) -> None:
        """Agree with the other ranks on the items."""
        choice = self._choice
        everyone, are_ids = zip(*gathered(trainer, (choice.keys(), choice.keys_are_ids)), strict=True)
        choice.keys_are_ids = any(are_ids)
        choice.keep(choice.smallest(torch.cat(everyone)).split(list(map(len, everyone)))[trainer.global_rank])

    def drain(self) -> Iterator[tuple[Any, Tensor | None]]:
        """Batches to explain, each with its target nodes or links."""
        entries, self._choice.entries = self._choice.entries, []
        if entries and isinstance(entries[0].source, Graphs):
            for run in split_by_cost(torch.tensor([len(e.rows) for e in entries]), _GRAPHS_AT_ONCE):
                parts = [entry.source.select(entry.rows) for entry in entries[run]]
                while parts:  # in a batch of one graph, a flat vector can pass for an attribute of nodes or edges
                    first, *others = parts
                    parts = [part for part in others if not first.is_like(part)]
                    yield first.concat([part for part in others if first.is_like(part)]).to_data(), None
        else:
            yield from ((entry.source, entry.rows) for entry in entries)
