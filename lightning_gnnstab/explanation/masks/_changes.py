"""Making the perturbed copies: deleting edges or nodes, or giving nodes the features of donors."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...graph import by_row, dense, with_rows
from ...numerics import ranges, segment_sum
from ._anchors import AnchoredGraphs
from ._space import MaskSpace


@dataclass(frozen=True)
class Copies:
    """Copy i is ``graph[i]`` with the changes of ``sample[i]``."""

    keep: Tensor
    """``[samples, units]``: in the copy as it is."""
    graph: Tensor
    sample: Tensor
    donors: Tensor | None = None
    """``[samples, nodes]``: the donor row for whatever a node does not keep."""

    def part(self, run: slice) -> Self:
        return type(self)(self.keep, self.graph[run], self.sample[run], self.donors)

    def build(self, space: MaskSpace, graphs: AnchoredGraphs) -> AnchoredGraphs:
        """``graphs`` are the space's, perhaps with fewer or cheaper attributes."""
        if space.perturb == "edges":
            return space.edges.copies(graphs, self.keep, self.graph, self.sample)
        stack = graphs.select(self.graph)
        nodes, copy = ranges(graphs.ptr[self.graph], stack.ptr.diff())
        sample, keep = self.sample[copy], self.keep.view(-1, *space.units.shape)
        keep = keep[sample, self.graph[copy] if space.on == "columns" else nodes]
        if self.donors is None:
            return _with_nodes(stack, keep)
        return _with_donors(stack, space, ~keep, self.donors[sample, nodes])


def _with_nodes(stack: AnchoredGraphs, keep: Tensor) -> AnchoredGraphs:
    """No model takes a graph without nodes. Where all are to go, the first stays, without edges."""
    emptied = (segment_sum(keep, stack.batch, len(stack)) == 0)[stack.batch]
    is_first = stack.ptr[stack.batch] == torch.arange(stack.num_nodes, device=stack.device)
    edges = keep[stack.edge_index].all(0).nonzero().flatten()
    return stack.with_edges(edges).with_nodes(keep | (emptied & is_first))


def _with_donors(stack: AnchoredGraphs, space: MaskSpace, changed: Tensor, donor: Tensor) -> AnchoredGraphs:
    """``changed`` is ``[nodes]`` for whole rows, or ``[nodes, columns]``."""
    replaced = {}
    for block, pool in zip(space.features, space.donor_rows, strict=True):
        own, owned = stack.node[block.name], block.owned(stack)
        if changed.dim() == 1:
            places = (changed & owned).nonzero().flatten()
            new = with_rows(own, places, pool.rows, donor[places])
        else:
            flags = changed[:, block.columns].reshape(own.shape) & by_row(owned, own)
            new = torch.where(flags, pool.rows[donor.where(owned, 0)], dense(own).to_dense())
        replaced[block.name] = new.to_sparse() if own.is_sparse else new
    return stack.with_attributes("node", **replaced)
