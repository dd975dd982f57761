"""How far, and in which direction, a model of nodes or links really reads.

The model runs on ladders that are made of the user's nodes and edges, so the answer does not depend on the
targets or on how deep the user's graph is. Gradients find the faintest influence. Exchanged features find those
that have no gradient, and deleted edges those of a model without features.

In a heterogeneous graph each place on a ladder has a node of each type, and each step an edge of each type. A link
model is asked for the link between each place and one far away, once for each end.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from ...graph import EDGE_TYPE, NODE_TYPE, Graphs, dense, is_plain, take_rows, with_links, without_other_edges
from ...identity import cached
from ...numerics import mix, uniform
from ._attempts import attempt
from ._caller import ModelCaller

FLOWS = ("source_to_target", "target_to_source")
MAX_DEPTH = 128
_WIDTH = 3  # nodes on a rung, each joined to all on the next, so that no one dead unit or edge type stops a signal
_PLAIN, _EXCHANGED, _CUT = range(3)
_POOL = 32


@dataclass(frozen=True)
class ReceptiveField:
    num_hops: int
    flows: tuple[str, ...]


WHOLE_GRAPH = ReceptiveField(-1, ())


@dataclass(frozen=True)
class _Ladders:
    """Three copies of two ladders. One is undirected, with rungs 0 to n; the other leads from rung -n up to n."""

    edge_index: Tensor
    rung: Tensor
    directed: Tensor
    copy: Tensor
    edge_origin: Tensor
    """Each edge's number in the first copy."""

    @staticmethod
    def of(length: int, device: torch.device) -> "_Ladders":
        rungs = torch.cat([torch.arange(length + 1), torch.arange(-length, length + 1)])
        rung, directed = (v.repeat_interleave(_WIDTH) for v in (rungs, torch.arange(len(rungs)) > length))
        step = rung - rung.unsqueeze(1)
        joined = (directed == directed.unsqueeze(1)) & ((step == 1) | ((step == -1) & ~directed))
        edges, size = joined.nonzero().t(), len(rung)
        uncut = (rung[edges] != 0).all(0).nonzero().flatten()
        origin = torch.cat([torch.arange(edges.size(1)).repeat(2), uncut])
        edge_index = torch.cat([edges, edges + size, edges[:, uncut] + 2 * size], 1)
        parts = (edge_index, rung.repeat(3), directed.repeat(3), torch.arange(3).repeat_interleave(size), origin)
        return _Ladders(*(part.to(device) for part in parts))

    def field(self, reached: Tensor, upstream: int) -> ReceptiveField:
        """``reached`` flags nodes of one copy. Messages along the edges give rungs of the sign ``upstream``."""
        rung, directed = self.rung[: len(reached)], self.directed[: len(reached)]
        sides = [bool((reached & directed & (rung * sign * upstream > 0)).any()) for sign in (1, -1)]
        flows = tuple(flow for flow, is_read in zip(FLOWS, sides, strict=True) if is_read)
        return ReceptiveField(int((rung.abs() * reached).max()), flows)


def _most_unlike(values: Tensor, nodes: Tensor) -> Tensor:
    """The one of ``nodes`` whose row differs most from the first one's."""
    rows = dense(take_rows(values, nodes)).to_dense()
    return nodes[(rows != rows[:1]).reshape(len(nodes), -1).sum(1).argmax()]


def _pools(graphs: Graphs) -> tuple[list[Tensor], list[tuple[Tensor, int, int]]]:
    """The user's nodes of each type, and the edges of each type with the places of their ends' types in that list."""
    if graphs.types is None:  # those of the largest graph
        graph = graphs.edge_ptr.diff().argmax()
        return [(graphs.batch == graph).nonzero().flatten()], [((graphs.edge_batch == graph).nonzero().flatten(), 0, 0)]
    node_types, kinds = graphs.node[NODE_TYPE].unique(return_inverse=True)
    edges = [(graphs.edge[EDGE_TYPE] == kind).nonzero().flatten() for kind in graphs.edge[EDGE_TYPE].unique()]
    nodes = [(kinds == kind).nonzero().flatten() for kind in range(len(node_types))]
    return nodes, [(own, *kinds[graphs.edge_index[:, own[0]]].tolist()) for own in edges]


