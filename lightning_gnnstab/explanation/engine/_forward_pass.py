"""From a user's model and batch to explained batches, with the checks that stacking and cropping change nothing."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from ..._checks import check_choice, check_count
from ...graph import Cropper, Graphs, check_homogeneous, count_graphs, device_of_batch
from ...model import UNLABELLED, ModelAdapter, device_of, interpret, isolated, or_default, raw_output, recorded_steps
from ...numerics import Chunker, split_by_cost
from ..masks import AnchoredGraphs, NodeCrops, RowCountError
from ._batch import ExplainedBatch
from ._caller import ModelCaller

ExplainedClass = Literal["predicted", "label"]
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**16, 2**22
_CHUNKS_IN_A_GROUP = 4


class ForwardPass:
    """A user's batch, and an isolated model's answer to it."""

    def __init__(
        self, model: nn.Module, data: Any, adapter: ModelAdapter, likely_level: str | None, chunk_size: int | None
    ) -> None:
        self.data, self.graphs = data, Graphs.from_data(data, adapter.edge_keys, adapter.target)
        with recorded_steps(model) as self._flows:
            self.raw = raw_output(adapter, model, data)
        rows = {"graph": count_graphs(data), "node": data.num_nodes}
        fitting = [level for level in (likely_level, *rows) if level and rows[level] == len(self.raw)]
        if adapter.level is None and fitting:
            adapter = replace(adapter, level=fitting[0])  # type: ignore[arg-type]
        self.answer = interpret(adapter, data, self.raw, None)
        self.level = self.answer.adapter.level
        if self.level == "edge":
            raise NotImplementedError("Explanations of link or edge predictions are not supported.")
        steps = len(self._flows) if adapter.num_hops is None else adapter.num_hops
        self.num_hops = steps if self.level == "node" else None
        if self.answer.outputs.isnan().any():
            warnings.warn("The model returned NaN, so these explanations score NaN. Has it diverged?", stacklevel=2)
        default = _CPU_CHUNK if self.graphs.device.type == "cpu" else _ACCELERATOR_CHUNK
        self.caller = ModelCaller(model, self.answer.adapter, chunk_size or default, chunk_size is not None)
        self.index: Tensor | None = None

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
        self.index = index.long().flatten().clone()
        return self

    def batches(self, target: ExplainedClass = "predicted", *, inserting: bool = False) -> Iterator[ExplainedBatch]:
        """With empty explanations, in order, and each of bounded size in a node task."""
        check_choice("target", target, ("predicted", "label"))
        for graphs, rows, output_rows in self._anchored(inserting):
            caller, outputs = self.caller, self.answer.outputs[output_rows]
            if not self._can_stack(graphs, outputs):
                caller = replace(caller, one_by_one=True)
                outputs = self._outputs_one_by_one(caller, graphs)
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

    def _anchored(self, inserting: bool) -> Iterator[tuple[AnchoredGraphs, Tensor, Tensor]]:
        """Graphs, the positions of their explanations in the call, and their rows of the model's output."""
        numbers = torch.arange(len(self), device=self.graphs.device)
        hops = self.num_hops
        if self.index is None or hops is None:
            yield AnchoredGraphs.of(self.graphs), numbers, numbers
            return
        # An inserted edge can bring the rim of the field to within one hop of the target.
        reach = max(hops, 2 * hops - 1) if inserting else hops
        cropper = Cropper(self.graphs, self._flows)
        budget = _CHUNKS_IN_A_GROUP * self.caller.chunk_size
        for run in split_by_cost(cropper.size_bound(self.index, reach), budget):
            rows = self.index[run]
            graphs, centre, in_field = cropper.crop(rows, hops, reach)
            crops = NodeCrops.of(graphs, centre=centre, in_field=in_field)
            if not self.caller.agree(self._in_chunks(crops), self.answer.outputs[rows]):
                raise ValueError(
                    f"The model's output at a target node changes when the graph is cropped to {hops} hops "
                    "around it. If the model sees further, give its depth as `ModelAdapter(num_hops=...)`. "
                    "Models that are random in evaluation mode, or that read the whole graph (global pooling "
                    "or normalisation, a virtual node, an embedding by position), cannot be explained by node."
                )
            yield crops, numbers[run], rows

    def _in_chunks(self, graphs: AnchoredGraphs) -> Tensor:
        chunker = Chunker(self.caller.chunk_size)
        return torch.cat(chunker.map(lambda run: self.caller.outputs(graphs.part(run)), graphs.sizes))

    def _can_stack(self, graphs: AnchoredGraphs, outputs: Tensor) -> bool:
        """Whether a graph keeps its output beside a copy of itself that has lost its edges."""
        probe = graphs.edge_ptr.diff().argmax().view(1)
        edges = graphs.edges_in(probe)
        stack = graphs.keeping(self.caller.needs(graphs)).select(probe.repeat(2), edges)
        try:
            return self.caller.agree(self.caller.outputs(stack)[:1], outputs[probe])
        except RowCountError:  # it pools all that it gets into one row
            return False

    def _outputs_one_by_one(self, caller: ModelCaller, graphs: AnchoredGraphs) -> Tensor:
        outputs = caller.outputs(graphs)
        if not self.caller.agree(caller.outputs(graphs), outputs):
            raise ValueError(
                "The model gives different outputs for the same graph in evaluation mode. Is a dropout "
                "missing `training=self.training`?"
            )
        if self.index is None and len(graphs) == 1 and not self.caller.agree(outputs, self.answer.outputs):
            raise ValueError(
                "The model gives another output once the batch has been taken apart and rebuilt. It may read an "
                "attribute that belongs to neither nodes, edges nor graphs, or one that `edge_keys` misplaces."
            )
        warnings.warn(
            "The model's output for a graph depends on the other graphs in the batch, as with normalisation "
            "by batch statistics or without `batch`. Each graph is therefore run alone, which is slow.",
            stacklevel=2,
        )
        return outputs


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
    check_homogeneous(data)
    if chunk_size is not None:
        check_count("chunk_size", chunk_size)
    device = device_of_batch(data)
    with isolated(model, seed=seed, device=device) as eager:
        if device_of(eager, device) != device:
            raise ValueError(f"The model is on {device_of(eager)} and the batch on {device}. Move one of them.")
        yield ForwardPass(eager, data, or_default(adapter), likely_level, chunk_size)
