"""From graphs to the ``Batch`` that PyG's collation would make of them."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from ..._compat import empty_batch, record_collation
from ...numerics import pointers
from ._irregular import Irregular, Path, Rule, by_row, ptr_key


def sparse_matrix(entries: Tensor, values: Tensor, shape: tuple[int, int], layout: torch.layout) -> Tensor:
    """``entries`` is ``[2, values]``, sorted by row and then by column."""
    matrix = torch.sparse_coo_tensor(entries, values, shape, is_coalesced=True, check_invariants=False)
    return matrix.to_sparse(layout=layout)


def _nested(values: Mapping[Path, Any]) -> Any:
    """The dicts and lists that the paths lead through."""
    if () in values:
        return values[()]
    keys = dict.fromkeys(path[0] for path in values)
    inner = {key: _nested({path[1:]: value for path, value in values.items() if path[0] == key}) for key in keys}
    return [inner[key] for key in range(len(inner))] if inner.keys() == set(range(len(inner))) else inner


class Collation:
    """Collects the attributes with the slices and offsets that let PyG separate the graphs again."""

    def __init__(self, irregular: Irregular, ptrs: dict[str, Tensor]) -> None:
        self._irregular, self._ptrs = irregular, ptrs
        self.values: dict[str, Any] = {}
        self.slices: dict[str, Tensor] = {}
        self.offsets: dict[str, Tensor | None] = {}

    def add(self, name: str, rows: Any, ptr: Tensor, weights: Tensor | None = None) -> None:
        """``ptr`` says where each graph's rows start."""
        rule, offsets = self._irregular.rules.get(name), None
        if rule is not None and isinstance(rows, Tensor):
            if rule.numbers is not None:
                offsets = self._offsets(name, rule.numbers)
                rows = rows + by_row(offsets.repeat_interleave(ptr.diff(), 0, output_size=len(rows)), rows).to(rows)
                offsets = offsets.unsqueeze(rule.dim + 1) if offsets.dim() > 1 else offsets
            rows = self._as_given(rows, rule, weights)
            if rule.has_ptr:
                self.values[ptr_key(name)] = ptr
        self.values[name] = rows
        if rule is None or rule.numbers != "graph":  # PyG records nothing of `follow_batch` vectors
            self.slices[name], self.offsets[name] = ptr, offsets

    def _offsets(self, name: str, numbers: str) -> Tensor:
        if numbers != "own":
            return self._ptrs[numbers][:-1]
        increments = self._irregular.increments[name]
        return increments.cumsum(0) - increments

    def _as_given(self, rows: Tensor, rule: Rule, weights: Tensor | None) -> Tensor:
        if weights is not None:
            size = int(self._ptrs["node"][-1])
            return sparse_matrix(rows.t(), weights, (size, size), rule.layout)
        if rule.layout != torch.strided:
            return rows.coalesce().to_sparse(layout=rule.layout)
        return rows.movedim(0, rule.dim).contiguous() if rule.dim else rows

    def finish(self, data_class: type[Data], num_nodes: int) -> Batch:
        for name, value in self._irregular.ragged.items():
            self.add(name, value.rows, pointers(value.sizes), value.weights)
        for name, objects in self._irregular.listed.items():
            self.add(name, objects, self._ptrs["graph"])
        data = copy.copy(empty_batch(data_class))  # type: ignore[arg-type]
        for key, value in self._by_key(self.values).items():
            data[key] = value
        data.num_nodes = num_nodes
        record_collation(data, self._by_key(self.slices), self._by_key(self.offsets))
        return data

    def _by_key(self, values: dict[str, Any]) -> dict[str, Any]:
        rules = self._irregular.rules
        if all(len(rule.path) == 1 for rule in rules.values()):
            return values
        return _nested({rules[name].path if name in rules else (name,): value for name, value in values.items()})
