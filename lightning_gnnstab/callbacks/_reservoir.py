"""Choosing which graphs, nodes or links to explain, the same whatever the order, the batches and the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from ..graph import Graphs, anchors_of, dense, is_sampled
from ..model import Rows
from ..numerics import mix, row_keys, segment_sum, split_by_cost
from ..training import gathered

_GRAPHS_AT_ONCE, _SLACK = 256, 512


def _graph_keys(graphs: Graphs, features: bool) -> Tensor:
    local = torch.arange(graphs.num_nodes, device=graphs.device) - graphs.ptr[graphs.batch]
    source, destination = local[graphs.edge_index]
    keys = segment_sum(mix(source << 32, destination), graphs.edge_batch, len(graphs))
    x = graphs.node.get("x")
    if features and x is not None:
        local = local + row_keys(dense(x).to_dense().float())
    return keys + segment_sum(mix(local, 3), graphs.batch, len(graphs))


def _anchor_keys(graphs: Graphs, batch: Any, found: Rows) -> Tensor:
    level = found.adapter.level
    if level == "node" and is_sampled(batch):
        return mix(found.store["n_id"][found.rows], 4)
    anchors = anchors_of(graphs, found.store, level, found.rows).view(len(found.rows), -1).t()
    if level == "edge" and "n_id" in graphs.node:
        return mix(*graphs.node["n_id"][anchors])
    graph = graphs.batch[anchors[0]]
    return mix(_graph_keys(graphs, False)[graph], *(anchors - graphs.ptr[graph]))


@dataclass
class _Entry:
    source: Any
    """The graphs themselves, or for nodes and links the batch."""
    rows: Tensor
    keys: Tensor

    def keep(self, chosen: Tensor) -> None:
        self.rows, self.keys = self.rows[chosen], self.keys[chosen]

    def shrink(self) -> None:
        """Let go of the graphs that are not kept."""
        if isinstance(self.source, Graphs) and len(self.rows) < len(self.source):
            self.source, self.rows = self.source.select(self.rows), torch.arange(len(self.rows)).to(self.rows)


class Reservoir:
    """Keeps the items whose content has the smallest hashes, and only the batches that hold one."""

    def __init__(self, size: int | None) -> None:
        self._size = size
        self._entries: list[_Entry] = []

    def add(self, batch: Any, found: Rows) -> None:
        rows = found.rows
        if not len(rows):
            return
        graphs = Graphs.from_data(batch, found.adapter.edge_keys, found.adapter.target)
        if found.adapter.level == "graph":
            keys = _graph_keys(graphs, features=True)[rows]
            if (labels := found.labels) is not None:
                keys = mix(keys, row_keys(labels.nan_to_num()) if labels.is_floating_point() else labels.sum(1))
            self._entries.append(_Entry(graphs, rows, keys))
        else:
            self._entries.append(_Entry(batch, rows, _anchor_keys(graphs, batch, found)))
        if self._size is not None and sum(len(entry.rows) for entry in self._entries) > self._size + _SLACK:
            self._keep_smallest(self._size)
            for entry in self._entries:
                entry.shrink()

    def _keys(self) -> Tensor:
        return torch.cat([torch.zeros(0, dtype=torch.long), *(entry.keys.cpu() for entry in self._entries)])

    def _keep_smallest(self, count: int) -> None:
        keys = self._keys()
        chosen = torch.zeros_like(keys, dtype=torch.bool).index_fill_(0, keys.argsort(stable=True)[:count], True)
        for entry, part in zip(self._entries, chosen.split([len(e.rows) for e in self._entries]), strict=True):
            entry.keep(part.to(entry.rows.device))
        self._entries = [entry for entry in self._entries if len(entry.rows)]

    def settle(self, trainer: Trainer) -> None:
        """Agree with the other ranks on the items."""
        if self._size is not None:
            everyone = gathered(trainer, self._keys())
            rank = torch.repeat_interleave(torch.tensor([len(keys) for keys in everyone]))
            mine = rank[torch.cat(everyone).argsort(stable=True)[: self._size]] == trainer.global_rank
            if self._entries:
                self._keep_smallest(int(mine.sum()))

    def drain(self) -> Iterator[tuple[Any, Tensor | None]]:
        """Batches to explain, each with its target nodes or links."""
        entries, self._entries = self._entries, []
        if entries and isinstance(entries[0].source, Graphs):
            for run in split_by_cost(torch.tensor([len(e.rows) for e in entries]), _GRAPHS_AT_ONCE):
                parts = [entry.source.select(entry.rows) for entry in entries[run]]
                while parts:  # in a batch of one graph, a flat vector can pass for an attribute of nodes or edges
                    first, *others = parts
                    parts = [part for part in others if not first.is_like(part)]
                    yield first.concat([part for part in others if first.is_like(part)]).to_data(), None
        else:
            yield from ((entry.source, entry.rows) for entry in entries)
