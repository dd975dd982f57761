"""Calling an isolated model on graphs of our own making."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data

from ..._shortcuts import shortcuts_allowed
from ...graph import (
    HOP,
    LINK,
    NODE_TYPE,
    TRIPLET_KEYS,
    WRAPPER,
    Graphs,
    LazyMatrix,
    Links,
    SamplerLayout,
    dense,
    with_tensors,
)
from ...model import ModelAdapter, Recognition, attributes_read, dtype_of, last_check, raw_output, task_of
from ...numerics import is_out_of_memory, mix, uniform
from ...tasks import Task
from ..masks import AnchoredGraphs, NodeCrops
from ._attempts import attempt

_RANKINGS = {getattr(owner, name) for owner in (torch, Tensor) for name in ("sort", "argsort", "topk")}
_TOLERANCE = {torch.float64: 1e-7, torch.float32: 1e-4}
_HALF_TOLERANCE = 5e-2
_COMPARED_COPIES, _COMPARED_SIZE, _COMPARED_VALUES = 16, 2**11, 2**18  # at most, so that a check costs a small call


class JitteredRankings(TorchFunctionMode):
    """Meanwhile, what is ranked first moves by a few roundings, as it does with a graph's place in a batch.

    Opposite signs break ties in opposite ways, and 0 only watches.
    """

    def __init__(self, sign: int) -> None:
        super().__init__()
        self.has_ranked, self._roundings = False, 32 * sign

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _RANKINGS and args and args[0].is_floating_point():
            self.has_ranked, values = True, args[0]
            noise = uniform(mix(torch.arange(values.numel(), device=values.device), 7)).view(values.shape) - 0.5
            args = (values + values * (self._roundings * torch.finfo(values.dtype).eps * noise).to(values), *args[1:])
        return func(*args, **(kwargs or {}))


def _has_lazy(values: Iterable[Any]) -> bool:
    return any(isinstance(value, LazyMatrix) for value in values)


@dataclass
class Trust:
    """The shortcuts that have not changed a model's answers on a batch so far."""

    lazy: bool = field(default_factory=shortcuts_allowed)
    """Shared rows, fused messages and cheaper features."""
    stacks: bool = field(default_factory=shortcuts_allowed)
    uses: Counter[str | None] = field(default_factory=Counter)
    """How many stacks have run with each lazy shortcut, and with none."""


class LostTrustError(Exception):
    """A shortcut has changed an answer. ``ExplainedBatch.giving_way`` does the work again without it."""