def _filled(graphs: Graphs, ladders: _Ladders) -> Graphs:
    """The ladders as one graph with the user's attributes. The nodes of one place follow each other."""
    node_pools, edge_pools = _pools(graphs)
    types, places = len(node_pools), torch.arange(len(ladders.rung), device=graphs.device)

    def drawn(numbers: Tensor, pool: Tensor) -> Tensor:
        return pool[mix(numbers, 5) % len(pool)]

    candidates = [drawn(torch.arange(_POOL, device=graphs.device), pool) for pool in node_pools]
    nodes = torch.stack([drawn(places % (len(places) // 3), pool) for pool in node_pools], 1)
    nodes = nodes.where(ladders.rung.unsqueeze(1) != 0, torch.stack([each[0] for each in candidates]))
    edges = torch.cat([drawn(ladders.edge_origin, pool) for pool, *_ in edge_pools])
    ends = [ladders.edge_index * types + places.new_tensor(kinds).unsqueeze(1) for _, *kinds in edge_pools]
    graph = graphs.batch[node_pools[0][:1]]
    filled = graphs.gather(graph, nodes.flatten(), torch.zeros_like(nodes).flatten(), edges, torch.cat(ends, 1))
    kept = ((ladders.rung != 0) | (ladders.copy != _EXCHANGED)).unsqueeze(1)

    def exchanged(values: Tensor) -> Tensor:
        unlike = torch.stack([_most_unlike(values, each) for each in candidates])
        return take_rows(values, nodes.where(kept, unlike).flatten())

    others = {name: exchanged(values) for name, values in graphs.node.items() if is_plain(graphs, name)}
    floats = {name: dense(v) for name, v in others.items() if v.is_floating_point() and not v.is_sparse}
    return filled.with_attributes("node", **others | {name: v.detach().requires_grad_() for name, v in floats.items()})


def _rows(caller: ModelCaller, filled: Graphs, places: int, end: int) -> Tensor:
    """The model's answer for each place: for its node, or for a link with that ``end`` there."""
    if caller.links is None:
        raw = caller.raw(filled)
        return raw if caller.output_type is None else raw[filled.node[NODE_TYPE] == caller.output_type]
    own = torch.arange(places, device=filled.device)
    ends = torch.stack([own, own[-1].expand(places)]).roll(end, 0)
    filled = filled.with_attributes("graph", **caller.links.of_graphs(own[:1]))
    return caller.raw(filled, with_links(filled.to_data(), caller.links.edge_type, ends))


@contextmanager
def _tracing_inputs(model: nn.Module, num_nodes: int, leaves: list[Tensor]) -> Iterator[None]:
    """Rows that the model makes itself, from integers or from nothing, get a gradient from the next module on."""

    def traced(value: Any) -> Any:
        is_rows = isinstance(value, Tensor) and value.layout == torch.strided and value.shape[:1] == (num_nodes,)
        if not is_rows or not value.is_floating_point() or value.requires_grad:
            return value
        leaves.append(value.detach().requires_grad_())
        return leaves[-1].clone()

    def trace_first(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        by_type = inputs and type(inputs[0]) in (dict, tuple)
        first = apply_to_collection(inputs[:1], Tensor, traced) if by_type else map(traced, inputs[:1])
        return (*first, *inputs[1:])

    with ExitStack() as hooks, torch.enable_grad():
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(trace_first))
        yield


def _with_gradient(raw: Tensor, rows: Tensor, leaves: list[Tensor]) -> Tensor:
    """``[nodes]``: the flagged ``rows`` of the output have a gradient by this node."""
    found = torch.zeros_like(rows)
    # Unequal weights, since a plain sum is constant after a softmax.
    weights = uniform(mix(torch.arange(raw.numel(), device=raw.device), 6)).to(raw).view_as(raw) * rows.unsqueeze(1)
    gradients = attempt(lambda: torch.autograd.grad(raw, leaves, weights, allow_unused=True), raw.device)
    for gradient in () if isinstance(gradients, Exception) else gradients:
        if gradient is not None:
            found |= (gradient.reshape(len(rows), -1).abs() > 0).any(1)
    return found


def _measure(caller: ModelCaller, graphs: Graphs, length: int, counted: int, end: int) -> ReceptiveField | None:
    ladders = cached(("ladders", length, graphs.device), partial(_Ladders.of, length, graphs.device))
    filled, places, size = _filled(graphs, ladders), len(ladders.rung), len(ladders.rung) // 3
    leaves = [value for value in filled.node.values() if value.requires_grad]
    with _tracing_inputs(caller.model, places, leaves):
        raw = _rows(caller, filled, places, end)
    read = _with_gradient(raw, (ladders.rung == 0) & (ladders.copy == _PLAIN), leaves)
    if len(raw) != places:
        return None
    # Half of a directed ladder has fewer nodes, lower degrees and other extremes than all, and no edge to the rest.
    part = ladders.directed & (ladders.copy == _CUT) & (ladders.rung > 0)
    alone = _rows(caller, filled.with_nodes(part.repeat_interleave(filled.num_nodes // places)), int(part.sum()), end)
    if not caller.agree(caller.task.read(raw.detach()[part]), caller.task.read(alone)):
        return WHOLE_GRAPH
    if caller.links is not None:  # the links' other end lies there
        read &= ~part
    if bool(read[size:].any()):  # no more than by rounding
        return None
    plain, *others = raw.detach().nan_to_num(0, 0, 0).split(size)
    closeness = caller.tolerance(raw) / (25 if raw.is_cpu else 1)  # elsewhere, sums are not taken in a fixed order
    rounding = closeness * (1 + plain.abs().amax(1, keepdim=True))
    by_features, by_edges = (ladders.field(((other - plain).abs() > rounding).any(1), 1) for other in others)
    by_gradient = ladders.field(read[:size], -1)
    depth, flows = max(by_gradient.num_hops, by_features.num_hops), {*by_gradient.flows, *by_features.flows}
    if depth == 0:  # degrees alone count for one hop, unless layers account for all but that
        depth = counted if 0 < counted == by_edges.num_hops - 1 else by_edges.num_hops
        flows = set(FLOWS)
    elif by_edges.num_hops - 1 > depth:  # it reads more of the structure than the degrees on its rim
        depth, flows = by_edges.num_hops - 1, flows | {*by_edges.flows}
    return ReceptiveField(depth, tuple(sorted(flows or FLOWS)))


def _field_of(caller: ModelCaller, graphs: Graphs, counted: int, end: int) -> ReceptiveField | None:
    length = min(counted, 8) + 2
    while graphs.num_edges:
        field = attempt(partial(_measure, caller, graphs, length, counted, end), graphs.device, needed=False)
        if not isinstance(field, ReceptiveField):
            return None
        if field.num_hops < length - 1:  # a model without self-loops may skip the last rung
            return field
        if length > MAX_DEPTH:
            break
        length = min(2 * length, MAX_DEPTH + 2)
    return None


def measure_field(caller: ModelCaller, graphs: Graphs, counted: int) -> ReceptiveField | None:
    """``None`` where the ladder does not tell, as for a model that runs on no other graph than the user's.

    ``counted`` is the number of its message-passing calls, which says how long a ladder to begin with.
    """
    graphs = without_other_edges(graphs.keeping(caller.needs(graphs))).anonymous()
    if graphs.types is not None:  # each edge type may have calls of its own
        counted = math.ceil(counted / len(graphs.types.edge_types))
    first = _field_of(caller, graphs, counted, 0)
    if caller.links is None or first in (None, WHOLE_GRAPH):
        return first
    second = _field_of(caller, graphs, counted, 1)
    if first is None or second is None or second is WHOLE_GRAPH:
        return second
    flows = {flow for field in (first, second) if field.num_hops for flow in field.flows}
    return ReceptiveField(max(first.num_hops, second.num_hops), tuple(sorted(flows or FLOWS)))
