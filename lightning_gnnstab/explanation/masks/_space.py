"""The units that an explanation chooses among, with the graphs and anchors that they belong to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeVar

import torch
from torch import Tensor

from ...graph import Features, named_nodes
from ...numerics import mix, segment_sum, uniform, wide_float
from ._anchors import AnchoredGraphs
from ._donors import DonorRows, Donors
from ._truth import has_truth, truth_mask
from ._units import UNITS, EdgeUnits, On, Units

Perturb = Literal["edges", "nodes", "features"]
"""Delete edges, delete nodes with their edges, or put in the features of donors."""


def _blank(units: Units) -> dict[str, Tensor]:
    none = torch.zeros_like(units.graph, dtype=torch.bool)
    return {"explanation": none, "absent": none, "importance": none.to(wide_float(none.device))}


def units_and_keys(graphs: AnchoredGraphs, directed: bool, on: On, features: Features) -> tuple[Units, Tensor]:
    edges = EdgeUnits.of(graphs, directed)
    keys = mix(segment_sum(edges.key, edges.graph, len(graphs)), graphs.ptr.diff(), graphs.anchor_keys)
    return edges if on == "edges" else UNITS[on].of(graphs, directed, features), keys


@dataclass(frozen=True)
class MaskSpace:
    """One graph for each explanation, its units, which of them are chosen, and what changing one means."""

    graphs: AnchoredGraphs
    units: Units
    keys: Tensor
    """``[graphs]``: a hash of the structure and the anchor, from which all chance is drawn."""
    explanation: Tensor
    """``[units]``: part of the explanation."""
    absent: Tensor
    """``[units]``: not in the graph, but there to be inserted."""
    importance: Tensor
    """``[units]``: what the explanation was cut from."""
    directed: bool
    features: Features
    perturb: Perturb
    donors: Donors | None

    _PER_GRAPH: ClassVar[tuple[str, ...]] = ("keys",)
    _PER_UNIT: ClassVar[tuple[str, ...]] = ("explanation", "absent", "importance")

    @classmethod
    def of(
        cls,
        graphs: AnchoredGraphs,
        directed: bool,
        on: On = "edges",
        features: Features | None = None,
        known: tuple[Units, Tensor] | None = None,
        **more: Any,
    ) -> Self:
        """With an empty explanation. ``known`` is what :func:`units_and_keys` gives."""
        features = features or Features.of(graphs, None)
        units, keys = known or units_and_keys(graphs, directed, on, features)
        more |= {"perturb": on if on in ("edges", "nodes") else "features", "donors": None, **_blank(units)}
        return cls(graphs, units, keys, directed=directed, features=features, **more)

    def __len__(self) -> int:
        return len(self.graphs)

    @property
    def on(self) -> On:
        return self.units.on

    @cached_property
    def edges(self) -> EdgeUnits:
        """The edges as units, whatever the explanation consists of."""
        return self.units if isinstance(self.units, EdgeUnits) else EdgeUnits.of(self.graphs, self.directed)

    @property
    def costs(self) -> Tensor:
        """``[graphs]``: nodes, edges, and the units beyond those."""
        width = self.features.width
        more = {"features": self.graphs.ptr.diff() * width, "columns": width}.get(self.on, 0)
        return self.graphs.sizes + more  # type: ignore[operator]

    def with_graphs(self, graphs: AnchoredGraphs, **values: Any) -> Self:
        return replace(self, graphs=graphs, units=self.units.of(graphs, self.directed, self.features), **values)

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

    def one_by_one(self) -> Iterator[Self]:
        return (self.part(slice(place, place + 1)) for place in range(len(self)))

    def perturbed_by(self, perturb: Perturb, donors: Donors | None = None) -> Self:
        """With the units that are changed. Nodes protect the edges among them, and edges their ends."""
        if (perturb, donors) == (self.perturb, self.donors):
            return self
        if (perturb == "edges") == (self.on == "edges"):
            return replace(self, perturb=perturb, donors=donors)
        nodes = self.nodes_of(self.explanation & self.in_field)
        units = self.edges if perturb == "edges" else UNITS["nodes"].of(self.graphs, self.directed, self.features)
        values: dict[str, Any] = _blank(units) | {"explanation": units.among(nodes, self.graphs, self.features)}
        return replace(self, units=units, perturb=perturb, donors=donors, **values)

    @cached_property
    def donor_rows(self) -> list[DonorRows]:
        """For each block of features."""
        assert self.donors is not None
        return [self.donors._for(block, self.graphs.node[block.name]) for block in self.features.required()]

    @cached_property
    def in_field(self) -> Tensor:
        """``[units]``: a part of G, which for a node or link is the receptive field."""
        return self.units.among(self.graphs.field_nodes, self.graphs, self.features) & ~self.absent

    @cached_property
    def fixed(self) -> Tensor | None:
        """``[units]``: no score changes it. ``None`` if there is no such unit."""
        graphs = self.graphs
        if self.perturb == "edges":
            return None if graphs.candidate_edges is None else self.units.any(graphs.candidate_edges)
        if self.perturb == "nodes":
            named = named_nodes(graphs, by_lists=False)
            return named if graphs.anchor_nodes is None else named.index_fill_(0, graphs.anchor_nodes.flatten(), True)
        if self.on != "nodes":
            return ~self.in_field
        return ~(self.in_field & torch.stack([block.owned(graphs) for block in self.features.required()]).any(0))

    def changeable(self, flags: Tensor) -> Tensor:
        """``[..., units]`` flags without the fixed units."""
        return flags if self.fixed is None else flags & ~self.fixed

    def uniform(self, seed: int, samples: range) -> Tensor:
        """``[samples, units]`` numbers from 0 to 1, which depend on the seed and the graph but never on batch mates."""
        numbers = torch.arange(samples.start, samples.stop, device=self.graphs.device)
        return uniform(mix(self.hashes(seed), numbers.unsqueeze(1)))

    def hashes(self, salt: int) -> Tensor:
        """``[units]``: random integers that depend on the graph, the unit and the salt alone."""
        return mix(self.units.key, mix(self.keys, salt)[self.units.graph])

    def nodes_of(self, units: Tensor) -> Tensor:
        """``[..., nodes]``: a flagged unit touches the node. Only edges must come without a leading dimension."""
        graphs = self.graphs
        if self.on == "edges":
            none = torch.zeros_like(graphs.batch, dtype=torch.bool)
            return none.index_fill_(0, self.edges.ends[:, units].flatten(), True)
        flags = units.unflatten(-1, self.units.shape)
        if self.on != "columns":
            return flags if self.on == "nodes" else flags.any(-1)
        touched = [flags[..., each.columns].any(-1)[..., graphs.batch] & each.owned(graphs) for each in self.features]
        return torch.stack(touched).any(0) & graphs.field_nodes

    def has_truth(self, key: str) -> bool:
        return has_truth(self.graphs, self.on, key)

    def truth(self, key: str) -> Tensor:
        """``[units]``: a true unit of G."""
        return self.units.any(truth_mask(self.graphs, self.on, key, self.features)) & self.in_field


AnySpace = TypeVar("AnySpace", bound=MaskSpace)
