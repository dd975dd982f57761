"""What is explained: one graph for each explanation, be it a whole graph or the crop around a node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..graph import Graphs
from ..model import ModelAdapter, attributes_read, dtype_of, raw_output, task_of
from ..numerics import mix, segment_sum, split_by_cost
from ._units import Units

_TOLERANCE = {torch.float64: 1e-7, torch.float32: 1e-4}
_HALF_TOLERANCE, _TF32_TOLERANCE = 5e-2, 5e-3


class RowCountError(ValueError):
    """The model did not return one row for each graph or node."""


@dataclass(frozen=True)
class Caller:
    """An isolated model, and how to feed it."""

    model: nn.Module
    adapter: ModelAdapter
    chunk_size: int
    strict: bool
    """The user chose the chunk size, so no call exceeds it, however little memory that takes."""
    alone: bool = False
    """The model's output for a graph depends on its batch mates, so each graph gets a call of its own."""

    def logits(self, graphs: Graphs) -> Tensor:
        """``[graphs, labels, classes]``."""
        if self.alone and len(graphs) > 1:
            each = torch.arange(len(graphs), device=graphs.device).split(1)
            return torch.cat([self.logits(graphs.select(one)) for one in each])
        return self.read(graphs, graphs.to_data())

    def needs(self, graphs: Graphs) -> set[str]:
        """The attributes that a call of the model can depend on."""
        read = None if self.adapter.forward is not None else attributes_read(self.model, graphs.names)
        return {"_target", *(graphs.names - graphs.notes if read is None else read)}

    def read(self, graphs: Graphs, data: Any) -> Tensor:
        """The logits for ``data``, which is ``graphs.to_data()`` or a variation of it."""
        out, targets = raw_output(self.adapter, self.model, data), target_nodes(graphs)
        if len(out) != (len(graphs) if targets is None else graphs.num_nodes):
            raise RowCountError(
                f"The model returned {len(out)} rows for a batch of {len(graphs)} graphs with "
                f"{graphs.num_nodes} nodes. A graph classifier must pool by `batch`, and a node classifier "
                "return every node."
            )
        return task_of(self.adapter).read(out if targets is None else out[targets])

    def agree(self, found: Tensor, expected: Tensor) -> bool:
        """Whether two sets of logits differ by rounding alone."""
        dtype = dtype_of(self.model) or found.dtype
        tolerance = _TOLERANCE.get(dtype, _HALF_TOLERANCE)
        if dtype == torch.float32 and torch.get_float32_matmul_precision() != "highest":
            tolerance = _TF32_TOLERANCE
        scale = 1 + expected.abs().where(expected > -1e29, 0).amax((1, 2), keepdim=True)
        close = ((found - expected).abs() <= tolerance * scale) | (
            (found.softmax(-1) == 0) & (expected.softmax(-1) == 0)
        )
        return bool((close | expected.isnan()).all())


def target_nodes(graphs: Graphs) -> Tensor | None:
    return graphs.graph["_target"] + graphs.ptr[:-1] if "_target" in graphs.graph else None


def log_confidence(logits: Tensor, classes: Tensor) -> Tensor:
    """``[graphs, labels]``: the log-probability of the explained class."""
    return logits.log_softmax(-1).gather(-1, classes.unsqueeze(-1)).squeeze(-1)


@dataclass(frozen=True)
class Subjects:
    """Graphs with their units of edges, and an explanation of each.

    Notes on the graphs: ``_row`` numbers the explanations of a call, ``_logits`` is the model's answer,
    ``_classes`` what is explained, and ``_key`` a hash of the structure.
    """

    graphs: Graphs
    units: Units
    caller: Caller
    explained: Tensor
    """``[units]``: part of the explanation."""
    absent: Tensor
    """``[units]``: not in the graph, but there to be inserted."""

    @classmethod
    def of(cls, graphs: Graphs, caller: Caller) -> "Subjects":
        units = Units.of(graphs, caller.adapter.directed)
        if "_key" not in graphs.graph:
            structure = segment_sum(units.key, units.graph, len(graphs))
            graphs = graphs.noting("graph", _key=mix(structure, graphs.ptr.diff(), graphs.graph.get("_target", -1)))
        none = torch.zeros_like(units.graph, dtype=torch.bool)
        flags = (units.any(graphs.edge[k]) if k in graphs.edge else none for k in ("_explained", "_absent"))
        return cls(graphs, units, caller, *flags)

    @classmethod
    def concat(cls, parts: Sequence["Subjects"]) -> "Subjects":
        return cls.of(Graphs.concat([part.noted() for part in parts]), parts[0].caller)

    def __len__(self) -> int:
        return len(self.graphs)

    def noted(self) -> Graphs:
        """The graphs with the flags written on their edges, from where :meth:`of` reads them."""
        of_edge = self.units.of_edge
        return self.graphs.noting("edge", _explained=self.explained[of_edge], _absent=self.absent[of_edge])

    def select(self, graphs: Tensor) -> "Subjects":
        return Subjects.of(self.noted().select(graphs), self.caller)

    def part(self, run: slice) -> "Subjects":
        whole = run.stop - run.start == len(self)
        return self if whole else self.select(torch.arange(run.start, run.stop, device=self.graphs.device))

    def split(self, costs: Tensor, budget: int) -> Iterator["Subjects"]:
        return map(self.part, split_by_cost(costs, budget))

    def explaining(self, explained: Tensor) -> "Subjects":
        return replace(self, explained=explained)

    @property
    def classes(self) -> Tensor:
        return self.graphs.graph["_classes"]

    @property
    def confidence(self) -> Tensor:
        """``f(G)_c``; in a multi-label task, its mean over the labels."""
        return log_confidence(self.graphs.graph["_logits"], self.classes).exp().mean(1)

    @cached_property
    def field_nodes(self) -> Tensor:
        """``[nodes]``: part of G, which in a node task is the receptive field."""
        return self.graphs.node.get("_field", torch.ones_like(self.graphs.batch, dtype=torch.bool))

    @cached_property
    def field(self) -> Tensor:
        """``[units]``: an edge of G."""
        return self.field_nodes[self.units.ends].all(0) & ~self.absent

    def nodes_of(self, units: Tensor) -> Tensor:
        """``[nodes]``: an end of a flagged unit."""
        return torch.zeros_like(self.field_nodes).index_fill_(0, self.units.ends[:, units].flatten(), True)

    def hashes(self, salt: int) -> Tensor:
        """``[units]``: random numbers that depend on the graph, the edge and the salt alone."""
        return mix(self.units.key, mix(self.graphs.graph["_key"], salt)[self.units.graph])

    def truth(self, key: str) -> Tensor:
        """``[units]``: a true edge of G."""
        if key not in self.graphs.edge:
            known = sorted(name for name in self.graphs.edge if not name.startswith("_"))
            raise ValueError(
                f"The batch has no true edges under {key!r}; its edge attributes are {known}. Name one flag "
                "for each edge with `truth_key`."
            )
        return self.units.any(self.graphs.edge[key].reshape(-1) > 0) & self.field

    def marked(self, key: str) -> "Subjects":
        """Those that have a true edge."""
        return self.select(self.units.count(self.truth(key)).nonzero().flatten())
