"""Made-up results of each task, from the members' outputs."""

import torch

from lightning_gnnstab.stability import Decision, StabilityResult


def _result(values, target, decision, level="graph", **parts):
    """``values`` is ``[members, items]`` or ``[members, items, columns]``."""
    values = torch.as_tensor(values)
    columns = values.size(2) if values.dim() == 3 else 1
    ids, labels = torch.cartesian_prod(torch.arange(values.size(1)), torch.arange(columns)).t()
    flat, target = values.flatten(1), None if target is None else torch.as_tensor(target).flatten()
    probs = torch.stack([1 - flat, flat], -1) if decision.task == "classification" else flat.unsqueeze(-1)
    return StabilityResult(probs, target, ids, level, labels if columns > 1 else None, decision=decision, **parts)


def alerts(probs, target=None, thresholds=(), **parts):
    return _result(probs, target, Decision(thresholds=thresholds), **parts)


def regressed(values, target=None, tolerance=None, **parts):
    return _result(values, target, Decision("regression", tolerance=tolerance), **parts)


def ranked(scores, queries, k, target=None, **parts):
    return _result(scores, target, Decision("ranking", top_k=k), queries=torch.as_tensor(queries), **parts)
