"""When the engine hands a model shared rows in place of ordinary features."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from ..graph import WIDE, Graphs
from ..numerics import Chunker
from ._shared_rows import SharedRows, at_most, share_rows, unshare_rows
from ._subjects import Caller

MIN_SIZE, MIN_COPIES = 2**15, 4  # below either, sharing costs more than it saves
_GROWTH = 8  # the chunks that a stack may span while its rows stay shared and the distinct ones fit into one


def _mapped(graphs: Graphs, function: Callable[[Tensor], Tensor]) -> Graphs:
    node, edge = ({key: function(value) for key, value in group.items()} for group in (graphs.node, graphs.edge))
    return replace(graphs, node=node, edge=edge)


def is_shared(graphs: Graphs) -> bool:
    return isinstance(graphs.node.get("x"), SharedRows)


def unshared(graphs: Graphs) -> Graphs:
    return _mapped(graphs, unshare_rows) if is_shared(graphs) else graphs


class Sharing:
    """Calls the model on stacks, and gives sharing up for one that fails on it or answers differently."""

    def __init__(self, caller: Caller, chunker: Chunker) -> None:
        self._caller, self._chunker, self._allowed = caller, chunker, not caller.alone
        chunker.growth = 1 if caller.strict else _GROWTH

    def prepare(self, graphs: Graphs, copies: int, size: int) -> Graphs:
        """The graphs to draw ``copies`` from, which will have ``size`` nodes plus edges in all."""
        worthwhile = copies >= MIN_COPIES * len(graphs) and size >= MIN_SIZE and graphs.device.type == "cpu"
        shared = _mapped(graphs, share_rows) if self._allowed and worthwhile else graphs
        if not is_shared(shared) or shared.node["x"].size(1) >= WIDE:  # wide rows seldom repeat between graphs
            self._chunker.growth = 1
        return shared if is_shared(shared) else graphs

    def logits(self, stack: Graphs, known: Tensor | None) -> Tensor:
        """``known`` is what ordinary tensors give for the first graph."""
        caller = self._caller
        grown = self._chunker.growth > 1 and stack.num_nodes + stack.num_edges > caller.chunk_size
        with at_most(min(caller.chunk_size, stack.num_nodes - 1) if grown else math.inf):
            if self._allowed and is_shared(stack):
                # Compiled code may need a tensor's own memory. Any other fault shows again on ordinary tensors.
                with suppress(RuntimeError, TypeError):
                    logits = caller.logits(stack)
                    if known is None or caller.agree(logits[:1], known):
                        return logits
                self._allowed = False
            return caller.logits(unshared(stack))
