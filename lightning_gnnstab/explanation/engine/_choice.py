"""Which nodes or links of a split are explained."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ..._compat import edge_type_of
from ...data import Stage
from ...graph import count_graphs, has_roots
from ...model import ModelAdapter, Rows, read_rows
from ...predictions import drawn_among
from ._forward_pass import ForwardPass

_SLACK = 512


class OutputForm(NamedTuple):
    """What one pass has shown of the model's rows, so that those of other batches are known without running it."""

    adapter: ModelAdapter
    kind: Any
    """The type of a heterogeneous graph that they belong to."""
    columns: int

    @classmethod
    def of(cls, forward: ForwardPass) -> Self:
        return cls(forward.answer.adapter, edge_type_of(forward.answer.store), forward.raw.size(1))

    def rows_of(self, batch: Any, stage: Stage) -> Rows:
        """The stage's, without the negatives that a loader drew. The roots of subgraphs count as rows of their own."""
        store, level = batch if self.kind is None else batch[self.kind], self.adapter.level
        if level == "edge":
            size = store["edge_label_index"].size(-1) if "edge_label_index" in store else len(store["input_id"])
        else:
            size = count_graphs(batch) if level == "graph" or has_roots(batch) else store.num_nodes
        found = read_rows(self.adapter, batch, (size, self.columns), stage)
        return found.keeping(~drawn_among(found)) if level == "edge" else found


def first_of_each(keys: Tensor) -> Tensor:
    """Flags."""
    ascending, order = keys.sort(stable=True)
    return torch.empty_like(keys, dtype=torch.bool).scatter_(0, order, ascending.diff(prepend=ascending[:1] - 1) != 0)


@dataclass
class Entry:
    source: Any
    rows: Tensor
    keys: Tensor
    ids: Tensor

    def keep(self, chosen: Tensor) -> None:
        self.rows, self.keys, self.ids = self.rows[chosen], self.keys[chosen], self.ids[chosen]


class Choice:
    """Keeps the items with the smallest keys, and only the batches that hold one.

    Attributes:
        keys_are_ids: Whether equal keys are one item, which counts where it came first.
    """

    def __init__(self, size: int | None) -> None:
        self._size, self.keys_are_ids = size, False
        self.entries: list[Entry] = []

    def add(self, entry: Entry) -> bool:
        """Whether items were let go."""
        self.entries += [entry] if len(entry.rows) else []
        is_full = self._size is not None and sum(len(each.rows) for each in self.entries) > self._size + _SLACK
        if is_full:
            self.keep(self.smallest(self.keys()))
        return is_full

    def keys(self) -> Tensor:
        return torch.cat([torch.zeros(0, dtype=torch.long), *(entry.keys.cpu() for entry in self.entries)])

    def smallest(self, keys: Tensor) -> Tensor:
        """Flags for those of these keys that are chosen."""
        order = keys.argsort(stable=True)
        order = order[first_of_each(keys)[order]] if self.keys_are_ids else order
        return torch.zeros_like(keys, dtype=torch.bool).index_fill_(0, order[: self._size], True)

    def keep(self, chosen: Tensor) -> None:
        for entry, part in zip(self.entries, chosen.split([len(each.rows) for each in self.entries]), strict=True):
            entry.keep(part.to(entry.rows.device))
        self.entries = [entry for entry in self.entries if len(entry.rows)]
