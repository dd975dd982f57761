"""Edges that a graph does not have, added as absent units so that a sampler can switch them on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...numerics import mix, pointers, ranges, ranks, segment_sum, shuffled
from ._anchors import LinkCrops
from ._space import AnySpace, MaskSpace

MAX_NODES_FOR_ALL_PAIRS = 1000
_FEATURES = ("edge_attr", "edge_weight", "edge_type")


def field_sizes(space: MaskSpace) -> Tensor:
    return segment_sum(space.graphs.field_nodes, space.graphs.batch, len(space))


def non_edges(space: MaskSpace, barred: Tensor, wanted: Tensor | None = None, salt: int = 0) -> Tensor:
    """``[2, pairs]``: all unjoined pairs of G, or a uniform sample. Two barred nodes are never a pair."""
    graphs, units, size = space.graphs, space.edges, field_sizes(space)
    cells = draws = size**2
    if wanted is None and int(size.max()) > MAX_NODES_FOR_ALL_PAIRS:
        raise ValueError(
            f"This score looks at every pair of nodes and is limited to {MAX_NODES_FOR_ALL_PAIRS} nodes; a "
            f"graph or receptive field has {int(size.max())}."
        )
    if wanted is not None:
        taken = segment_sum(barred, graphs.batch, len(space)) ** 2 + 2 * units.count(space.in_field) + size
        draws = torch.minimum(cells, 4 * (wanted + 8) * (1 + cells // ((cells - taken) // 2).clamp(min=1)))
    cell, graph = ranges(torch.zeros_like(draws), draws)
    key = mix(space.keys, salt)
    cell = cell.where((draws == cells)[graph], mix(key[graph], cell) % cells[graph])
    local = torch.stack([cell // size[graph], cell % size[graph]])
    first, second = space.graphs.field_nodes.nonzero().flatten()[local + pointers(size)[graph]]
    distinct = first != second if space.directed else first < second
    allowed = distinct & ~(barred[first] & barred[second])
    if isinstance(graphs, LinkCrops):  # the candidate itself is not perturbed
        link, pair = graphs.anchor_nodes[graph].t(), torch.stack([first, second])
        allowed &= ~(pair == (link if space.directed else link.sort(0).values)).all(0)

    count = graphs.num_nodes
    pairs = (first * count + second)[allowed].unique()
    pairs = pairs[~torch.isin(pairs, units.ends[0] * count + units.ends[1], assume_unique=True)]
    ends = torch.stack([pairs // count, pairs % count])
    if wanted is None:
        return ends
    graph = graphs.batch[ends[0]]
    order = shuffled(mix(key[graph], *(ends - graphs.ptr[graph])), graph)
    return ends[:, ranks(order, graph, len(space)) < wanted[graph]]


def with_candidates(space: AnySpace, ends: Tensor, edge_fill: Mapping[str, Any] | None) -> AnySpace:
    """Add the pairs as absent edges: both ways in an undirected graph, and else one way at random."""
    graphs, units = space.graphs, space.edges
    if not space.directed:
        source, destination = graphs.edge_index
        one_way = units.count(units.any(source < destination) != units.any(source > destination)) > 0
        graph = graphs.batch[ends[0]]
        turned = mix(space.keys[graph], *(ends - graphs.ptr[graph])) < 0
        ends = torch.cat([ends[:, ~(one_way[graph] & turned)], ends[:, ~one_way[graph] | turned].flip(0)], 1)

    fill = {"adj_t": 1} | dict(edge_fill or {})
    for name in fill.keys() - graphs.edge.keys() - {"adj_t"}:
        raise ValueError(f"`edge_fill` names {name!r}, which is no edge attribute of the batch.")
    for name in (*graphs.irregular.numbering("edge"), *graphs.irregular.rules.keys() & graphs.edge.keys()):
        if graphs.irregular.rules[name].numbers not in (None, "graph"):
            raise ValueError(f"No edge can be inserted, since `{name}` would have to number it or its ends.")
    edge = {}
    for name, values in graphs.edge.items():
        if name not in fill and name in (*_FEATURES, *graphs.edge_keys):
            raise ValueError(
                f"Inserted edges need a value for `{name}`. Pass `edge_fill={{{name!r}: ...}}` with a value of "
                f"shape {list(values.shape[1:])}."
            )
        value = torch.as_tensor(fill.get(name, 0), dtype=values.dtype, device=values.device)
        if value.dim() and value.shape != values.shape[1:]:
            raise ValueError(f"`edge_fill[{name!r}]` has shape {list(value.shape)}; expected {list(values.shape[1:])}.")
        edge[name] = torch.cat([values, value.expand(ends.size(1), *values.shape[1:])])
    by_destination = bool((graphs.edge_index[1].diff() >= 0).all())  # as sequential aggregations need them
    graphs = replace(graphs, edge_index=torch.cat([graphs.edge_index, ends], 1), edge=edge, edge_ids=None)
    order = (graphs.edge_index[1] if by_destination else graphs.edge_batch).argsort(stable=True)
    added = (0, ends.size(1))
    grown = space.with_graphs(graphs.with_edges(order))
    explanation = grown.units.any(pad(space.explanation[units.of_edge], added, value=False)[order])
    absent = grown.units.any(pad(space.absent[units.of_edge], added, value=True)[order])
    return replace(grown, explanation=explanation, absent=absent, importance=explanation.to(space.importance))