@dataclass(frozen=True)
class ModelCaller:
    """An isolated model, and how to feed it."""

    model: nn.Module
    adapter: ModelAdapter
    chunk_size: int
    chunk_size_is_fixed: bool
    """The user chose it, so no call exceeds it, however little memory that takes."""
    known: Recognition
    """The model with the user's batch."""
    one_by_one: bool = False
    """The model's output for a graph depends on its batch mates, so each graph gets a call of its own."""
    ranks: bool = False
    """The model sorts values, so the graphs in which ties decide get a call of their own."""
    sampler: SamplerLayout | None = None
    """If the user's batch came from a sampler of nodes or links."""
    unread: frozenset[str] = frozenset()
    """Attributes that the model gets, but does as well without."""
    links: Links | None = None
    """If the model's rows are links."""
    output_type: int | None = None
    """If its rows are the nodes of one type among several, that type's number."""
    trust: Trust = field(default_factory=Trust)
    lazy: bool = field(default_factory=shortcuts_allowed)
    """The model may get tensor subclasses."""
    stacks: bool = True
    """It may get several graphs in one call, unless it goes ``one_by_one``."""

    @cached_property
    def task(self) -> Task:
        return task_of(self.adapter)

    @property
    def runs_alone(self) -> bool:
        return self.one_by_one or not self.stacks

    @property
    def chunk_cells(self) -> int:
        """How many flags or values of a mask are held at once. They are far smaller than a model's activations."""
        return 32 * self.chunk_size

    def outputs(self, graphs: AnchoredGraphs, data: Data | None = None) -> Tensor:
        """One row for each graph, in the task's form. ``data`` is a variation of ``graphs.to_data()``."""
        if data is None and self.runs_alone and len(graphs) > 1:
            return torch.cat([self.outputs(graphs.part(slice(place, place + 1))) for place in range(len(graphs))])
        outputs = self.task.read(graphs.anchor_rows(self.raw(graphs, data)))
        if data is None and self.ranks and len(graphs) > 1:
            for place in self.hangs_on_ties(graphs, outputs).nonzero().flatten().tolist():
                outputs[place] = self.outputs(graphs.part(slice(place, place + 1)))[0]
        return outputs

    def checked(self, stack: AnchoredGraphs, outputs: Tensor | None = None, shortcut: str | None = None) -> Tensor:
        """The outputs on a stack of copies, which are computed here unless a ``shortcut`` has given them.

        At growing intervals a seeded choice of the copies also runs on ordinary tensors: some together, and one alone.
        """
        outputs = self.outputs(stack) if outputs is None else outputs
        shortcut = shortcut or self._cheaper_features(stack)
        if self._is_due(stack, shortcut):
            self._compare(stack, outputs, shortcut)
        return outputs

    @torch.no_grad()
    def check(self, stack: AnchoredGraphs) -> None:
        """As :meth:`checked`, for copies that are going to run with masks or with scaled features."""
        shortcut = self._cheaper_features(stack)
        if self._is_due(stack, shortcut):
            self._compare(stack, self.outputs(stack), shortcut)

    def _cheaper_features(self, stack: AnchoredGraphs) -> str | None:
        return "cheaper features" if self.lazy and _has_lazy([*stack.node.values(), *stack.edge.values()]) else None

    def _is_due(self, stack: AnchoredGraphs, shortcut: str | None) -> bool:
        if shortcut is None and (self.runs_alone or len(stack) < 2):
            return False
        self.trust.uses[shortcut] += 1
        return self.trust.uses[shortcut] == last_check(self.trust.uses[shortcut])

    def _compare(self, stack: AnchoredGraphs, outputs: Tensor, shortcut: str | None) -> None:
        size, values = stack.num_nodes + stack.num_edges, sum(value.numel() for value in stack.node.values())
        share = min(0.5, _COMPARED_SIZE / max(size, 1), _COMPARED_VALUES / max(values, 1))
        count = max(2, min(_COMPARED_COPIES, int(share * len(stack))))
        seed = torch.Generator().manual_seed(self.trust.uses[shortcut])
        order = torch.randperm(len(stack) - 1, generator=seed, device="cpu")
        order = pad(order, (1, 0), value=len(stack) - 1)  # a fault that grows with the place shows most in the last
        plain = replace(self, lazy=False)

        def plainly(graphs: AnchoredGraphs) -> Tensor | Exception:
            return attempt(lambda: plain.outputs(graphs), stack.device, needed=False)

        for chosen in (order[:count].to(stack.device), order[-1:].to(stack.device)):
            expected = plainly(stack.select(chosen))  # a model that squeezes its rows may fail on one graph
            if isinstance(expected, Tensor) and not self.agree(outputs[chosen], expected):
                if shortcut is None:
                    self.trust.stacks = False
                else:
                    self.trust.lazy, again = False, plainly(stack)
                    self.trust.stacks &= isinstance(again, Exception) or self.agree(again[chosen], expected)
                raise LostTrustError

    def own_logits(self, graphs: AnchoredGraphs, data: Data, decisions: Tensor) -> Tensor:
        """``[graphs]``: the evidence on the model's own scale. The task splits a binary logit between two classes."""
        raw = graphs.anchor_rows(self.raw(graphs, data))
        outputs = self.task.read(raw)
        is_split = outputs.numel() > raw.numel() and self.adapter.output == "logits"
        return self.task.evidence(outputs, decisions) * (2 if is_split else 1)

    def hangs_on_ties(self, graphs: AnchoredGraphs, outputs: Tensor) -> Tensor:
        """``[graphs]``: the output changes if ties are broken one way or the opposite way."""
        closeness, moved = self.tolerance(outputs) / 10, torch.zeros_like(outputs, dtype=torch.bool)
        for sign in (1, -1):
            with JitteredRankings(sign):
                other = self.task.read(graphs.anchor_rows(self.raw(graphs)))
            moved |= ~torch.isclose(other, outputs, closeness, closeness, equal_nan=True)
        return moved.flatten(1).any(1)

    def raw(self, graphs: Graphs, data: Data | None = None) -> Tensor:
        """All that the model returns, from one call. Nodes of types that it does not return get rows of zeros."""
        sampler, place = self.sampler, None
        if sampler is not None and sampler.trims and data is None and isinstance(graphs, NodeCrops):
            graphs, place = graphs.by_hop(sampler)
        data = graphs.to_data() if data is None else data
        data = data if sampler is None else sampler.served(data, graphs, place is not None)
        raw = self._call(data)
        if self.links is not None:
            return raw if sampler is None else sampler.asked_rows(raw, data)
        if self.output_type is not None:
            nodes = (graphs.node[NODE_TYPE] == self.output_type).nonzero().flatten()
            if len(raw) != len(nodes) and place is None:
                raise ValueError(f"The model returned {len(raw)} rows for {len(nodes)} nodes of the explained type.")
            raw = raw.new_zeros(graphs.num_nodes, raw.size(1)).index_copy(0, nodes[: len(raw)], raw)
        return raw if place is None else pad(raw, (0, 0, 0, len(place) - len(raw)))[place]

    def _call(self, data: Data) -> Tensor:
        if self.lazy and self.trust.lazy:
            try:
                return raw_output(self.adapter, self.model, data)
            except Exception as error:  # compiled code may need a tensor's own memory
                if is_out_of_memory(error) or not any(_has_lazy(store.values()) for store in data.stores):
                    raise
        raw = raw_output(self.adapter, self.model, with_tensors(data, dense))
        self.trust.lazy &= not self.lazy
        return raw

    def needs(self, graphs: Graphs) -> set[str]:
        """The attributes that a call of the model can depend on."""
        gets_all = self.adapter.forward is not None or WRAPPER in graphs.other or graphs.types is not None
        names = graphs.names if self.links is None else graphs.names | {"edge_label_index", *TRIPLET_KEYS}
        read = None if gets_all else attributes_read(self.model, names)
        return graphs.names - self.unread if read is None else {*read, *(LINK + name for name in read), HOP}

    def agree(self, found: Tensor, expected: Tensor) -> bool:
        """Whether two outputs differ by rounding alone."""
        return self.task.agree(found, expected, self.tolerance(found))

    def tolerance(self, found: Tensor) -> float:
        """How far rounding can move such an output, relative to its size."""
        return _TOLERANCE.get(dtype_of(self.model) or found.dtype, _HALF_TOLERANCE)

    def noise(self, found: Tensor) -> float:
        """How far two equal calls can differ, relative to the output's size. A GPU adds in no fixed order."""
        return 1e-6 if found.is_cpu else self.tolerance(found) / 10

    def is_unmoved(self, found: Tensor, expected: Tensor) -> bool:
        """Whether a change of the input has made no difference at all."""
        return self.task.agree(found, expected, self.noise(found)) and not bool(expected.isnan().any())
