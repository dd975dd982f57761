"""The attributes that PyG batches in some other way than one row for each node, edge or graph, and their numbers."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from ...numerics import pointers, ranges

Path = tuple[Any, ...]
_BEYOND_ALL = torch.iinfo(torch.long).max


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


class Renumbering:
    """Element i of the new graphs lies in ``graph[i]``, and had the number ``old[i]`` inside it."""

    def __init__(self, graph: Tensor, ptr: Tensor, old: Tensor) -> None:
        self._ptr = ptr
        self._keys, self._new = torch.cat([(graph << 32) + old, graph.new_tensor([_BEYOND_ALL])]).sort()

    def __call__(self, numbers: Tensor, graph: Tensor) -> tuple[Tensor, Tensor]:
        """The new numbers, 0 for what is gone, and ``[rows]`` whether all that a row names is still there."""
        wanted = (by_row(graph << 32, numbers) + numbers).contiguous()
        place = torch.searchsorted(self._keys, wanted)
        found, is_blank = self._keys[place] == wanted, numbers < 0  # -1 is a common mark for "none"
        new = (self._new[place] - by_row(self._ptr[graph], numbers)).where(found, 0).to(numbers.dtype)
        return new.where(~is_blank, numbers), (found | is_blank).unsqueeze(-1).flatten(1).all(1)


def renumber_ragged(
    irregular: Irregular, names: list[str], renumber: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
) -> Irregular:
    """A row that names something gone is dropped, and so are the rows beside it, such as its features."""
    ragged, keep = dict(irregular.ragged), dict[str, Tensor]()
    for name in (name for name in names if name in ragged):
        pointing = ragged[name]
        rows, intact = renumber(pointing.rows, pointing.graph)
        ragged[name] = replace(pointing, rows=rows)
        for other, value in ragged.items():
            # Two edge sets may be equally long by chance. Flat ones are the columns of one table, as DimeNet's are.
            is_own_set = other in names and value.rows.dim() > 1
            if other == name or (not is_own_set and torch.equal(value.sizes, pointing.sizes)):
                keep[other] = intact & keep.get(other, intact)
    return replace(irregular, ragged=ragged | {name: ragged[name].keeping(kept) for name, kept in keep.items()})
