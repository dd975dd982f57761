"""Which attributes are the nodes' features, and how their columns are numbered in a mask."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ._graphs import Graphs
from ._types import NODE_TYPE

_FEATURE_KEYS = ("x", "z")


@dataclass(frozen=True)
class FeatureBlock:
    """The features of all nodes, or of those of one type."""

    name: str
    """In ``Graphs.node``."""
    key: str
    """In the user's batch."""
    node_type: str | None
    columns: slice

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start

    def owned(self, graphs: Graphs) -> Tensor:
        """``[nodes]``: has these features."""
        if graphs.types is None or self.node_type is None:
            return torch.ones_like(graphs.batch, dtype=torch.bool)
        return graphs.node[NODE_TYPE] == graphs.types.node_types.index(self.node_type)


@dataclass(frozen=True)
class Features:
    """A mask has the blocks' columns side by side."""

    blocks: tuple[FeatureBlock, ...]
    key: str | None
    """The one that the user named."""

    @classmethod
    def of(cls, graphs: Graphs, key: str | None) -> Self:
        names: Any = {(None, name): name for name in graphs.node} if graphs.types is None else graphs.types.names
        blocks, width = [], 0
        for node_type in [None] if graphs.types is None else graphs.types.node_types:
            found = next((each for each in ([key] if key else _FEATURE_KEYS) if (node_type, each) in names), None)
            if found is not None:
                name = names[node_type, found]
                columns = slice(width, width := width + math.prod(graphs.node[name].shape[1:]))
                blocks.append(FeatureBlock(name, found, node_type, columns))
        features = cls(tuple(blocks), key)
        return features if key is None else features.required()

    def __iter__(self) -> Iterator[FeatureBlock]:
        return iter(self.blocks)

    @property
    def width(self) -> int:
        return sum(block.width for block in self)

    def required(self) -> Self:
        if not self.blocks:
            wanted = f"`{self.key}`, which `feature_key` names," if self.key else "`x` or `z`"
            raise ValueError(
                f"The batch has no {wanted} with a row for each node. Name the nodes' features with "
                "`ModelAdapter(feature_key=...)`."
            )
        return self

    def owned(self, graphs: Graphs) -> Tensor:
        """``[nodes, width]``: the node has that column."""
        return torch.cat([block.owned(graphs).unsqueeze(1).expand(-1, block.width) for block in self.required()], 1)
