"""The units that an explanation chooses among, with the graphs and anchors that they belong to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor

from ...numerics import mix, segment_sum, split_by_cost, uniform
from ._anchors import AnchoredGraphs
from ._units import EdgeUnits


@dataclass(frozen=True)
class MaskSpace:
    """One graph for each explanation, its units, and which of them are chosen."""

    graphs: AnchoredGraphs
    units: EdgeUnits
    keys: Tensor
    """``[graphs]``: a hash of the structure and the anchor, from which all chance is drawn."""
    explanation: Tensor
    """``[units]``: part of the explanation."""
    absent: Tensor
    """``[units]``: not in the graph, but there to be inserted."""

    _PER_GRAPH: ClassVar[tuple[str, ...]] = ("keys",)
    _PER_UNIT: ClassVar[tuple[str, ...]] = ("explanation", "absent")

    @classmethod
    def of(cls, graphs: AnchoredGraphs, directed: bool, **more: Any) -> Self:
        """With an empty explanation."""
        units = EdgeUnits.of(graphs, directed)
        keys = mix(segment_sum(units.key, units.graph, len(graphs)), graphs.ptr.diff(), graphs.anchor_keys)
        none = torch.zeros_like(units.graph, dtype=torch.bool)
        return cls(graphs, units, keys, none, none, **more)

    def __len__(self) -> int:
        return len(self.graphs)

    def with_graphs(self, graphs: AnchoredGraphs, **values: Any) -> Self:
        return replace(self, graphs=graphs, units=EdgeUnits.of(graphs, self.units.directed), **values)

    def select(self, graphs: Tensor) -> Self:
        units = self.units.of_graphs(graphs)
        values = {name: getattr(self, name)[graphs] for name in self._PER_GRAPH}
        values |= {name: getattr(self, name)[units] for name in self._PER_UNIT}
        return self.with_graphs(self.graphs.select(graphs), **values)

    def concat(self, others: Sequence[Self]) -> Self:
        names = (*self._PER_GRAPH, *self._PER_UNIT)
        values = {name: torch.cat([getattr(part, name) for part in (self, *others)]) for name in names}
        return self.with_graphs(self.graphs.concat([other.graphs for other in others]), **values)

    def part(self, run: slice) -> Self:
        whole = run.stop - run.start == len(self)
        return self if whole else self.select(torch.arange(run.start, run.stop, device=self.graphs.device))

    def split(self, costs: Tensor, budget: int) -> Iterator[Self]:
        return map(self.part, split_by_cost(costs, budget))

    def one_by_one(self) -> Iterator[Self]:
        return (self.part(slice(place, place + 1)) for place in range(len(self)))

    @cached_property
    def in_field(self) -> Tensor:
        """``[units]``: an edge of G, which in a node task is the receptive field."""
        return self.graphs.field_nodes[self.units.ends].all(0) & ~self.absent

    def uniform(self, seed: int, samples: range) -> Tensor:
        """``[samples, units]`` numbers from 0 to 1, which depend on the seed and the graph but never on batch mates."""
        numbers = torch.arange(samples.start, samples.stop, device=self.graphs.device)
        return uniform(mix(self.hashes(seed), numbers.unsqueeze(1)))

    def hashes(self, salt: int) -> Tensor:
        """``[units]``: random integers that depend on the graph, the unit and the salt alone."""
        return mix(self.units.key, mix(self.keys, salt)[self.units.graph])

    def nodes_of(self, units: Tensor) -> Tensor:
        """``[nodes]``: an end of a flagged unit."""
        none = torch.zeros_like(self.graphs.batch, dtype=torch.bool)
        return none.index_fill_(0, self.units.ends[:, units].flatten(), True)

    def truth(self, key: str) -> Tensor:
        """``[units]``: a true edge of G."""
        if key not in self.graphs.edge:
            raise ValueError(
                f"The batch has no true edges under {key!r}; its edge attributes are {sorted(self.graphs.edge)}. "
                "Name one flag for each edge with `truth_key`."
            )
        return self.units.any(self.graphs.edge[key].reshape(-1) > 0) & self.in_field


AnySpace = TypeVar("AnySpace", bound=MaskSpace)
