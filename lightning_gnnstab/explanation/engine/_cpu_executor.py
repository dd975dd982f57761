"""What speeds the engine up on a CPU alone: shared rows, fused messages and a warm allocator."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from ...graph import WIDE, Graphs
from ..masks import AnchoredGraphs
from ._caller import ModelCaller
from ._executor import Executor, OODLoss
from ._messages import FusedMessages
from ._shared_rows import SharedRows, at_most, share_rows, unshare_rows

_MIN_SIZE, _MIN_COPIES = 2**15, 4  # below either, sharing costs more than it saves
_MIN_FUSED_SIZE = 2**13
_GROWTH = 8  # the chunks that a stack may span while its rows stay shared and the distinct ones fit into one


def _mapped(graphs: AnchoredGraphs, function: Callable[[Tensor], Tensor]) -> AnchoredGraphs:
    node, edge = ({key: function(value) for key, value in group.items()} for group in (graphs.node, graphs.edge))
    return replace(graphs, node=node, edge=edge)


def _is_shared(graphs: Graphs) -> bool:
    return isinstance(graphs.node.get("x"), SharedRows)


class CpuExecutor(Executor):
    """It gives those up for a model that fails on them. The caller compares their answers with the plain ones."""

    def __init__(self, caller: ModelCaller, ood: OODLoss | None, drop_isolated: bool) -> None:
        super().__init__(caller, ood, drop_isolated)
        self._may_share = caller.lazy and not (caller.runs_alone or caller.ranks)
        self._growth = 1 if caller.chunk_size_is_fixed else _GROWTH
        # Freeing one large block, never touched, makes glibc keep each chunk's memory for the next instead of handing
        # it back to the system. Page faults otherwise take up to half of the time.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")

    def _prepare(self, graphs: AnchoredGraphs, copied: Tensor) -> AnchoredGraphs:
        worthwhile = len(copied) >= _MIN_COPIES * len(graphs) and int(graphs.sizes[copied].sum()) >= _MIN_SIZE
        shared = _mapped(graphs, share_rows) if self._may_share and worthwhile and "x" in graphs.node else graphs
        self.chunker.growth, self._growth = max(self.chunker.growth, self._growth), 1  # once ended, it stays so
        if not _is_shared(shared) or shared.node["x"].size(1) >= WIDE:  # wide rows seldom repeat between graphs
            self.chunker.growth = 1
        return shared if _is_shared(shared) else graphs

    def _ordinary(self, stack: AnchoredGraphs) -> AnchoredGraphs:
        return _mapped(stack, unshare_rows) if _is_shared(stack) else stack

    def _outputs(self, stack: AnchoredGraphs) -> Tensor:
        caller, size, outputs = self.caller, stack.num_nodes + stack.num_edges, None
        grown = self.chunker.growth > 1 and size > caller.chunk_size
        with at_most(min(caller.chunk_size, stack.num_nodes - 1) if grown else math.inf):
            if self._may_share and (_is_shared(stack) or size >= _MIN_FUSED_SIZE):
                # Compiled code may need a tensor's own memory. Any other fault shows again on ordinary tensors.
                with suppress(Exception), FusedMessages():
                    outputs = caller.outputs(stack)
                self._may_share = outputs is not None
            ordinary = self._ordinary(stack) if outputs is None else None
        if ordinary is not None:
            return caller.checked(ordinary)
        return caller.checked(stack, outputs, "shared rows" if _is_shared(stack) else "fused messages")
