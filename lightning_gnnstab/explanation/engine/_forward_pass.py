"""From a user's model and batch to explained batches."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from ..._checks import check_choice, check_count
from ...graph import (
    Graphs,
    SamplerLayout,
    count_graphs,
    device_of_batch,
    explainable,
    is_sampled,
    named_as_edges,
)
from ...model import (
    UNLABELLED,
    ModelAdapter,
    adapter_for,
    device_of,
    interpret,
    isolated,
    raw_output,
    recorded_steps,
    unwrap,
)
from ..masks import AnchoredGraphs, EdgeUnits
from ._attempts import attempt
from ._batch import ExplainedBatch
from ._caller import ModelCaller
from ._cropping import NodeCropping
from ._stacking import StackingCheck, outputs_one_by_one, unstackable, warn_of_mates, warn_that_edges_do_nothing

ExplainedClass = Literal["predicted", "label"]
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**16, 2**22


class ForwardPass:
    """A user's batch, and an isolated model's answer to it."""

    def __init__(
        self, model: nn.Module, data: Any, adapter: ModelAdapter, likely_level: str | None, chunk_size: int | None
    ) -> None:
        self.data, self.graphs = data, Graphs.from_data(data, adapter.edge_keys, adapter.target)
        with recorded_steps(model) as self._steps:
            self.raw = raw_output(adapter, model, data)
        rows = {"graph": -1 if is_sampled(data) else count_graphs(data), "node": data.num_nodes}
        fitting = [level for level in (likely_level, *rows) if level and rows[level] == len(self.raw)]
        if adapter.level is None and fitting:
            adapter = replace(adapter, level=fitting[0])  # type: ignore[arg-type]
        self.answer = interpret(adapter, data, self.raw, None)
        self.level = self.answer.adapter.level
        if self.level == "edge":
            raise NotImplementedError("Explanations of link or edge predictions are not supported.")
        if (task := self.answer.adapter.task) in ("regression", "ranking"):
            raise ValueError(f"{task.capitalize()} cannot be explained: the scores follow the probability of a class.")
        if self.answer.outputs.isnan().any():
            warnings.warn("The model returned NaN, so these explanations score NaN. Has it diverged?", stacklevel=2)
        default = _CPU_CHUNK if self.graphs.device.type == "cpu" else _ACCELERATOR_CHUNK
        self.caller = ModelCaller(model, self.answer.adapter, chunk_size or default, chunk_size is not None)
        self.caller = replace(self.caller, sampler=SamplerLayout.of(data), unread=self._unread())
        self.index: Tensor | None = None
        if adapter.edge_keys is None:
            self._check_guessed_edge_attributes()

    def _unread(self) -> frozenset[str]:
        """The attributes with a length or numbering of their own, if the model does without them: they cost time."""
        irregular = self.graphs.irregular
        keys = {irregular.key_of(name) for name in (*irregular.rules, *irregular.ragged)} - {"x"}
        needed = keys & self.caller.needs(self.graphs)
        if needed:
            bare = copy.copy(self.data)
            for key in needed:
                del bare[key]
            raw = attempt(lambda: raw_output(self.caller.adapter, self.caller.model, bare))
            if not (isinstance(raw, Tensor) and raw.shape == self.raw.shape and torch.allclose(raw, self.raw)):
                return frozenset(keys - needed)
        return frozenset(keys)

    def _check_guessed_edge_attributes(self) -> None:
        """An attribute may be as long as its edges by chance. The model then fails once an edge is gone."""
        graphs = self.graphs.keeping(self.caller.needs(self.graphs))
        if self.level == "graph" and graphs.num_edges and not all(map(named_as_edges, graphs.edge)):
            largest = graphs.select(graphs.edge_ptr.diff().argmax().view(1))
            fewer = EdgeUnits.of(largest, directed=False).of_edge.nonzero().flatten()
            fails = isinstance(attempt(lambda: self.caller.raw(largest.with_edges(fewer))), Exception)
            if fails and isinstance(attempt(lambda: self.caller.raw(largest)), Tensor):
                self.graphs = Graphs.from_data(self.data, (), self.caller.adapter.target)

    @cached_property
    def _cropping(self) -> NodeCropping:
        return NodeCropping(self.caller, self.graphs, self.data, self._steps)

    @property
    def num_hops(self) -> int | None:
        """The depth of a node classifier."""
        return self._cropping.field.num_hops if self.level == "node" else None

    def __len__(self) -> int:
        return len(self.graphs if self.index is None else self.index)

    def at_nodes(self, index: Any) -> Self:
        """Choose the nodes to explain; ``None`` in a graph task."""
        if self.level == "graph":
            if index is not None:
                raise ValueError("`index` chooses target nodes, but the model classifies graphs. Leave it out.")
            return self
        if index is None:
            raise ValueError("The model classifies nodes, so `index` must say which of them to explain.")
        size, index = self.graphs.num_nodes, torch.as_tensor(index, device=self.graphs.device)
        if index.dtype == torch.bool and index.shape == (size,):
            index = index.nonzero().flatten()
        whole = not index.is_floating_point() and index.dtype != torch.bool and index.dim() <= 1
        if index.numel() and not (whole and 0 <= int(index.min()) <= int(index.max()) < size):
            raise ValueError(f"`index` must be node ids from 0 to {size - 1}, or a mask of {size}; got {index}.")
        if index.numel() and int(index.max()) >= len(self.raw):
            raise ValueError(f"`index` names node {int(index.max())}, but the model returns only {len(self.raw)} rows.")
        self.index = index.long().flatten().clone()
        return self

    def batches(self, target: ExplainedClass = "predicted", *, inserting: bool = False) -> Iterator[ExplainedBatch]:
        """With empty explanations, in order, and each of bounded size in a node task."""
        check_choice("target", target, ("predicted", "label"))
        for caller, graphs, rows, outputs in (
            self._graphs() if self.index is None else self._nodes(self.index, inserting)
        ):
            output_rows = rows if self.index is None else self.index[rows]
            decisions = caller.task.decide(outputs) if target == "predicted" else self._labels(output_rows)
            answers = {"caller": caller, "rows": rows, "outputs": outputs, "decisions": decisions}
            batch = ExplainedBatch.of(graphs, caller.adapter.directed, **answers)
            yield from batch.one_by_one() if caller.one_by_one else [batch]

    def _labels(self, rows: Tensor) -> Tensor:
        if self.answer.labels is None or bool((self.answer.labels[rows] == UNLABELLED).any()):
            raise ValueError(
                "`target` is 'label', but a label is missing or no class. Give `y`, or use target='predicted'."
            )
        return self.answer.labels[rows]

    def _graphs(self) -> Iterator[tuple[ModelCaller, AnchoredGraphs, Tensor, Tensor]]:
        """How to call the model, the graphs, the positions of their explanations in the call, and their outputs."""
        caller, graphs, outputs = self.caller, AnchoredGraphs.of(self.graphs), self.answer.outputs
        needed = graphs.keeping(caller.needs(graphs))
        check = StackingCheck(caller, needed, outputs)
        if not graphs.num_nodes or check.holds():
            caller = replace(caller, ranks=check.ranks)
        else:
            rebuilt = attempt(lambda: caller.outputs(needed))
            caller = replace(caller, one_by_one=True)
            alone = outputs_one_by_one(caller, needed)
            if isinstance(rebuilt, Exception) or not caller.agree(rebuilt, outputs):
                raise unstackable(needed, rebuilt if isinstance(rebuilt, Exception) else None)
            outputs = alone
            warn_of_mates()
        yield caller, graphs, torch.arange(len(graphs), device=graphs.device), outputs

    def _nodes(self, index: Tensor, inserting: bool) -> Iterator[tuple[ModelCaller, AnchoredGraphs, Tensor, Tensor]]:
        numbers, outputs = torch.arange(len(index), device=index.device), self.answer.outputs[index]
        if len(index) and self.num_hops == 0 and self.caller.adapter.num_hops is None and self.graphs.num_edges:
            warn_that_edges_do_nothing()
        for caller, crops, run in self._cropping.groups(index, outputs, inserting) if len(index) else ():
            yield caller, crops, numbers[run], caller.outputs(crops) if caller.one_by_one else outputs[run]


@contextmanager
def forward_pass(
    model: nn.Module,
    data: Any,
    adapter: ModelAdapter | None,
    likely_level: str | None = None,
    *,
    seed: int = 0,
    chunk_size: int | None = None,
) -> Iterator[ForwardPass]:
    """Isolate the model and run it on the batch. ``likely_level`` settles a level that shapes leave open."""
    adapter = adapter_for(unwrap(model), adapter)
    data = explainable(data, adapter.target)
    if chunk_size is not None:
        check_count("chunk_size", chunk_size)
    device = device_of_batch(data)
    with isolated(model, seed=seed, device=device) as eager:
        if device_of(eager, device) != device:
            raise ValueError(f"The model is on {device_of(eager)} and the batch on {device}. Move one of them.")
        yield ForwardPass(eager, data, adapter, likely_level, chunk_size)
