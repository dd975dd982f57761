"""The definitions as slow loops, with nothing from the package."""

import math
from itertools import combinations, permutations
from statistics import fmean

import torch
from torch_geometric.data import Batch, Data


def pair_values(probs, target):
    """For each measure, its value for every pair on which it is defined."""
    p, y = probs.double().tolist(), target.tolist()
    items, classes = range(len(y)), len(p[0][0])
    label = [[row.index(max(row)) for row in member] for member in p]
    wrong = [sum(own[n] != y[n] for n in items) for own in label]
    out = {key: [] for key in ("disagreement", "lower_bound", "upper_bound", "normalized", "true", "false")}
    out |= {"mae": [], "symmetric_kl": [], "accuracy": [1 - count / len(y) for count in wrong]}
    for i, j in combinations(range(len(p)), 2):
        differ = sum(label[i][n] != label[j][n] for n in items)
        lower, upper = abs(wrong[i] - wrong[j]), min(len(y), wrong[i] + wrong[j])
        for key, count in (("disagreement", differ), ("lower_bound", lower), ("upper_bound", upper)):
            out[key].append(count / len(y))
        if upper > lower:
            out["normalized"].append((differ - lower) / (upper - lower))
        cells = [(p[i][n][c], p[j][n][c]) for n in items for c in range(classes)]
        out["mae"].append(fmean(abs(a - b) for a, b in cells))
        out["symmetric_kl"].append(sum(a * math.log(a / b) + b * math.log(b / a) for a, b in cells) / len(y))
    for i, j in permutations(range(len(p)), 2):
        for key, right in (("true", True), ("false", False)):
            among = [n for n in items if (label[i][n] == y[n]) == right]
            if among:
                out[key].append(fmean(label[i][n] != label[j][n] for n in among))
    out["stable_fraction"] = [fmean(len({own[n] for own in label}) == 1 for n in items)]
    return out


def measures(probs, target):
    return {key: fmean(values) if values else math.nan for key, values in pair_values(probs, target).items()}


def units(data, mask=None):
    edges = data.edge_index if mask is None else data.edge_index[:, mask]
    return {tuple(sorted(edge)) for edge in edges.t().tolist()}


def changed(data, deleted, inserted=()):
    keep = torch.tensor([tuple(sorted(e)) not in deleted for e in data.edge_index.t().tolist()], dtype=torch.bool)
    new = torch.tensor([*inserted, *((v, u) for u, v in inserted)], dtype=torch.long).view(-1, 2).t()
    edge_attr = torch.cat([data.edge_attr[keep], torch.zeros(new.size(1), 2)])
    return Data(data.x, torch.cat([data.edge_index[:, keep], new], 1), edge_attr)


@torch.no_grad()
def probabilities(model, data, node=None):
    model.eval()
    if node is not None:
        return model(data.x, data.edge_index)[node].softmax(0)
    if hasattr(model, "conv"):
        return model(Batch.from_data_list([data]))[0].softmax(0)
    return model(data.x, data.edge_index, torch.zeros(len(data.x), dtype=torch.long))[0].softmax(0)


def robustness(model, data, kept, ratio, loss=None, node=None, field=None, after=lambda graph: graph):
    """OAR, or without ``loss`` SimOAR, over every perturbation."""
    field = units(data) if field is None else field
    free, intact = sorted(field - kept), probabilities(model, data, node)
    size, label = min(len(free), max(1, round(ratio * len(field)))), int(intact.argmax())
    perturbed = [after(changed(data, set(deleted))) for deleted in combinations(free, size)]
    weights = [1 / float(loss(Batch.from_data_list([graph]))) if loss else 1 for graph in perturbed]
    return fmean([float(probabilities(model, g, node)[label] - intact[label]) for g in perturbed], weights)


def linear_cka(x, y):
    """In its Gram-matrix form."""
    centring = torch.eye(len(x), dtype=torch.float64) - 1 / len(x)
    k, g = (centring @ v.double() @ v.double().t() @ centring for v in (x, y))
    return float((k * g).sum() / (k.norm() * g.norm()))


def without(data, unit, edge_keys=("edge_attr",)):
    """A copy of any ``Data`` that lacks the edges between two nodes."""
    keep = torch.tensor([tuple(sorted(edge)) != unit for edge in data.edge_index.t().tolist()], dtype=torch.bool)
    data = data.clone()
    data.edge_index = data.edge_index[:, keep]
    for key in (key for key in edge_keys if key in data):
        data[key] = data[key][keep]
    return data


def field(data, node, hops, both_ways=False):
    """The units among the nodes that reach ``node`` in so many steps."""
    near, edges = {node}, data.edge_index.t().tolist()
    for _ in range(hops):
        near |= {u for u, v in edges if v in near} | {v for u, v in edges if both_ways and u in near}
    return {unit for unit in units(data) if set(unit) <= near}


@torch.no_grad()
def one_deletion(logits, data, among=None, delete=without):
    """SimOAR where each perturbation deletes one unit. ``logits`` maps a graph to the explained row."""
    intact = logits(data).flatten().softmax(0)
    label = intact.argmax()
    among = units(data) if among is None else among
    moves = [float(logits(delete(data, unit)).flatten().softmax(0)[label] - intact[label]) for unit in among]
    return fmean(moves) if moves else 0.0
