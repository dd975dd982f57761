"""Scores of any mask, perturbation and target, by building every perturbed graph. Nothing is from the package.

A node is ``(type, number)``, an edge unit ``(relation, its ends)``, a column ``(type, number)`` and a feature
``(node, number)``. A homogeneous graph has the type ``None``.
"""

import math
from itertools import combinations, product
from statistics import fmean

import torch
from torch_geometric.data import Batch, HeteroData


def node_stores(data):
    return dict(data.node_items()) if isinstance(data, HeteroData) else {None: data}


def edge_stores(data):
    return dict(data.edge_items()) if isinstance(data, HeteroData) else {None: data}


def _ends(kind, pair):
    return list(zip((None, None) if kind is None else (kind[0], kind[2]), pair, strict=True))


def elements(data, on):
    """By type, the unit of each value of a mask, in the mask's shape."""
    if on == "edges":
        return {
            kind: [(kind and kind[1].removeprefix("rev_"), frozenset(_ends(kind, pair))) for pair in edges.t().tolist()]
            for kind, edges in ((kind, store.edge_index) for kind, store in edge_stores(data).items())
        }
    sizes = {kind: store.x.shape for kind, store in node_stores(data).items()}
    if on == "features":
        return {kind: [[((kind, n), c) for c in range(w)] for n in range(count)] for kind, (count, w) in sizes.items()}
    return {kind: [(kind, place) for place in range(size[on == "columns"])] for kind, size in sizes.items()}


def every_unit(data, on):
    listed = [each for own in elements(data, on).values() for each in own]
    return list(dict.fromkeys([each for row in listed for each in row] if on == "features" else listed))


class Item:
    """One explained graph, node or link."""

    def __init__(self, target, data, row):
        self.target, self.data, self.row = target, data, row
        self.anchors = [] if row is None else [(target.kind, row)]
        if target.links:
            self.anchors = _ends(target.kind, edge_stores(data)[target.kind].edge_label_index[:, row].tolist())
        self.field = set(self.anchors or every_unit(data, "nodes"))
        for _ in range(target.hops):
            self.field |= {node for _, ends in every_unit(data, "edges") if ends & self.field for node in ends}
        self.intact = self.output()

    def units(self, on):
        """Those of the receptive field."""
        inside = {
            "edges": lambda unit: unit[1] <= self.field,
            "nodes": lambda unit: unit in self.field,
            "features": lambda unit: unit[0] in self.field,
            "columns": lambda unit: any(node[0] == unit[0] for node in self.field),
        }
        return list(filter(inside[on], every_unit(self.data, on)))

    def fixed(self, perturb):
        if perturb == "edges" and self.target.links:
            return {(self.target.kind and self.target.kind[1], frozenset(self.anchors))}
        return set(self.anchors) if perturb == "nodes" else set()

    @torch.no_grad()
    def output(self, edges=(), nodes=(), values=None):
        """The class probabilities, or the value, without these edges and nodes and with these features."""
        data, number = self.data.clone(), {}
        for ((kind, node), column), value in (values or {}).items():
            node_stores(data)[kind].x[node, column] = value
        for kind, own in elements(data, "nodes").items():
            kept = [node for node in own if node not in nodes]
            number |= {node: place for place, node in enumerate(kept)}
            node_stores(data)[kind].x = node_stores(data)[kind].x[[node[1] for node in kept]]
        for kind, units in elements(self.data, "edges").items():
            store = edge_stores(data)[kind]
            pairs = zip(store.edge_index.t().tolist(), units, strict=True)
            left = [_ends(kind, pair) for pair, unit in pairs if unit not in edges and not unit[1] & set(nodes)]
            store.edge_index = torch.tensor([[number[end] for end in ends] for ends in left]).view(-1, 2).t().long()
        anchors = [number[node] for node in self.anchors]
        if self.target.links:
            edge_stores(data)[self.target.kind].edge_label_index = torch.tensor(anchors).view(2, 1)
        raw = self.target.model(Batch.from_data_list([data]))[anchors[0] if len(anchors) == 1 else 0].view(-1)
        if "output_index" in self.target.options:
            raw = raw[[self.target.options["output_index"]]]
        if self.target.options.get("task") == "regression":
            return float(raw)
        return (torch.cat([-raw, raw]).sigmoid() if len(raw) == 1 else raw.softmax(0)).tolist()

    def followed(self, output):
        if isinstance(output, float):
            return -abs(output - self.intact)
        threshold = self.target.options.get("threshold")
        return output[self.intact.index(max(self.intact)) if threshold is None else int(self.intact[1] >= threshold)]

    def mean(self, read, changed, on, perturb, donors):
        """Of what ``read`` makes of the output once these units have changed, over all donors."""
        if perturb != "features":
            return read(self.output(**{perturb: set(changed)}))
        covering = {"nodes": lambda node, _: node, "features": lambda *cell: cell, "columns": lambda n, c: (n[0], c)}
        cells = [cell for cell in self.units("features") if covering[on](*cell) in changed]
        nodes, found = list({node for node, _ in cells}), []
        distinct = {kind: rows.unique(dim=0, return_counts=True) for kind, rows in donors.items()}
        for drawn in product(*(zip(*distinct[kind], strict=True) for kind, _ in nodes)):
            values = {(node, column): drawn[nodes.index(node)][0][column] for node, column in cells}
            found.append((read(self.output(values=values)), math.prod(int(count) for _, count in drawn)))
        return fmean(*zip(*found, strict=True))

    def translated(self, explanation, on, perturb):
        """What is changed, and which of that the explanation protects."""
        explanation = explanation & set(self.units(on))
        if (on == "edges") == (perturb == "edges"):
            return on, explanation
        if on == "edges":
            return "nodes", {node for _, ends in explanation for node in ends}
        return "edges", {unit for unit in self.units("edges") if unit[1] <= explanation}

    def simoar(self, explanation, on, perturb, donors, ratio, weight=lambda changed: 1):
        on, kept = self.translated(explanation, on, perturb)
        free = [unit for unit in self.units(on) if unit not in kept | self.fixed(perturb)]
        ways = list(combinations(free, min(len(free), max(1, round(ratio * len(self.units(on)))))))
        found = [self.mean(self.followed, changed, on, perturb, donors) for changed in ways]
        return fmean(found, [weight(changed) for changed in ways]) - self.followed(self.intact)

    def taking_away(self, explanation, on, perturb, donors, *, the_rest, read=None):
        on, kept = self.translated(explanation, on, perturb)
        changed = (set(every_unit(self.data, on)) - kept if the_rest else kept) - self.fixed(perturb)
        return self.mean(read or self.followed, changed, on, perturb, donors)

    def unfaithfulness(self, output):
        return 1 - math.exp(-sum(q * math.log(q / p) for q, p in zip(output, self.intact, strict=True)))


def as_mask(target, on, values):
    """A mask of the target's batch. ``values[item](unit)`` is a unit's entry."""

    def entries(value, units):
        return [entries(value, unit) if isinstance(unit, list) else value(unit) for unit in units]

    masks = [
        {kind: torch.tensor(entries(value, units)) for kind, units in elements(data, on).items()}
        for (data, _), value in zip(target.items, values, strict=True)
    ]
    join = torch.stack if target.rows or on == "columns" else torch.cat
    mask = {kind: join([each[kind] for each in masks]) for kind in masks[0]}
    return mask.get(None, mask)
