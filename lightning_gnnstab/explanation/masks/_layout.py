"""Where the values for a batch of explanations lie in a mask of the user's batch."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...graph import EDGE_TYPE, NODE_TYPE, Features, Graphs
from ...numerics import pointers
from ._units import On


@dataclass(frozen=True)
class MaskLayout:
    """A *flat* mask has all types one after the other, and first a dimension for the targets: ``[targets, *shape]``.

    ``graphs`` are the user's. Without ``index`` there is one target, but a mask of columns has one for each graph.
    """

    graphs: Graphs
    features: Features
    on: On

    @property
    def shape(self) -> tuple[int, ...]:
        rows = {"edges": (self.graphs.num_edges,), "columns": ()}.get(self.on, (self.graphs.num_nodes,))
        return rows if self.on in ("edges", "nodes") else (*rows, self.features.width)

    @property
    def parts(self) -> dict[Any, tuple[slice, ...]]:
        """By type, its part of a flat mask's ``shape``. A homogeneous graph has the type ``None``."""
        if self.on in ("edges", "nodes"):
            return {kind: (rows,) for kind, rows in self._rows.items()}
        if self.on == "columns":
            return {block.node_type: (block.columns,) for block in self.features}
        return {block.node_type: (self._rows[block.node_type], block.columns) for block in self.features}

    @property
    def _rows(self) -> dict[Any, slice]:
        graphs, types = self.graphs, self.graphs.types
        if types is None:
            return {None: slice(0, self.shape[0])}
        kinds = types.edge_types if self.on == "edges" else types.node_types
        numbers = graphs.edge[EDGE_TYPE] if self.on == "edges" else graphs.node[NODE_TYPE]
        starts = pointers(numbers.bincount(minlength=len(kinds))).tolist()
        return {kind: slice(*starts[number : number + 2]) for number, kind in enumerate(kinds)}

    def places(self, explained: Graphs, targets: Tensor | None) -> tuple[Any, ...]:
        """The index of a flat mask that gives a mask of ``explained``. ``targets`` has one entry for each graph."""
        if self.on == "columns":
            return (explained.batch.new_zeros(len(explained)) if targets is None else targets,)
        owner = "edge" if self.on == "edges" else "node"
        return 0 if targets is None else targets[explained.graph_of(owner)], getattr(explained, f"{owner}_ids")

    def as_users(self, flat: Tensor) -> Tensor | dict[Any, Tensor]:
        """By type, if there are types. ``flat`` may lack its first dimension."""
        parts: dict[Any, Any] = self.parts
        return flat if self.graphs.types is None else {kind: flat[(..., *part)] for kind, part in parts.items()}
