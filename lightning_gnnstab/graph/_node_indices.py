"""The attributes that name nodes, such as a second edge set or a root."""

from dataclasses import replace
from functools import reduce
from operator import getitem

import torch
from torch import Tensor
from torch_geometric.data import Data

from ._graphs import AnyGraphs, Graphs
from ._sampled import HOP
from ._types import EDGE_TYPE, NODE_TYPE
from .collation import Rule, by_row, renumber_ragged
from .lazy import detached


def literally(graphs: AnyGraphs, data: Data) -> AnyGraphs:
    """A single graph that is never batched, so its ``*index`` columns may be ids and other tensors constants."""
    irregular, rules = graphs.irregular, dict(graphs.irregular.rules)
    for name in rules.keys() & {*graphs.node, *graphs.edge, *graphs.graph}:
        rules[name] = rules[name] if rules[name].numbers == "graph" else replace(rules[name], numbers=None)
    ragged = {name: irregular.ragged[name] for name in irregular.numbering("node") if name in irregular.ragged}
    constants = {}
    for name in irregular.ragged.keys() - {*ragged, *irregular.numbering("graph")}:
        path = rules.get(name, Rule((name,))).path
        constants[name], rules[name] = detached(reduce(getitem, path, data)), Rule(path)
    ragged = {name: value for name, value in irregular.ragged.items() if name not in constants}
    irregular = replace(irregular, rules=rules, ragged=ragged, increments={})
    return replace(graphs, other=graphs.other | constants, irregular=irregular)


def other_edges(graphs: Graphs) -> dict[str, Tensor]:
    """``[2, edges]`` for each second set of edges over the same nodes."""
    named = {name: graphs.irregular.ragged.get(name) for name in graphs.irregular.numbering("node")}
    pairs = {name: found for name, found in named.items() if found is not None and found.rows.shape[1:] == (2,)}
    return {name: found.rows.t() + graphs.ptr[found.graph] for name, found in pairs.items()}


def without_other_edges(graphs: AnyGraphs) -> AnyGraphs:
    def gone(rows: Tensor, graph: Tensor) -> tuple[Tensor, Tensor]:
        return rows, torch.zeros_like(graph, dtype=torch.bool)

    return replace(graphs, irregular=renumber_ragged(graphs.irregular, list(other_edges(graphs)), gone))


def is_plain(graphs: Graphs, name: str) -> bool:
    """Whether an attribute of nodes or edges holds values, and no numbers that say what the graph is."""
    return name not in (HOP, NODE_TYPE, EDGE_TYPE) and not graphs.irregular.is_numbering(name)


def named_nodes(graphs: Graphs, *, by_lists: bool = True) -> Tensor:
    """``[nodes]``: named by an attribute, such as a root; or in a list that can lose rows, as a second edge set can."""
    named, irregular = torch.zeros_like(graphs.batch, dtype=torch.bool), graphs.irregular
    for name in (name for name, increments in irregular.increments.items() if increments.dim() > 1):
        raise ValueError(f"`{name}` numbers several sets, so no node can be removed, by `perturb` or `drop_isolated`.")
    for name in irregular.numbering("node"):
        owner = next((owner for owner in ("node", "edge", "graph") if name in getattr(graphs, owner)), None)
        if owner is None and not by_lists:
            continue
        rows = irregular.ragged[name].rows if owner is None else getattr(graphs, owner)[name]
        graph = irregular.ragged[name].graph if owner is None else graphs.graph_of(owner)
        named[(rows + by_row(graphs.ptr[graph], rows))[rows >= 0]] = True
    return named
