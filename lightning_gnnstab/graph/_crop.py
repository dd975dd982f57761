"""Cropping a graph to what a message-passing model can see from some nodes: to explain them, or to train on them."""

import copy
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .._checks import check_count
from ..numerics import ranges, segment_sum
from ._graphs import Graphs
from ._node_indices import literally, other_edges
from .collation import by_row
from .lazy import LazyMatrix, dense, sparsify

_MANY_EDGES, _LOOKS_IN_A_SORT = 2**13, 12


def _ends(targets: Tensor) -> Tensor:
    return targets.unsqueeze(1) if targets.dim() == 1 else targets


class _Adjacency:
    """The edges at each node, by one of their two ends. A few looks at all of them cost less than sorting them."""

    def __init__(self, at: Tensor, far: Tensor, num_nodes: int) -> None:
        self.at, self.far, self._num_nodes = at, far, num_nodes
        self._looks_left = _LOOKS_IN_A_SORT if len(at) >= _MANY_EDGES else 0

    @cached_property
    def degree(self) -> Tensor:
        return torch.bincount(self.at, minlength=self._num_nodes)

    @cached_property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        return self.at.sort(stable=True)

    def edges(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        if self._looks_left:
            self._looks_left -= 1
            flags = self.at.new_zeros(self._num_nodes, dtype=torch.bool).index_fill_(0, nodes, True)
            near = flags.index_select(0, self.at).nonzero().flatten()
            at, order = self.at[near].sort(stable=True)
            order = near[order]
        else:
            at, order = self._sorted
        start = torch.searchsorted(at, nodes)
        slots, owner = ranges(start, torch.searchsorted(at, nodes, right=True) - start)
        return order[slots], owner


class Cropper:
    """Cuts one small graph per target out of a large one. Targets are nodes, or the ``[links, 2]`` ends of links.

    A crop holds the nodes within ``reach`` hops and every edge that touches one of them. The edges that
    lead one hop further keep degrees, and so degree normalisation, exact.
    """

    def __init__(self, graphs: Graphs, flows: Sequence[str], *, by_id: bool = True) -> None:
        """A sampler numbers the nodes anew in each batch. ``by_id``, in the order of ``n_id``, a crop is the same."""
        self.graphs, self.edge_index = graphs, graphs.edge_index
        self.order = self.place = torch.arange(graphs.num_nodes, device=graphs.device)
        if by_id and "n_id" in graphs.node:
            self.order = graphs.node["n_id"].argsort(stable=True)
            self.place = torch.empty_like(self.order).scatter_(0, self.order, self.place)
            self.edge_index = self.place[graphs.edge_index]
        source, destination = self.edge_index
        incoming = _Adjacency(destination, source, graphs.num_nodes)
        outgoing = _Adjacency(source, destination, graphs.num_nodes)
        self.sides = [incoming, outgoing]
        by_flow = {"source_to_target": incoming, "target_to_source": outgoing}
        self.senders = [by_flow[flow] for flow in sorted(set(flows))] or [incoming]

    def size_bound(self, targets: Tensor, reach: int) -> Tensor:
        """At least the number of edges in each crop, found by counting walks."""
        degree = self.sides[0].degree + self.sides[1].degree
        bound = degree
        for _ in range(reach):
            beyond = sum(segment_sum(bound[side.far], side.at, len(degree)) for side in self.senders)
            bound = (degree + beyond).clamp(max=self.graphs.num_edges)
        return (bound[self.place[_ends(targets)]].sum(1) + 1).clamp(max=2 * self.graphs.num_edges + 1)

    def _within(self, targets: Tensor, num_hops: int, reach: int) -> tuple[Tensor, Tensor, Tensor]:
        """The targets, and the nodes within ``num_hops`` and ``reach`` of each, as keys ``crop * size + node``."""
        size = self.graphs.num_nodes
        roots = torch.arange(len(targets), device=targets.device).unsqueeze(1) * size + self.place[_ends(targets)]
        roots = roots.flatten()
        seen = frontier = field = roots.unique()
        for hop in range(reach):
            found = []
            for side in self.senders:
                edges, owner = side.edges(frontier % size)
                found.append((frontier // size)[owner] * size + side.far[edges])
            frontier = torch.cat(found).unique()
            frontier = frontier[~torch.isin(frontier, seen, assume_unique=True)]
            seen = torch.cat([seen, frontier])
            field = seen if hop < num_hops else field
        return roots, field, seen

    def whole(self, targets: Tensor, num_hops: int) -> tuple[Graphs, Tensor, Tensor]:
        """As :meth:`crop`, but each target gets all of its graph."""
        graphs, graph = self.graphs, self.graphs.batch[_ends(targets)[:, 0]]
        nodes, copy = ranges(graphs.ptr[graph], graphs.ptr.diff()[graph])
        in_field = torch.isin(copy * graphs.num_nodes + self.place[nodes], self._within(targets, num_hops, num_hops)[1])
        return graphs.select(graph), targets - by_row(graphs.ptr[graph], targets), in_field

    def crop(self, targets: Tensor, num_hops: int, reach: int) -> tuple[Graphs, Tensor, Tensor]:
        """The crops, the number of each target inside its crop, and flags for the nodes within ``num_hops``."""
        size, num_edges = self.graphs.num_nodes, max(self.graphs.num_edges, 1)
        roots, field, seen = self._within(targets, num_hops, reach)
        touching = [side.edges(seen % size) for side in self.sides]
        keys = torch.cat([(seen // size)[owner] * num_edges + edges for edges, owner in touching]).unique()
        edges = keys % num_edges
        ends = (keys // num_edges) * size + self.edge_index[:, edges]
        nodes, number = torch.cat([roots, ends.flatten()]).unique(return_inverse=True)
        ends = number[len(roots) :].view(2, -1)
        graph = self.graphs.batch[_ends(targets)[:, 0]]
        crops = self.graphs.gather(graph, self.order[nodes % size], nodes // size, edges, ends)
        centre = number[: len(roots)].view_as(targets) - by_row(crops.ptr[:-1], targets)
        return crops, centre, torch.isin(nodes, field, assume_unique=True)


class CropToMask(BaseTransform):
    """Keeps what ``num_hops`` message-passing steps can see from the masked nodes.

    Outputs and gradients at those nodes equal the full graph's, degree normalisation included, unless the
    model looks further or normalises over all nodes, as BatchNorm does in training. Every other ``*_mask``
    is cut down to the masked nodes, since outputs elsewhere are wrong. ``n_id`` holds the original ids.

    Args:
        mask: The attribute that flags the nodes, such as ``"train_mask"``.
        num_hops: The model's number of message-passing steps.

    Example:
        >>> path = torch.stack([torch.arange(9), torch.arange(1, 10)])
        >>> data = Data(torch.ones(10, 1), path, train_mask=torch.arange(10) == 0)
        >>> CropToMask("train_mask", num_hops=1)(data).n_id  # one hop, and one more for the degrees
        tensor([0, 1, 2])
    """

    def __init__(self, mask: str, num_hops: int) -> None:
        check_count("num_hops", num_hops, 0)
        self.mask, self.num_hops = mask, num_hops

    def forward(self, data: Data) -> Data:
        graphs = Graphs.from_data(data)
        chosen = graphs.node.get(self.mask)
        if chosen is None or chosen.dtype != torch.bool or chosen.dim() != 1 or len(graphs) != 1:
            raise ValueError(f"`mask` must name one boolean for each node of one graph; got {self.mask!r}.")
        graphs, near = literally(graphs, data), chosen
        edges = torch.cat([graphs.edge_index, *other_edges(graphs).values()], 1)
        for _ in range(self.num_hops):
            near = near.index_fill(0, edges[:, near[edges].any(0)].flatten(), True)
        graphs = graphs.with_edges(near[graphs.edge_index].any(0).nonzero().flatten())
        keep = near.index_fill(0, edges[:, near[edges].any(0)].flatten(), True)
        ids = graphs.node.get("n_id", torch.arange(len(keep), device=keep.device))
        masks = {
            key: value & chosen.view(-1, *[1] * (value.dim() - 1))
            for key, value in graphs.node.items()
            if key.endswith("_mask") and value.dtype == torch.bool
        }
        cropped = graphs.with_attributes("node", n_id=ids, **masks).with_nodes(keep).to_data()

        out = copy.copy(data)
        for key, value in cropped.items():
            if key in data or key == "n_id":
                out[key] = dense(value)
        if isinstance(data.x, LazyMatrix):
            # The outermost nodes are there for their neighbours' degrees; their features reach no loss.
            out.x = sparsify(out.x * near[keep].unsqueeze(1))
        return out
