"""The attributes that PyG does not batch by just joining one row for each node, edge or graph."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from ...numerics import pointers, ranges

Path = tuple[Any, ...]


@dataclass(frozen=True)
class Rule:
    """How PyG joins the graphs' values of an attribute. We keep its rows first, and numbered inside their graph."""

    path: Path
    """Its key, followed by its keys or positions inside a dict or list."""
    dim: int = 0
    """``__cat_dim__``."""
    numbers: Literal["node", "edge", "graph", "own"] | None = None
    """``__inc__``: what the values are the numbers of. ``"own"`` is a set that no perturbation changes."""
    layout: torch.layout = torch.strided
    """A sparse attribute that numbers nodes is a square matrix, which we keep as a list of its entries."""
    has_ptr: bool = False
    """It is a ``follow_batch`` vector, ``<key>_batch``, that comes with a ``<key>_ptr``."""


@dataclass(frozen=True)
class Ragged:
    """Any number of rows for each graph: a second edge set, faces, a flat vector of descriptors."""

    rows: Tensor
    sizes: Tensor
    weights: Tensor | None = None
    """The values of a sparse matrix, whose rows and columns ``rows`` lists."""

    @property
    def graph(self) -> Tensor:
        return torch.repeat_interleave(self.sizes)

    def taking(self, rows: Tensor, sizes: Tensor) -> Self:
        weights = None if self.weights is None else self.weights.index_select(0, rows)
        return replace(self, rows=self.rows.index_select(0, rows), sizes=sizes, weights=weights)

    def select(self, graphs: Tensor) -> Self:
        sizes = self.sizes[graphs]
        return self.taking(ranges(pointers(self.sizes)[graphs], sizes)[0], sizes)

    def keeping(self, keep: Tensor) -> Self:
        return self.taking(keep.nonzero().flatten(), self.graph[keep].bincount(minlength=len(self.sizes)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*((part.rows, part.sizes, part.weights) for part in parts), strict=True)
        return cls(*(torch.cat(column) for column in columns if column[0] is not None))


@dataclass(frozen=True)
class Irregular:
    rules: dict[str, Rule] = field(default_factory=dict)
    """By name, for the attributes here and for those of nodes, edges and graphs that need one."""
    ragged: dict[str, Ragged] = field(default_factory=dict)
    listed: dict[str, list[Any]] = field(default_factory=dict)
    """One Python object for each graph."""
    increments: dict[str, Tensor] = field(default_factory=dict)
    """``[graphs, ...]``: what each graph adds to the later graphs' values, where these number a set of their own."""

    def key_of(self, name: str) -> str:
        """The attribute of the batch that holds the named value."""
        return self.rules[name].path[0] if name in self.rules else name

    def among(self, group: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
        def is_kept(name: str) -> bool:
            with_ptr = name in self.rules and self.rules[name].has_ptr
            return self.key_of(name) in keys or (with_ptr and ptr_key(name) in keys)

        return {name: value for name, value in group.items() if is_kept(name)}

    def keeping(self, keys: Container[str]) -> Self:
        return replace(self, **{name: self.among(group, keys) for name, group in vars(self).items()})

    def select(self, graphs: Tensor) -> Self:
        chosen = graphs.tolist() if self.listed else ()
        return replace(
            self,
            ragged={name: value.select(graphs) for name, value in self.ragged.items()},
            listed={name: [values[graph] for graph in chosen] for name, values in self.listed.items()},
            increments={name: values[graphs] for name, values in self.increments.items()},
        )

    def concat(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        return replace(
            self,
            ragged={name: Ragged.concat([part.ragged[name] for part in parts]) for name in self.ragged},
            listed={name: [value for part in parts for value in part.listed[name]] for name in self.listed},
            increments={name: torch.cat([part.increments[name] for part in parts]) for name in self.increments},
        )

    def is_numbering(self, name: str) -> bool:
        return name in self.rules and self.rules[name].numbers is not None

    def numbering(self, what: str) -> list[str]:
        return [name for name, rule in self.rules.items() if rule.numbers == what]


def ptr_key(batch_key: str) -> str:
    return batch_key.removesuffix("batch") + "ptr"


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against the rows of ``like``."""
    return values.view(*values.shape, *[1] * (like.dim() - values.dim()))
